"""Threads go to row blocks, not to BLAS, whose products here are too small to share."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, reduce
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController  # A requirement of scikit-learn.

T = TypeVar("T")

_MOST_THREADS = 4  # Beyond this they queue for the GIL, and each holds a block.


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _set_limits(limits: list[int]) -> None:
    for library, limit in zip(_blas().lib_controllers, limits, strict=True):
        library.set_num_threads(limit)
    # threadpoolctl reserves OpenBLAS for the thread that set it, until that leaves a
    # `limit` block. But the last fit to end may be running in another thread.
    with _blas().limit(limits=None):
        pass


class _SerialBlas:
    """BLAS's limit is process-wide: the first user sets it, the last restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    @contextmanager
    def __call__(self) -> Iterator[ThreadPoolExecutor | None]:
        """Yield a pool of as many threads as BLAS was allowed, if more than one."""
        with self._lock:
            if not self._users:
                self._allowed = [lib.num_threads for lib in _blas().lib_controllers]
                size = min(_MOST_THREADS, min(self._allowed, default=1))
                self._pool = ThreadPoolExecutor(size) if size > 1 else None
                _set_limits([1] * len(self._allowed))
            self._users += 1
        try:
            yield self._pool
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    _set_limits(self._allowed)
                    if self._pool:
                        self._pool.shutdown(cancel_futures=True)


serial_blas = _SerialBlas()


def map_reduce(
    function: Callable[[Any], T], items: Sequence[Any], combine: Callable[[T, T], T]
) -> T:
    """Map in threads, and combine in order, so that sums ignore the thread count."""
    if len(items) == 1:
        return function(items[0])
    context = copy_context()  # Carries NumPy's error state into the threads.
    with serial_blas() as pool:
        mapper = pool.map if pool else map
        results = mapper(lambda item: context.copy().run(function, item), items)
        return reduce(combine, results)
