"""Threads go to row blocks, not to BLAS, whose products here are too small to share."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache, reduce
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")

_lock = threading.RLock()
_holders: set[int] = set()  # The threads that are in `serial_blas`.
_lowered: dict[Any, int] = {}  # The process-wide limits that the last of them restores.
_local = threading.local()  # Has a `pool` while its thread is in `serial_blas`.


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS at one thread, and give `map_reduce` as many as BLAS was allowed."""
    if "pool" in vars(_local):
        yield
        return
    with ExitStack() as stack:
        stack.callback(_release)
        n_threads = _hold()
        stack.enter_context(_per_thread_blas().limit(limits=1))
        pool = ThreadPoolExecutor(n_threads, initializer=_start_worker)
        stack.callback(pool.shutdown, cancel_futures=True)
        stack.callback(vars(_local).clear)
        _local.pool = pool if n_threads > 1 else None
        yield


def map_reduce(
    function: Callable[[Any], T], items: Sequence[Any], combine: Callable[[T, T], T]
) -> T:
    """Map in threads, and combine in order, so that sums ignore the thread count."""
    if len(items) == 1:
        return function(items[0])
    with serial_blas():
        if _local.pool is None:
            return reduce(combine, map(function, items))
        context = copy_context()  # Carries NumPy's error state into the threads.
        results = _local.pool.map(lambda i: context.copy().run(function, i), items)
        return reduce(combine, results)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@cache
def _per_thread_blas() -> Any:
    """The libraries in which each thread has a limit of its own."""
    layers = ["openmp", "intel", "gnu"]  # OpenBLAS on OpenMP, and MKL.
    return _blas().select(threading_layer=layers)


def _start_worker() -> None:
    _local.pool = None  # A worker that waited for its own pool could deadlock.
    _per_thread_blas().limit(limits=1)


def _hold() -> int:
    """Lower the process-wide limits, and return how many threads BLAS was allowed."""
    libraries = _blas().lib_controllers
    with _lock:
        limits = {lib: _lowered.get(lib, lib.num_threads or 1) for lib in libraries}
        if not _holders:
            shared = set(libraries) - set(_per_thread_blas().lib_controllers)
            _lowered.update({lib: limits[lib] for lib in shared if limits[lib] > 1})
            _set_limits(dict.fromkeys(_lowered, 1))
        _holders.add(threading.get_ident())
    return min(limits.values(), default=os.cpu_count() or 1)


def _release() -> None:
    with _lock:
        _holders.discard(threading.get_ident())
        if not _holders:
            _set_limits(_lowered)
            _lowered.clear()


def _set_limits(limits: dict[Any, int]) -> None:
    # threadpoolctl reserves OpenBLAS for the thread that set it, until that leaves a
    # `limit` block, even an empty one. The last holder may be another thread.
    with _blas().select(filepath=[]).limit():
        for library, limit in limits.items():
            library.set_num_threads(limit)


def _reset_child() -> None:
    """A forked child has none of the threads that would use the pool or release."""
    vars(_local).clear()
    _holders.clear()
    _release()
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_reset_child
    )
