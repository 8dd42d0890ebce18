"""`make demo`: recover planted kernels, then fit real data."""

import time

from sklearn.datasets import load_diabetes
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_validate

from . import NonOverlappingCNNRegressor
from .datasets import make_planted_cnn
from .metrics import recovery_error


def main() -> None:
    X, y, coef = make_planted_cnn(
        20_000,
        n_kernels=4,
        kernel_size=12,
        n_patches=6,
        activation="relu",
        random_state=0,
    )
    start = time.perf_counter()
    model = NonOverlappingCNNRegressor(4, 12, "relu", random_state=0).fit(X, y)
    seconds = time.perf_counter() - start
    print("Planted: 4 relu kernels of size 12, on 20,000 rows of 6 patches")
    print(f"  error of the tensor start  {recovery_error(coef, model.init_coef_):.2g}")
    print(f"  error after descent        {recovery_error(coef, model.coef_):.2g}")
    print(f"  hessian_min_eig_           {model.hessian_min_eig_:.3f}")
    print(f"  time                       {seconds:.2f} s")

    X, y = load_diabetes(return_X_y=True)
    print("Real: scikit-learn's diabetes data as 5 patches of 2, 5-fold R²")
    for estimator in (
        NonOverlappingCNNRegressor(kernel_size=2, random_state=0),
        RidgeCV(),
    ):
        result = cross_validate(estimator, X, y)
        score, seconds = result["test_score"].mean(), result["fit_time"].mean()
        print(f"  {type(estimator).__name__:27}{score:.3f} in {seconds:.3f} s a fit")


if __name__ == "__main__":
    main()
