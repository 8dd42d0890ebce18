"""Which wild cells a target ignores, by a model that has not seen their values."""

from .._data.rows import Block
from .._data.wild import WildCells
from .._model.batch import Batch
from .fitted import Model

_SURPRISE = 2  # A loss: an error of twice the spread of y, or a chance of one in seven.


def ignored(wild: WildCells, model: Model, block: Block) -> WildCells:
    """Those of the columns whose rows the model predicts well enough without them."""
    network, loss, filled = model.network, model.loss, model.gaps(wild(block))
    raw = network.predict(Batch(network.frame, filled.X, missing=filled.missing))
    losses = loss.deviance(raw, loss.standardise(block.y))
    return wild.unless(block.X, losses - _SURPRISE)
