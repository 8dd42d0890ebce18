"""A quantile's level in a stream.

No sums over rows say how many lie below a new curve. So a stream of quantiles keeps a
sample of its rows, of a fixed size, and sets the intercept by that.
"""

from dataclasses import replace

import numpy as np

from .._data.rows import Block, join
from .._inference.fitted import Model
from .._model.batch import Batch
from .._model.losses import Quantile
from .._typing import Array


def thinned(blocks: list[Block], size: int, rng: np.random.Generator) -> Block:
    """About `size` of these rows, whose weights stand for them all."""
    block = join(*blocks)
    weight = block.weights()
    chances = np.minimum(size * weight / weight.sum(), 1)
    index = np.flatnonzero(rng.random(len(chances)) < chances)
    return block._replace(weight=weight / chances).take(index)


def level_shift(model: Model, block: Block) -> Array | float:
    """What the intercept lacks for each quantile to hold, by these training rows."""
    loss, network = model.loss, model.network
    if not isinstance(loss, Quantile) or network.is_plain:
        return 0.0
    raw = network.predict(Batch(network.frame, block.X, missing=block.missing))
    used = model.degrees_of_freedom / (loss.n_targets * model.n_effective)
    return loss.recentring(loss.standardise(block.y) - raw, block.weights(), used)


def shifted(model: Model, shift: Array | float) -> Model:
    return replace(model, network=model.network.shifted(shift))
