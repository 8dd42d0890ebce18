"""The progress bar, and the bridge to scikit-learn's callbacks."""

import sys
import time
from typing import Any

from .._fit.settings import Monitor
from .._model.losses import Loss
from .._model.network import Network
from .attributes import interim_attributes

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

    def step(self, value: float, network: Network, loss: Loss) -> None:
        self._n_steps += 1
        self._status = f"step {self._n_steps}, loss {value * loss.unit:.3e}"
        if self._n_steps == 1 or time.perf_counter() - self._drawn > _REDRAW_SECONDS:
            self._draw()
        if not self._has_callbacks:
            return
        task = self._context.subcontext(task_name=self._stage)
        task.call_on_fit_task_begin(estimator=self._estimator, **self._data)
        self.has_stopped |= task.call_on_fit_task_end(
            estimator=self._estimator,
            reconstruction_attributes=lambda: (
                self._shape | interim_attributes(self._estimator, network, loss)
            ),
            **self._data,
        )

    def note(self, line: str) -> None:
        if self._estimator.verbose > 1:
            print(f"\r{line:78}", file=sys.stderr, flush=True)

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
