"""Complete rows that stand in for rows with gaps, once a first fit is known.

φ of a gap's mean is not the mean of φ, so rows that were filled with means bend the
curve there. Each gets a likely value for its gaps, and its y moves by as much as the
first fit's prediction does. Its error stays that of the prediction from what was seen.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.layout import Patches
from .._data.rows import Block
from .._device import DeviceArray, through_host
from .._model.losses import RegressionLoss
from .._typing import Array
from .fitted import Model
from .prediction import Predictor

_SLIGHT = 0.02  # Of the noise. Gaps that add less cannot have bent the fit much.


@dataclass(frozen=True)
class Completion:
    predictor: Predictor

    def __call__(self, block: Block) -> Block:
        if isinstance(block.X, DeviceArray):
            return through_host(self, block, place=block.X.place)
        gaps, loss = self.predictor.gaps(), self.predictor.loss
        cells, groups = gaps.layout.cells(block.X)
        incomplete = np.flatnonzero(groups.sum(np.isnan(cells).sum(axis=1)))
        if not len(incomplete):
            return block
        X = gaps.layout.from_cells(Patches(cells.astype(float), groups))
        picks, raws = gaps.picks(X[incomplete]), []
        for index, draw in enumerate(gaps.draws(X[incomplete])):
            raws.append(self.predictor.formula.raw(draw))
            X[incomplete[picks == index]] = draw[picks == index]
        stack, y = np.array(raws), block.y.copy()
        picked = stack[picks, np.arange(len(picks))]
        assert isinstance(loss, RegressionLoss)
        y[incomplete] = loss.carried(y[incomplete], loss.averaged(stack), picked)
        return block._replace(X=X, y=y)


def completion(model: Model, unfilled: Array) -> Completion | None:
    """None if the fit, made with gaps at their means, can stay.

    That is exact for a linear model, and a label cannot be moved.
    """
    if not (model.survey.has_gaps and model.network.n_kernels):
        return None
    predictor = Predictor(model.formula, model.loss, partial(replace, model.gaps))
    variance = predictor.raw_and_variance(unfilled)[1] / model.loss.scale**2
    variance = np.mean(variance * model.loss.target_weights)
    is_worthwhile = (
        not model.loss.has_labels and _SLIGHT * model.noise < variance < np.inf
    )
    return Completion(predictor) if is_worthwhile else None
