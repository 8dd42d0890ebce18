"""The weights of an earlier fit, as a start in a new frame."""

from dataclasses import replace

from .._model.formula import Formula
from .._model.network import Network
from .outputs import Target, balance, fit_weights


def with_weights_of(network: Network, formula: Formula, target: Target) -> Network:
    """`network` has the formula's kernels already, and zero weights."""
    frame, loss = network.frame, target.rows.loss
    by_patch, by_mean, by_peak = (
        part[..., : network.n_kernels, :] @ loss.contrasts.T / loss.scale
        for part in formula.weights[:3]
    )
    if len(by_patch) != frame.layout.n_patches:
        return fit_weights(network, target)
    by_patch = by_patch.swapaxes(0, 1) / frame.sum_gain
    known = {
        "sum": by_patch.mean(axis=1),
        "mean": by_mean / frame.mean_gain,
        "max": by_peak,
    }
    known |= {n: s.T @ by_patch / len(s) for n, s in frame.position_shapes.items()}
    weights = {
        name: known[name].reshape(zeros.shape) if name in known else zeros
        for name, zeros in network.weights.items()
    }
    network = replace(network, weights=weights)
    # The first step of descent gives the slopes back: the loss is quadratic in them.
    left = target.values - target.rows.stack(network.predict)
    weights = weights | {"intercept": target.shares[None] @ left}
    return balance(replace(network, weights=weights))
