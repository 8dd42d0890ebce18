"""A call leaves the process as it found it, even if other calls overlap it."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import permutations
from operator import add

import numpy as np
import pytest
from helpers import planted, regressor
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from sknocnn._data.threads import map_reduce, serial_blas
from sknocnn.activations import get_activation

BLAS = ThreadpoolController().select(user_api="blas").lib_controllers
PATIENCE = 60


def limits():
    libraries = threadpool_info()
    return {lib["num_threads"] for lib in libraries if lib["user_api"] == "blas"}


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


@pytest.fixture
def thread():
    with ThreadPoolExecutor(1) as executor:
        yield executor


@contextmanager
def in_thread(thread, make_context):
    with ExitStack() as stack:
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
    threads = threading.active_count()
    assert map_reduce(lambda _: limits(), range(9), set.union) == {1}
    with pytest.raises(ZeroDivisionError):
        map_reduce(lambda i: 1 / i, range(9), add)
    assert limits() == {3}
    assert threading.active_count() == threads


def test_a_fit_shows_its_true_limit_and_leaves_threadpoolctl_alone(thread):
    def look():
        return limits(), [dict(vars(type(lib))) for lib in BLAS]

    def watched_tanh(z):
        seen.append(thread.submit(look).result())
        return np.tanh(z)

    (_, classes), seen = look(), []
    activation = replace(get_activation("tanh"), function=watched_tanh)
    regressor(3, 6, activation).fit(*planted(200)[:2])
    assert seen[-1] == ({1}, classes)
    assert look() == ({3}, classes)


@pytest.mark.parametrize("leaving", list(permutations(range(3))), ids=str)
def test_the_last_of_overlapping_calls_restores_the_limit(leaving):
    with ExitStack() as outer:
        # Threads that live on, since threadpoolctl forgets one that has ended.
        threads = [outer.enter_context(ThreadPoolExecutor(1)) for _ in leaving]
        calls = [outer.enter_context(ExitStack()) for _ in leaving]
        for call, thread in zip(calls, threads, strict=True):
            call.enter_context(in_thread(thread, busy_fit))
        for index in leaving:
            assert limits() == {1}
            calls[index].close()
        assert limits() == {3}


def test_a_callers_own_limit_survives():
    with threadpool_limits(2):
        with busy_fit():
            with busy_fit():
                assert limits() == {1}
            assert limits() == {1}
        assert limits() == {2}
    assert limits() == {3}


def test_fork_while_another_thread_fits(thread):
    X, y, _ = planted(500)
    model, many = regressor(3, 6, "relu").fit(X, y), np.tile(X, (200, 1))

    def child():
        assert np.allclose(model.predict(many), np.tile(y, 200))
        assert limits() == {3}

    for context in (in_thread(thread, busy_fit), busy_fit()):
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


def test_a_call_that_starts_during_another_gets_its_threads(thread):
    barrier = threading.Barrier(3, timeout=PATIENCE)
    with in_thread(thread, busy_fit):
        assert map_reduce(lambda _: barrier.wait(), range(3), add) == 3


def test_nested_maps_keep_their_order():
    def inner(i):
        return map_reduce(lambda j: [(i, j)], range(4), add)

    assert map_reduce(inner, range(8), add) == list(np.ndindex(8, 4))
