"""From class labels of any type to the columns that the log loss reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.checks import require_finite, require_weights
from .._data.rows import Block, Rows
from .._device import beside, cast, is_foreign, namespace, to_numpy
from .._fit.problem import NO_WEIGHT
from .._typing import Array


@dataclass(frozen=True)
class ClassEncoder:
    """Gives y a column for each class, with the class's weight in the row's own."""

    classes: Array
    weights: Array

    def __call__(self, block: Block) -> Block:
        xp, y = namespace(block.X), one_hot(block, self.classes)
        block = block._replace(y=y * beside(self.weights, y))
        if self.weights.all():
            return block
        return block.take(xp.nonzero(xp.sum(block.y, axis=1))[0])


def one_hot(block: Block, classes: Array) -> Array:
    """1 where a row's label is the class. Only numbers are compared on a device."""
    y = block.y
    if not (is_foreign(y) and classes.dtype.kind in "biuf"):
        return cast(beside(to_numpy(y)[:, None] == classes, block.X))
    dtype = np.result_type(classes, to_numpy(y[:0]))
    return cast(cast(y, dtype)[:, None] == beside(classes.astype(dtype), y))


def class_encoder(
    rows: Rows,
    known: Array | None,
    class_weight: Any,
    is_batch: bool = False,
    classes: Any = None,
) -> ClassEncoder:
    """`known` are the classes of earlier batches, and `classes` those just declared."""
    seen, totals = rows.reduce(_class_totals, _merged)
    if not is_batch and not totals.any():
        raise ValueError(NO_WEIGHT)
    if is_batch:
        known = _declared(known, classes, seen)
    elif np.count_nonzero(totals) < 2:
        raise ValueError(
            f"y holds only one class with any weight, {seen[totals.argmax()]!r}. A "
            "classifier needs rows of at least 2 classes."
        )
    known = seen if known is None else known
    if is_batch and isinstance(class_weight, str):
        raise ValueError(
            'class_weight="balanced" needs all rows at once, so partial_fit cannot use '
            "it. Pass a dict, from sklearn.utils.class_weight.compute_class_weight."
        )
    counts = (
        np.ones(len(known)) if is_batch else np.where(totals > 0, totals, totals.max())
    )
    weights = _class_weights(class_weight, known, counts)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError(
            f"class_weight must be non-negative, and not all 0: {class_weight!r}."
        )
    return ClassEncoder(known, weights)


def _class_weights(class_weight: Any, classes: Array, counts: Array) -> Array:
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return counts.mean() / counts
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f'class_weight must be a dict, "balanced" or None, got {class_weight!r}.'
        )
    # A fold may lack a class; but if it also has one unnamed, a key is misspelt.
    unnamed = [label for label in classes if label not in class_weight]
    if unnamed and len(classes) - len(unnamed) < len(class_weight):
        raise ValueError(
            f"The classes, {np.array(unnamed).tolist()}, are not in class_weight, "
            "which names others that y does not hold."
        )
    return np.array([class_weight.get(label, 1) for label in classes], float)


def _declared(known: Array | None, classes: Any, seen: Array) -> Array:
    if classes is not None:
        classes = np.unique(to_numpy(classes))
        if known is not None and not np.array_equal(classes, known):
            raise ValueError(
                f"`classes={classes!r}` is not the same as on the first call to "
                f"partial_fit, which was {known!r}."
            )
    elif known is None:
        raise ValueError("classes must be passed on the first call to partial_fit.")
    classes = known if classes is None else classes
    if len(classes) < 2:
        raise ValueError(f"classes must hold at least 2 classes, got {classes!r}.")
    if unknown := set(seen.tolist()) - set(classes.tolist()):
        raise ValueError(
            f"y holds the labels {unknown}, which are not in classes={classes!r}."
        )
    return classes


def _class_totals(block: Block) -> tuple[Array, Array]:
    require_weights(block.weights())
    try:
        classes = np.unique(to_numpy(namespace(block.y).unique_values(block.y)))
        is_missing = (classes != classes).any()
    except TypeError:
        is_missing = True
    if is_missing:
        raise ValueError(
            "y holds missing labels, such as NaN, or labels of mixed types. Drop those "
            "rows, or convert the labels to strings."
        )
    for label in classes.tolist():
        if isinstance(label, float) and not label.is_integer():
            require_finite(np.array(label), "y")
            raise ValueError(
                f"Unknown label type: continuous. y holds {label}, which is not a "
                "class. Use the regressor, or convert the labels to strings."
            )
    if is_foreign(block.y):
        return classes, block.weights() @ one_hot(block, classes)
    return classes, np.bincount(
        classes.searchsorted(block.y), to_numpy(block.weights())
    )


def _merged(
    left: tuple[Array, Array], right: tuple[Array, Array]
) -> tuple[Array, Array]:
    classes, index = np.unique(np.r_[left[0], right[0]], return_inverse=True)
    return classes, np.bincount(index, np.r_[left[1], right[1]])
