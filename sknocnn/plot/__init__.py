"""Displays of what a fit found. They need Matplotlib, the ``plot`` extra."""

from ._diagnostics import ConvergenceDisplay, HessianSpectrumDisplay
from ._kernels import KernelDisplay
from ._positions import ContributionDisplay, OutputWeightsDisplay
from ._response import ResponseDisplay
from ._slopes import SlopeDisplay

__all__ = [
    "ContributionDisplay",
    "ConvergenceDisplay",
    "HessianSpectrumDisplay",
    "KernelDisplay",
    "OutputWeightsDisplay",
    "ResponseDisplay",
    "SlopeDisplay",
]
