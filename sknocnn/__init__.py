"""One-hidden-layer CNNs over the windows of a row, for scikit-learn."""

from . import datasets, inspection, metrics, theory
from ._estimators.classifier import NonOverlappingCNNClassifier
from ._estimators.regressor import NonOverlappingCNNRegressor
from .activations import Activation

__version__ = "0.3.0"
__all__ = [
    "Activation",
    "NonOverlappingCNNClassifier",
    "NonOverlappingCNNRegressor",
    "datasets",
    "inspection",
    "metrics",
    "theory",
]

# Pickles name these, and must outlive any move of the private modules.
NonOverlappingCNNClassifier.__module__ = __name__
NonOverlappingCNNRegressor.__module__ = Activation.__module__ = __name__
