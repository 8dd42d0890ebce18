"""Which wild cells a target ignores, by a model that has not seen their values."""

from .._data.rows import Block
from .._data.sample import Sample
from .._data.wild import WildCells
from .._model.batch import Batch
from .._typing import Array
from .fitted import Model
from .prediction import Predictor

_SURPRISE = 2  # A loss: an error of twice the spread of y, or a chance of one in seven.


def ignored(wild: WildCells, model: Model, block: Block) -> WildCells:
    """Those of the columns whose rows the model predicts well enough without them."""
    losses = _losses_at_fills(model, model.gaps(wild(block)))
    return wild.unless(block.X, losses - _SURPRISE)


def gain_from_fills(model: Model, sample: Sample) -> float:
    """How much lower the loss is at the filled gaps than averaged over their values.

    A fill can mark its row, as a mean among whole numbers does. No new row is marked.
    """
    loss, filled = model.loss, model.gaps(sample.block)
    if filled.missing is None:
        return 0.0
    raw = Predictor(model.formula, loss, lambda: model.gaps).standard_raw(sample.block)
    averaged = loss.deviance(raw, loss.standardise(filled.y))
    gains = averaged - _losses_at_fills(model, filled)
    return max(float(sample.judged_shares @ gains) * loss.unit, 0.0)


def _losses_at_fills(model: Model, filled: Block) -> Array:
    network, loss = model.network, model.loss
    raw = network.predict(Batch(network.frame, filled.X, missing=filled.missing))
    return loss.deviance(raw, loss.standardise(filled.y))
