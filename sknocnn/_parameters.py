"""From the estimator's parameters to checked settings."""

from numbers import Integral, Real
from typing import Any, get_args

import numpy as np
from sklearn.utils import check_array, check_scalar

from ._data.layout import Layout, make_layout
from ._strategy.settings import FixedStep, Monitor, Settings
from ._typing import Architecture, Array
from .activations import get_activation


def make_settings(estimator: Any, n_features: int, monitor: Monitor) -> Settings:
    """Check every parameter, and refuse a model that is too large."""
    for name in ("resample", "padding", "compute_hessian", "warm_start"):
        check_scalar(getattr(estimator, name), name, (bool, np.bool_))
    check_scalar(estimator.n_covariates, "n_covariates", Integral, min_val=0)
    check_scalar(estimator.max_iter, "max_iter", Integral, min_val=1)
    check_scalar(estimator.verbose, "verbose", Integral, min_val=0)
    layout = make_layout(
        n_features,
        estimator.kernel_size,
        estimator.input_shape,
        int(estimator.n_covariates),
        estimator.padding,
    )
    n_kernels = _number(estimator.n_kernels, "n_kernels", Integral, 1)
    architecture = _choice(
        estimator.architecture, "architecture", ("auto", *get_args(Architecture))
    )
    fixed_step = FixedStep(
        _number(estimator.learning_rate, "learning_rate", Real, 1e-300),
        estimator.resample,
    )
    solver = _choice(estimator.solver, "solver", ("preconditioned", "gd"))
    init = _init(estimator.init, n_kernels, layout)
    if not isinstance(init, str):
        n_kernels = len(init)

    settings = Settings(
        layout,
        get_activation(estimator.activation),
        int(n_kernels or 1),
        counts_kernels=n_kernels is None,
        architecture=None if architecture == "auto" else architecture,
        alpha=_number(estimator.alpha, "alpha", Real, 0),
        init=init,
        fixed_step=fixed_step if solver == "gd" else None,
        max_iter=int(estimator.max_iter),
        tol=_number(estimator.tol, "tol", Real, 0, auto=False),
        compute_hessian=estimator.compute_hessian,
        monitor=monitor,
    )
    settings.check_size()
    return settings


def make_seed(random_state: Any) -> int:
    """One seed for the whole fit. NumPy's global generator is never touched."""
    try:
        return int(np.random.default_rng(random_state).integers(2**63))
    except (TypeError, ValueError) as error:
        raise ValueError(
            "random_state must be None, a non-negative integer, a Generator or a "
            f"RandomState, got {random_state!r}."
        ) from error


def _number(value: Any, name: str, kind: type, least: float, auto: bool = True) -> Any:
    """A finite number of at least `least`, or None for "auto"."""
    if auto and isinstance(value, str) and value == "auto":
        return None
    number: Any = value
    if isinstance(value, kind) and least <= number < np.inf:
        return int(number) if kind is Integral else float(number)
    noun = "integer" if kind is Integral else "number"
    raise ValueError(
        f"{name} must be a {'positive' if least else 'non-negative'} {noun}"
        + (' or "auto"' if auto else "")
        + f", got {value!r}."
    )


def _choice(value: Any, name: str, options: tuple[str, ...]) -> Any:
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {options}, got {value!r}.")
    return value


def _init(init: Any, n_kernels: int | None, layout: Layout) -> str | Array:
    if isinstance(init, str) or not np.ndim(init):
        return _choice(init, "init", ("tensor", "random"))
    coef = check_array(init, dtype=float, input_name="init")
    shape = (n_kernels or len(coef), layout.patch_size)
    if coef.shape != shape:
        raise ValueError(
            f"init must be shaped like coef_, (n_kernels, patch size) = {shape}, but "
            f"has shape {coef.shape}."
        )
    return coef
