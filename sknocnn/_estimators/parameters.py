"""From the estimator's parameters to checked settings."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_random_state, check_scalar

from .._data.layout import Layout
from .._fit.limits import check_size
from .._fit.settings import FixedStep, Settings
from .._model.losses import Loss
from .._model.terms import LINEAR, POOLINGS, POSITIONS
from .._typing import Array
from ..activations import get_activation
from .shapes import make_layout
from .windows import Window, windows


def make_settings(estimator: Any, loss: Loss, window: Window | None = None) -> Settings:
    """Check every parameter, and refuse a model that is too large.

    A `window` stands in for `kernel_size` and `stride`.
    """
    if window is None and is_auto(estimator.kernel_size):
        return _with_windows(estimator, loss)
    kernel_size, stride = window or (estimator.kernel_size, estimator.stride)
    for name in ("resample", "padding", "compute_hessian", "warm_start"):
        check_scalar(getattr(estimator, name), name, (bool, np.bool_))
    for name in ("n_covariates", "n_controls", "verbose"):
        check_scalar(getattr(estimator, name), name, Integral, min_val=0)
    check_scalar(estimator.max_iter, "max_iter", Integral, min_val=1)
    layout = make_layout(
        estimator._row_shape,
        kernel_size,
        estimator.input_shape,
        int(estimator.n_covariates),
        estimator.padding,
        stride,
        int(estimator.n_controls),
    )
    n_kernels = number(estimator.n_kernels, "n_kernels", Integral, 0)
    architecture = choice(
        estimator.architecture,
        "architecture",
        ("auto", "plain", "weighted", "positional"),
    )
    fixed_step = FixedStep(
        number(estimator.learning_rate, "learning_rate", Real, 1e-300),
        estimator.resample,
    )
    is_gd = choice(estimator.solver, "solver", ("preconditioned", "gd")) == "gd"
    init = _init(estimator.init, n_kernels, layout)
    if not isinstance(init, str):
        n_kernels = len(init)
    if n_kernels == 0 and (is_gd or architecture != "auto"):
        raise ValueError(
            'n_kernels=0 is the linear model alone, and needs architecture="auto" and '
            'solver="preconditioned".'
        )

    required, optional = _terms(estimator, architecture, layout)
    if estimator.linear and not is_gd:  # `transform` counts it in the linear term.
        optional |= {"gaps"}
    suits_plain = required <= {"sum"} and "sum" in required | optional
    if architecture == "plain" and not (suits_plain and len(loss.contrasts) == 1):
        raise ValueError(
            'architecture="plain" is the paper\'s model, a sum of kernels with one '
            "output. It has no room for linear=True, controls, another pooling, or "
            'several targets or classes. Use architecture="auto".'
        )
    settings = Settings(
        layout,
        get_activation(estimator.activation),
        loss,
        n_kernels,
        required,
        optional,
        may_be_plain=architecture in ("auto", "plain")
        and suits_plain
        and len(loss.contrasts) == 1,
        may_be_free=architecture != "plain",
        may_drop_kernels=architecture == "auto" and not is_gd,
        alpha=number(estimator.alpha, "alpha", Real, 0),
        init=init,
        fixed_step=fixed_step if is_gd else None,
        max_iter=int(estimator.max_iter),
        tol=number(estimator.tol, "tol", Real, 0, auto=False),
        compute_hessian=estimator.compute_hessian,
    )
    check_size(settings)
    return settings


def _with_windows(estimator: Any, loss: Loss) -> Settings:
    if np.ndim(estimator.init):
        raise ValueError(
            'An array as init fixes the size of a patch: kernel_size cannot be "auto".'
        )
    image = make_settings(estimator, loss, (1, None)).layout.image
    is_image = estimator.input_shape is not None or len(estimator._row_shape) == 3
    found, errors = [], []
    for window in windows(image, is_image, estimator.stride):
        try:
            found.append(make_settings(estimator, loss, window))
        except ValueError as error:  # It does not tile the rows, or is too large.
            errors.append(error)
    if not found:
        raise errors[0]
    # Strides that differ may cut the same patches.
    alike = {_patches(each.layout): each for each in reversed(found)}
    return replace(found[0], windows=tuple(reversed(alike.values())))


def _patches(layout: Layout) -> Any:
    return layout if layout.is_ragged else (layout.tile, layout.entries.tobytes())


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _terms(
    estimator: Any, architecture: str, layout: Layout
) -> tuple[frozenset[str], frozenset[str]]:
    """The terms that the parameters require, and those that they leave to the data."""
    required: set[str] = {"controls"} if layout.n_controls else set()
    optional: set[str] = set()
    linear = estimator.linear
    if not isinstance(linear, bool | np.bool_):
        choice(linear, "linear", ("auto", True, False))
    if linear:
        # With a fixed alpha, the linear term is just the ridge that users know.
        is_shared = layout.n_patches > 1 and isinstance(estimator.alpha, str)
        (optional if linear == "auto" else required).update(LINEAR[not is_shared :])

    if (poolings := asked_poolings(estimator.pooling)) is None:
        first, *others = layout.poolings
        is_fixed = not others or architecture == "positional"
        (required if is_fixed else optional).add(first)
        optional.update(others)
    else:
        # Over a fixed number of patches, a mean is a sum with smaller weights.
        mean = "mean" if "mean" in layout.poolings else "sum"
        required |= {mean if name == "mean" else name for name in poolings}

    has_positions = not layout.is_ragged and "sum" in required | optional
    if architecture == "positional" and not has_positions:
        raise ValueError(
            'architecture="positional" weighs each position in a sum, so it suits '
            'neither a list of bags nor pooling="max". Use architecture="auto".'
        )
    if architecture == "positional":
        required |= set(POSITIONS)
    elif architecture == "auto" and has_positions:
        optional |= set(POSITIONS)
    return frozenset(required), frozenset(optional)


def asked_poolings(pooling: Any) -> tuple[str, ...] | None:
    """None for "auto"."""
    if isinstance(pooling, tuple | list) and pooling:
        return tuple(
            choice(name, "Each entry of pooling", POOLINGS) for name in pooling
        )
    return (
        None
        if choice(pooling, "pooling", ("auto", *POOLINGS)) == "auto"
        else (pooling,)
    )


def make_seed(random_state: Any) -> int:
    """One seed for the whole fit. As in scikit-learn, None draws it from NumPy."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**63, dtype=np.int64))
    try:
        return int(np.random.default_rng(random_state).integers(2**63))
    except (TypeError, ValueError) as error:
        raise ValueError(
            "random_state must be None, a non-negative integer, a Generator or a "
            f"RandomState, got {random_state!r}."
        ) from error


def number(value: Any, name: str, kind: type, least: float, auto: bool = True) -> Any:
    """A finite number of at least `least`, or None for "auto"."""
    if auto and is_auto(value):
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


def choice(value: Any, name: str, options: tuple[Any, ...]) -> Any:
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {options}, got {value!r}.")
    return value


def _init(init: Any, n_kernels: int | None, layout: Layout) -> str | Array:
    if isinstance(init, str) or not np.ndim(init):
        return choice(init, "init", ("tensor", "random"))
    coef = check_array(init, dtype=float, input_name="init")
    shape = (n_kernels or len(coef), layout.patch_size)
    if coef.shape != shape:
        raise ValueError(
            f"init must be shaped like coef_, (n_kernels, patch size) = {shape}, but "
            f"has shape {coef.shape}."
        )
    return coef
