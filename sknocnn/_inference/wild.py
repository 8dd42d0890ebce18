"""Which wild cells a target ignores, by a model that has not seen their values."""

from .._data.rows import ArrayRows, Block
from .._data.sample import Sample
from .._data.wild import WildCells
from .._model.batch import Batch
from .fitted import Model
from .prediction import Predictor

_SURPRISE = 2  # A loss: an error of twice the spread of y, or a chance of one in seven.


def ignored(wild: WildCells, model: Model, block: Block) -> WildCells:
    """Those of the columns whose rows the model predicts well enough without them."""
    network, loss, filled = model.network, model.loss, model.gaps(wild(block))
    raw = network.predict(Batch(network.frame, filled.X, missing=filled.missing))
    losses = loss.deviance(raw, loss.standardise(block.y))
    return wild.unless(block.X, losses - _SURPRISE)


def gain_from_fills(model: Model, sample: Sample) -> float:
    """How much lower the loss is at the filled gaps than averaged over their values.

    A fill can mark its row, as a mean among whole numbers does. No new row is marked.
    """
    network, loss, filled = model.network, model.loss, model.gaps(sample.block)
    if filled.missing is None:
        return 0.0
    predictor = Predictor(model.formula, loss, lambda: model.gaps)
    shape = model.formula.weights.intercept.shape
    raw = ArrayRows(sample.block).concatenate(predictor.raw, shape, predictor.width)
    averaged = (raw @ loss.contrasts.T - loss.offset) / loss.scale
    y = loss.standardise(filled.y)
    at_fills = network.predict(Batch(network.frame, filled.X, missing=filled.missing))
    gains = loss.deviance(averaged, y) - loss.deviance(at_fills, y)
    return max(float(sample.judged_shares @ gains) * loss.unit, 0.0)
