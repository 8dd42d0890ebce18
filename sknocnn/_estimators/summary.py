"""Keep the summary of the training rows, and offer the importances in it."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from .._data.threads import serial_blas
from .._device import beside
from .._fit.conclusion import Fit
from .._inference.importances import Summary, summarise_rows
from .._typing import Array
from . import storage


def dump_summary(fit: Fit) -> dict[str, Any]:
    """For `_state`. A fit that had no sample leaves the work until it is asked for."""
    if fit.sample is None:
        return {}
    return storage.dump_summary(summarise_rows(fit.model, fit.sample))


def load_summary(state: dict[str, Any]) -> Summary:
    if "summary" not in state:
        with serial_blas():
            return summarise_rows(storage.load_model(state), None)
    return storage.load_summary(state)


class ImportancesMixin:
    _state: dict[str, Any]
    coef_: Array

    @property
    def feature_importances_(self) -> Array:
        """One non-negative entry for each feature, summing to 1.

        It is in proportion to the mean squared change in the raw prediction when the
        feature takes its value from another training row.
        """
        check_is_fitted(self)
        if "model" not in self._state:
            raise AttributeError("Importances are known only once the fit has ended.")
        return beside(load_summary(self._state).importances.copy(), self.coef_)
