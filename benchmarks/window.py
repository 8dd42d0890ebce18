"""kernel_size="auto" on real sets, beside a fit that is given the window it chose.

python benchmarks/window.py FOLDER NAME ...

FOLDER is as for real_data.py. Each line is one seed, on the set's first fold.
"""

import sys
from pathlib import Path

from real_data import PredefinedSplit, clone, load, our_model
from speed import seconds


def compare(path):
    data = load(path)
    train, test = map(data.rows, next(PredefinedSplit(data.fold).split()))
    for seed in range(3):
        model = our_model(data.parameters).set_params(random_state=seed)
        auto = clone(model).set_params(kernel_size="auto", stride=None)
        whole = seconds(auto.fit, *train)
        model.set_params(kernel_size=auto.kernel_size_, stride=auto.stride_)
        given = seconds(model.fit, *train)
        print(
            f"{path.stem:12} width {auto.kernel_size_:3} stride {auto.stride_:3}  "
            f"score {auto.score(*test):.3f}  {whole:5.2f} s, "
            f"{whole / given:.1f}× and {whole - given:+.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    for name in sys.argv[2:]:
        compare(Path(sys.argv[1]) / f"{name}.npz")
