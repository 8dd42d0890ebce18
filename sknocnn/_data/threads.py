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
_restore = ExitStack()  # Closed by the last of them to leave.
_local = threading.local()  # Has a `pool` while its thread is in `serial_blas`.


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS at one thread, and give `map_reduce` as many as BLAS was allowed."""
    if "pool" in vars(_local):
        yield
        return
    limits = [lib.num_threads or 1 for lib in _blas().lib_controllers]
    size = min(limits, default=os.cpu_count() or 1)
    pool = ThreadPoolExecutor(size, initializer=_start_worker) if size > 1 else None
    try:
        _hold()
        with _per_thread_blas().limit(limits=1):
            _local.pool = pool
            yield
    finally:
        vars(_local).clear()
        try:
            if pool:
                pool.shutdown(cancel_futures=True)
        finally:
            _release()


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


def _hold() -> None:
    with _lock:
        if not _holders:
            for library in _blas().lib_controllers:
                is_shared = library not in _per_thread_blas().lib_controllers
                if is_shared and (library.num_threads or 1) > 1:
                    _restore.enter_context(_unseen_limit(library))
        _holders.add(threading.get_ident())


def _release() -> None:
    with _lock:
        _holders.discard(threading.get_ident())
        if not _holders:
            _restore.close()


@contextmanager
def _unseen_limit(library: Any) -> Iterator[None]:
    """Set a process-wide limit of 1, and keep it from other users of threadpoolctl.

    A `threadpool_limits` block that saw our 1 would put it back for good when it
    ended after us. So meanwhile they read and write the limit that we leave behind.
    """
    kind, before = type(library), library.num_threads
    wanted: list[int] = []  # That limit, while ours is in force.
    get, put = kind.get_num_threads, kind.set_num_threads

    def get_wanted(other: Any) -> int:
        with _lock:
            is_held = wanted and other.filepath == library.filepath
            return wanted[0] if is_held else get(other)

    def put_wanted(other: Any, num_threads: int) -> None:
        with _lock:
            if wanted and other.filepath == library.filepath:
                wanted[0] = num_threads
            else:
                put(other, num_threads)

    def apply(limit: int) -> None:
        # threadpoolctl reserves OpenBLAS for the thread that set it, until that leaves
        # a `limit` block. But the last holder may be another thread.
        with _blas().select(filepath=[]).limit():
            put(library, limit)

    try:
        kind.get_num_threads, kind.set_num_threads = get_wanted, put_wanted
        apply(1)
        if get(library) == 1:  # Otherwise another thread has it reserved.
            wanted.append(before)
        yield
    finally:
        if wanted:
            apply(wanted.pop())
        kind.get_num_threads, kind.set_num_threads = get, put


def _reset_child() -> None:
    """A forked child has none of the threads that would use the pool or release."""
    vars(_local).clear()
    _holders.clear()
    _restore.close()
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_reset_child
    )
