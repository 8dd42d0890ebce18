"""One-hidden-layer non-overlapping CNNs for scikit-learn."""

from . import datasets, metrics, theory
from ._estimator import NonOverlappingCNNRegressor
from .activations import Activation

__version__ = "0.1.0"
__all__ = ["Activation", "NonOverlappingCNNRegressor", "datasets", "metrics", "theory"]

# Pickles name these, and must outlive any move of the private modules.
NonOverlappingCNNRegressor.__module__ = Activation.__module__ = __name__
