"""The ridge penalty, and the evidence rule that sets its strength."""

from dataclasses import dataclass, replace

import numpy as np

from ._linalg import invert_factor, jittered_cholesky
from ._network import Network
from ._solvers.base import Local
from ._typing import Array

_BIAS = 0.1  # Biases may lie about three times as far out as a kernel's entries.
# A weight's deviations, averaged over the patches, cost this many times as much as
# the same change to the weight itself.
_POOLING = 2.0
# The evidence rule takes the model to be linear in its parameters, and the rows to
# be independent. Flexible fits to real rows are neither, and want more shrinkage.
_CAUTION = 2.0
_RECOUNT_EVERY = 4
_SETTLES_AFTER = 80  # Steps. From then on alpha only falls, so it cannot cycle.


@dataclass
class Ridge:
    """alpha · Σ profile · parameters², added to the sum of squared errors.

    It is a Gaussian prior on the parameters in the fit's frame. When `adaptive`,
    alpha follows MacKay's evidence rule: the noise variance over the mean square of
    the parameters that the data determine. So it vanishes with the noise. The same
    rule shrinks the kernels harder along directions that none of them uses.
    """

    alpha: float
    adaptive: bool
    profile: Array
    determined: Array  # How far the data, not the prior, fix each parameter: 0 to 1.
    network: Network  # Only its shape and architecture matter.
    caution: float  # The ratio of alpha to what the evidence rule gives.
    n_adaptations: int = 0
    next_count: int = 0
    last_loss: float = 0.0

    @property
    def strengths(self) -> Array:
        return self.alpha * self.profile

    @property
    def degrees_of_freedom(self) -> float:
        return float(self.determined.sum())

    def count(self, curvature: Array, n_rows: float) -> None:
        """Bring `determined` up to date."""
        # The least ridge here leaves symmetries and dead units out of the count.
        least = 300 * np.finfo(curvature.dtype).eps * curvature.trace() / len(curvature)
        strengths = np.maximum(self.strengths / n_rows, least + 1e-30)
        root = invert_factor(jittered_cholesky(curvature, strengths))
        variances = np.einsum("ij,ij->j", root, root)
        self.determined = np.maximum(1 - strengths * variances, 0)

    def noise(self, loss: float, n_rows: float) -> float:
        """The variance of the noise, unbiased for the degrees of freedom used."""
        spare = max(n_rows - self.degrees_of_freedom, 0.02 * n_rows)
        return 2 * loss * n_rows / spare

    def adapt(self, parameters: Array, local: Local, n_rows: float) -> None:
        """Follow the loss at every step, and the full rule, which is dear, at some."""
        last_loss, self.last_loss = self.last_loss, local.loss
        self.n_adaptations += 1
        # The residual of a start says nothing about the noise.
        if not self.adaptive or not last_loss:
            return
        if self.n_adaptations > 2:
            self.alpha *= min(local.loss / last_loss, 1)
        if self.n_adaptations < self.next_count:
            return

        self.count(local.curvature, n_rows)
        is_young = self.n_adaptations < _SETTLES_AFTER
        if is_young and self.network.architecture != "plain":
            self._adapt_profile(parameters)
        count = self.determined @ (self.profile > 0) + 1e-3
        size = self.profile @ parameters**2 + 1e-30
        target = self.caution * self.noise(local.loss, n_rows) * count / size
        is_steady = 0.6 * target < self.alpha < 1.6 * target
        self.next_count = self.n_adaptations + (_RECOUNT_EVERY if is_steady else 2)
        # Raised gradually: a ridge to match an early residual would crush the fit.
        most = 3 * self.alpha + 1e-3 * target if is_young else self.alpha
        self.alpha = float(min(target, most, 1e6 * n_rows))

    def _adapt_profile(self, parameters: Array) -> None:
        kernels = self.network.kernels
        counts = self.determined[: kernels.size].reshape(kernels.shape).sum(axis=0)
        sizes = (parameters[: kernels.size] ** 2).reshape(kernels.shape).sum(axis=0)
        # One pseudo-observation keeps each direction near the common strength.
        relevance = (counts + 1) / (sizes * counts.sum() / (sizes.sum() + 1e-30) + 1)
        self.profile = _profile(self.network, relevance)


def make_ridge(network: Network, alpha: float, adaptive: bool) -> Ridge:
    profile = _profile(network, np.ones(network.kernels.shape[1]))
    caution = 1.0 if network.architecture == "plain" else _CAUTION
    return Ridge(alpha, adaptive, profile, np.ones(len(profile)), network, caution)


def _profile(network: Network, directions: Array) -> Array:
    """The relative strength on each parameter; the intercept is free."""
    kernels = np.tile(directions, (network.n_kernels, 1))
    if network.architecture != "plain":
        kernels[:, -1] *= _BIAS
    n_patches = len(network.deviations)
    return replace(
        network,
        kernels=kernels,
        weights=np.ones(network.n_kernels),
        deviations=np.full(network.deviations.shape, _POOLING / n_patches),
        intercept=0.0,
    ).parameters()
