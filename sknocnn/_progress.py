"""The progress bar, and the bridge to scikit-learn's callbacks."""

import sys
import time
from typing import Any

import numpy as np

from ._frame import Frame
from ._network import Network
from ._storage import network_attributes
from ._strategy.settings import Monitor

_STAGES = ("initialise", "search", "subsample", "all rows", "Hessian", "done")
_CELLS_A_STAGE = 4
_REDRAW_SECONDS = 0.1


class Progress(Monitor):
    """Each step of a solver is one task for the callbacks, named after its stage."""

    def __init__(
        self, estimator: Any, context: Any, data: dict[str, Any], shape: dict[str, Any]
    ) -> None:
        """`data` is what callbacks are shown; `shape` describes the columns of X."""
        self._estimator, self._context = estimator, context
        self._data, self._shape = data, shape
        self._has_callbacks = bool(getattr(estimator, "_skl_callbacks", None))
        self.is_watching = self._has_callbacks or bool(estimator.verbose)
        self._stage, self._status, self._n_steps = _STAGES[0], "", 0
        self._began = self._drawn = time.perf_counter()

    def begin(self, stage: str) -> None:
        self._stage = stage
        self._draw()

    def step(self, loss: float, network: Network, frame: Frame) -> None:
        self._n_steps += 1
        self._status = f"step {self._n_steps}, loss {loss * frame.y_scale**2:.3e}"
        if self._n_steps == 1 or time.perf_counter() - self._drawn > _REDRAW_SECONDS:
            self._draw()
        if not self._has_callbacks:
            return
        order = np.arange(network.n_kernels)
        task = self._context.subcontext(task_name=self._stage)
        task.call_on_fit_task_begin(estimator=self._estimator, **self._data)
        self.has_stopped |= task.call_on_fit_task_end(
            estimator=self._estimator,
            reconstruction_attributes=lambda: (
                self._shape | network_attributes(network, frame, order)
            ),
            **self._data,
        )

    def end(self, loss: float) -> None:
        self._status = f"step {self._n_steps}, loss {loss:.3e}"
        self.begin("done")

    def _draw(self) -> None:
        if not self._estimator.verbose:
            return
        self._drawn = time.perf_counter()
        filled = _CELLS_A_STAGE * _STAGES.index(self._stage)
        bar = ("#" * filled).ljust(_CELLS_A_STAGE * (len(_STAGES) - 1), ".")
        seconds = self._drawn - self._began
        line = f"\r[{bar}] {self._stage:10} {seconds:6.1f} s  {self._status:30}"
        end = "\n" if self._stage == "done" else ""
        print(line, end=end, file=sys.stderr, flush=True)
