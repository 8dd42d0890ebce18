"""Fit times on real sets, beside those of another checkout.

    python benchmarks/against_release.py CHECKOUT FOLDER [NAME ...] [--fits 3]

FOLDER is as for real_data.py. Each checkout runs in a process of its own, and they take
turns, so that a change in the machine's speed meets both. Each fit has the next fold
and the next seed.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np


def use_checkout(folder):
    sys.path.insert(0, folder)


def seconds(path, number):
    import real_data  # Only now is the checkout's package the one that it finds.

    data = real_data.load(path)
    splits = list(real_data.PredefinedSplit(data.fold).split())
    training = data.rows(splits[number % len(splits)][0])
    model = real_data.our_model(data.parameters).set_params(random_state=number)
    start = time.perf_counter()
    model.fit(*training)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--fits", type=int, default=3)
    arguments = parser.parse_args()
    paths = [arguments.folder / f"{name}.npz" for name in arguments.names]
    paths = paths or sorted(arguments.folder.glob("*.npz"))
    context = multiprocessing.get_context("spawn")
    workers = [
        ProcessPoolExecutor(1, context, use_checkout, (folder,))
        for folder in (arguments.checkout, str(Path(__file__).parents[1]))
    ]

    def both(path, number):
        return [worker.submit(seconds, path, number).result() for worker in workers]

    both(paths[0], 0)  # The first fit loads libraries.
    ratios = []
    for path in paths:
        theirs, ours = np.mean([both(path, i) for i in range(arguments.fits)], axis=0)
        ratios.append(theirs / ours)
        print(
            f"{path.stem:16}{theirs:6.2f} s{ours:6.2f} s{ratios[-1]:6.2f}×", flush=True
        )
    print(f"geometric mean {np.exp(np.mean(np.log(ratios))):.2f}×")


if __name__ == "__main__":
    main()
