"""Each kind of input, cut into patches by plain loops, and the manual's formula."""

from dataclasses import dataclass, field

import numpy as np
from helpers import FUNCTIONS
from scipy import special

from sknocnn import NonOverlappingCNNClassifier, NonOverlappingCNNRegressor

LOSSES = ["squared_error", "huber", "quantile", "poisson", "gamma"]
TARGETS = [*LOSSES, "binary", "multiclass"]


@dataclass(frozen=True)
class Kind:
    """A row has `shape`, where None is a bag's length, and `options` say how to cut."""

    shape: tuple
    options: dict = field(default_factory=dict)

    @property
    def is_bags(self):
        return self.shape[0] is None

    @property
    def n_extras(self):
        return self.options.get("n_covariates", 0) + self.options.get("n_controls", 0)

    def draw(self, n, rng):
        rows = []
        for _ in range(n):
            row = rng.standard_normal([s or rng.integers(3, 8) for s in self.shape])
            if row.ndim > 1 and self.n_extras:
                row[..., -self.n_extras :] = rng.standard_normal(self.n_extras)
            rows.append(0.5 + 1.5 * row)
        return rows if self.is_bags else np.array(rows)

    def patches(self, row):
        """Shaped (n_patches, patch_size)."""
        options, own = self.options, row.shape[-1] - self.n_extras
        covariates = row.reshape(-1, row.shape[-1])[0, own:]
        covariates = covariates[: options.get("n_covariates", 0)]
        image, tile = row[..., :own], options.get("kernel_size", 1)
        stride = options.get("stride", tile)
        if np.ndim(tile):
            image = np.atleast_3d(
                image.reshape(options.get("input_shape", image.shape))
            )
        else:
            image, tile, stride = (
                image.reshape(1, len(image), -1),
                (1, tile),
                (1, stride),
            )
        down, across = (
            _starts(*sizes, options.get("padding"))
            for sizes in zip(image.shape, tile, stride, strict=False)
        )
        image = np.pad(image, [(0, tile[0]), (0, tile[1]), (0, 0)])
        tiles = [image[i : i + tile[0], j : j + tile[1]] for i in down for j in across]
        return np.array([np.r_[tile.ravel(), covariates] for tile in tiles])

    def raw(self, model, X, coef=None, patches=None):
        """From public attributes alone."""
        coef, raws = model.coef_ if coef is None else coef, []
        for row, each in zip(X, patches or map(self.patches, X), strict=True):
            z = each @ coef.T + model.kernel_bias_
            hidden = FUNCTIONS[model.activation](z)
            raw = model.intercept_ + hidden.max(axis=0) @ model.max_weights_
            if self.is_bags:
                raw = raw + hidden.sum(axis=0) @ model.output_weights_[0]
                raw = raw + hidden.mean(axis=0) @ model.mean_weights_
                raw = raw + row.mean(axis=0) @ model.linear_coef_
                raw = raw + row.sum(axis=0) @ model.total_coef_
                raw = raw + len(row) * model.length_coef_
            else:
                raw = raw + np.tensordot(hidden, model.output_weights_, 2)
                raw = raw + row.ravel() @ model.linear_coef_
            raws.append(raw)
        return np.array(raws)

    def signal(self, X):
        """Standardised, and with a sum, a peak and a slope in it."""
        each = [self.patches(row) for row in X]
        values = np.array(
            [
                np.tanh(p[:, 0] - p[:, -1] / 2).sum() - p[:, 1].max() + row.flat[-1] / 3
                for p, row in zip(each, X, strict=True)
            ]
        )
        return (values - values.mean()) / values.std()


def _starts(length, size, stride, padding):
    starts = list(range(0, length - size + 1, stride)) or [0]
    if padding and max(starts[-1] + size, starts[-1] + stride) < length:
        starts.append(starts[-1] + stride)
    return starts


EXTRAS = {"n_covariates": 1, "n_controls": 1}
KINDS = {
    "table": Kind((6,), {"kernel_size": 2}),
    "sliding table": Kind((9,), {"kernel_size": 3, "stride": 2, **EXTRAS}),
    "padded table": Kind((7,), {"kernel_size": 3, "padding": True}),
    "flat images": Kind(
        (9,), {"kernel_size": (1, 2), "input_shape": (2, 4), "n_controls": 1}
    ),
    "sequences": Kind((11, 2)),
    "sliding sequences": Kind((4, 4), {"kernel_size": 2, "stride": 1, **EXTRAS}),
    "grey images": Kind((3, 4), {"kernel_size": (2, 2), "stride": (1, 2)}),
    "padded images": Kind(
        (3, 3, 3), {"kernel_size": (2, 2), "padding": True, **EXTRAS}
    ),
    "bags": Kind((None, 2)),
    "sliding bags": Kind((None, 3), {"kernel_size": 3, "stride": 2, **EXTRAS}),
    "padded bags": Kind((None, 1), {"kernel_size": 4, "padding": True}),
}


def estimator(target, *args, **options):
    options = {"random_state": 0, **options}
    if target in LOSSES:
        return NonOverlappingCNNRegressor(*args, loss=target, **options)
    return NonOverlappingCNNClassifier(*args, **options)


def observe(target, signal, rng):
    """A noisy y of this kind, whose raw mean is the signal or a multiple of it."""
    if target == "poisson":
        return rng.poisson(np.exp(1 + signal / 2))
    if target == "gamma":
        return rng.gamma(10, np.exp(1 + signal / 2) / 10)
    if target in LOSSES:
        return 5 + 3 * signal + rng.standard_normal(len(signal))
    slopes = [0, 3] if target == "binary" else [-3, 0, 3]
    logits = np.outer(signal, slopes) + np.equal(slopes, 0) * (target == "multiclass")
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def raw_prediction(model, X):
    if hasattr(model, "classes_"):
        return model.decision_function(X)
    is_log = model.loss in ("poisson", "gamma")
    return np.log(model.predict(X)) if is_log else model.predict(X)


def total_of_shares(model, X):
    shares = model.transform(X).reshape(len(X), *np.shape(model.intercept_), -1)
    return shares.sum(axis=-1) + model.intercept_


def half_deviance(target, raw, y):
    """Of each row, in the user's units. The robust losses also need their width."""
    if target == "poisson":
        return special.xlogy(y, y) - y * raw - y + np.exp(raw)
    if target == "gamma":
        return raw - np.log(y) + y * np.exp(-raw) - 1
    if target == "binary":
        return np.logaddexp(0, raw) - y * raw
    if target == "multiclass":
        return special.logsumexp(raw, axis=1) - raw[np.arange(len(y)), y]
    return (raw - y) ** 2 / 2
