"""A call leaves the process as it found it, whatever other threads do meanwhile."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import permutations
from operator import add

import numpy as np
import pytest
from helpers import planted, regressor
from threadpoolctl import ThreadpoolController, threadpool_limits

from sknocnn._data.threads import map_reduce, serial_blas

BLAS = ThreadpoolController().select(user_api="blas").lib_controllers
PATIENCE = 60


def limits():
    """Read from OpenBLAS itself, since threadpoolctl is not shown a fit's limit."""
    return {
        lib._get_symbol("openblas_get_num_threads")()
        if lib.internal_api == "openblas"
        else lib.num_threads
        for lib in BLAS
    }


@pytest.fixture(autouse=True)
def three_threads():
    before = [lib.num_threads for lib in BLAS]
    if not BLAS or any(lib.threading_layer != "pthreads" for lib in BLAS):
        pytest.skip("needs a BLAS with a process-wide limit")

    def put(values):  # From a thread that ends, so that none keeps BLAS reserved.
        with ThreadPoolExecutor(1) as pool:
            list(pool.map(lambda lib, n: lib.set_num_threads(n), BLAS, values))

    put([3] * len(BLAS))
    yield
    put(before)


@contextmanager
def in_another_thread(make_context):
    with ThreadPoolExecutor(1) as thread, ExitStack() as stack:
        thread.submit(lambda: stack.enter_context(make_context())).result()
        try:
            yield
        finally:
            thread.submit(stack.close).result()


@contextmanager
def busy_fit():
    with serial_blas():
        map_reduce(abs, range(50), add)
        yield


def test_nothing_outlives_a_call():
    threads, methods = threading.active_count(), dict(vars(type(BLAS[0])))
    assert map_reduce(lambda _: limits(), range(9), set.union) == {1}
    with pytest.raises(ZeroDivisionError):
        map_reduce(lambda i: 1 / i, range(9), add)
    assert limits() == {3}
    assert threading.active_count() == threads
    assert dict(vars(type(BLAS[0]))) == methods


@pytest.mark.parametrize("leaving", list(permutations(range(3))), ids=str)
@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("limit", [1, 2])
def test_limits_of_another_thread_survive(limit, position, leaving):
    makers = [busy_fit, busy_fit]
    makers.insert(position, lambda: threadpool_limits(limit))
    with ExitStack() as outer:
        stacks = [outer.enter_context(ExitStack()) for _ in makers]
        for stack, make in zip(stacks, makers, strict=True):
            stack.enter_context(in_another_thread(make))
        for i in leaving[:2]:
            stacks[i].close()
        if leaving[2] == position:
            assert limits() == {limit}
    assert limits() == {3}


def test_fork_while_another_thread_fits():
    X, y, _ = planted(500)
    model, many = regressor(3, 6, "relu").fit(X, y), np.tile(X, (200, 1))

    def child():
        assert np.allclose(model.predict(many), np.tile(y, 200))
        assert limits() == {3}

    for context in (in_another_thread(busy_fit), busy_fit()):
        with context:
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join(PATIENCE)
            process.kill()
        assert process.exitcode == 0


def test_every_allowed_thread_is_used():
    barrier = threading.Barrier(6, timeout=PATIENCE)
    with threadpool_limits(6):
        assert map_reduce(lambda _: barrier.wait(), range(6), add) == 15


def test_nested_maps_keep_their_order():
    def inner(i):
        return map_reduce(lambda j: [(i, j)], range(4), add)

    assert map_reduce(inner, range(8), add) == list(np.ndindex(8, 4))
