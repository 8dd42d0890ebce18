"""Names for the variables and the patches, from the labels of the columns.

A variable is named by the words that its columns share, and so is a patch: "temp_lag3"
and ("temp", 3) both hold the variable "temp" in the patch "3".
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .._data.layout import Layout
from .._typing import Array

# A word, and the separators after it. A number that ends the label is a word.
_WORD = re.compile(
    r"(-?\d+(?:\.\d+)?$|[^\W_]+?(?=\d+$)|[^\W_]+)((?:(?!(?<=_)-)[\W_])*)"
)
_AXIS_WORDS = {"lag", "lead", "step", "t", "h", "hour", "day", "week", "month", "year"}
_MOST_LISTED = 12

Words = list[tuple[str, str]]


class Variable(NamedTuple):
    name: str
    columns: Array  # Among the layout's cells.
    entry: int | None = None  # If only this entry of each window in a bag is meant.


@dataclass(frozen=True)
class Names:
    layout: Layout
    labels: Sequence[Any] | None  # One for each column of the layout's cells.
    levels: Sequence[Any] = ()  # The names of the levels of the labels.

    @cached_property
    def entries(self) -> list[str] | None:
        """One for each entry of a patch; None if the labels say nothing of them."""
        stems = self._stems
        if self.labels is None or not all(stems):
            return None
        return [
            f"{stem} +{stems[:i].count(stem)}" if stems.count(stem) > 1 else stem
            for i, stem in enumerate(stems)
        ]

    @cached_property
    def controls(self) -> list[str]:
        columns = self.layout.linear_columns["controls"]
        if self.labels is None:
            return [f"control {i}" for i in range(len(columns))]
        return [_joined(self._words[column]) for column in columns]

    @cached_property
    def patches(self) -> list[str] | None:
        """One for each position; for a patch of several steps, that of its first."""
        layout = self.layout
        if self.labels is None or layout.n_patches == 1:
            return None
        own = layout.entries[:, : layout.patch_size - layout.n_covariates]
        fixed = {word for word, _ in self._shared(own[:, 0])}
        names = [
            _joined([word for word in self._words[column] if word[0] not in fixed])
            for column in own[:, 0]
        ]
        # Columns that have nothing to do with each other do not name their patch.
        is_tidy = all(names) and len(set(names)) == len(names)
        return (
            names
            if is_tidy and (fixed or own.shape[1] == 1 or self._is_numeric)
            else None
        )

    @cached_property
    def axis(self) -> str:
        """What the patches run along."""
        if self.patches is not None:
            first, second = (self._words[c] for c in self.layout.entries[:2, 0])
            for level, a, b in zip(self.levels, first, second, strict=False):
                if a != b and level is not None:
                    return str(level)
        return self._axis_word or "patch"

    @cached_property
    def variables(self) -> list[Variable]:
        """Those that the kernels read, each once."""
        found: dict[str, list[int]] = {}
        for entry, stem in enumerate(self._stems):
            found.setdefault(stem or f"entry {entry}", []).append(entry)
        return [Variable(name, self._columns(found[name])) for name in found]

    @cached_property
    def channels(self) -> dict[str, Array]:
        """The columns of each quantity, without covariates or controls.

        A table has several only if its labels tell them apart.
        """
        layout = self.layout
        own = layout.linear_columns["columns"][
            : np.prod(layout.image) or layout.image[2]
        ]
        if not layout.is_table or layout.image[2] > 1:
            by_channel = own.reshape(-1, layout.image[2]).T
            if layout.is_ragged and self.labels is not None:
                return {str(self.labels[c[0]]): c for c in by_channel}
            return {f"channel {i}": c for i, c in enumerate(by_channel)}
        named = {v.name: v.columns for v in self.variables if v.columns[0] in own}
        sizes = {len(columns) * len(named) for columns in named.values()}
        is_split = (
            self.entries is not None and layout.n_patches > 1 and sizes == {len(own)}
        )
        return named if is_split else {"": own}

    def is_unnamed(self, key: Any) -> bool:
        """Whether a variable is a mere place within the patches of a table."""
        return self.layout.is_table and self.variable(key).name.startswith("entry ")

    def variable(self, key: Any) -> Variable:
        """By its position in the patch, its name, or the label of a column."""
        if isinstance(key, Integral) and not isinstance(key, bool):
            return self._at(int(key))
        for variable in self.variables:
            if variable.name == key:
                return variable
        if key in self.controls:
            return self._at(self.layout.patch_size + self.controls.index(key))
        labels = list(enumerate(self.labels or ()))
        columns = [column for column, label in labels if label == key]
        if not columns and isinstance(key, str) and key:
            columns = [column for column, label in labels if _holds(label, key)]
        if columns:
            return Variable(_joined(_split(key)), np.array(columns))
        known = [variable.name for variable in self.variables] + self.controls
        raise ValueError(
            f"There is no variable {key!r}. Give a position within the patch, or a "
            f"name such as {known[:_MOST_LISTED]}."
        )

    def _at(self, position: int) -> Variable:
        layout, size = self.layout, self.layout.patch_size
        if not 0 <= position < size + layout.n_controls:
            raise ValueError(
                f"variable={position} is out of range: a patch has {size} entries, and "
                f"{layout.n_controls} controls follow them."
            )
        if position >= size:
            column = layout.linear_columns["controls"][position - size]
            columns = np.flatnonzero(layout.kinds == layout.kinds[column])
            return Variable(self.controls[position - size], columns)
        stem = self._stems[position]
        is_alone = self._stems.count(stem) == 1 and stem
        name = (
            self.entries[position] if self.entries else is_alone or f"entry {position}"
        )
        entry = position if layout.is_ragged and not is_alone else None
        return Variable(name, self._columns([position]), entry)

    def _columns(self, entries: list[int]) -> Array:
        layout = self.layout
        columns = np.setdiff1d(layout.entries[:, entries], [-1])
        if entries[0] >= layout.patch_size - layout.n_covariates:
            # In an array, a covariate fills its channel.
            return np.flatnonzero(np.isin(layout.kinds, layout.kinds[columns]))
        return columns

    @cached_property
    def _stems(self) -> list[str]:
        """For each entry of a patch, the name of its variable, or ""."""
        layout = self.layout
        n_own, n_channels = layout.patch_size - layout.n_covariates, layout.image[2]
        if self.labels is None:
            own = [f"channel {entry % n_channels}" for entry in range(n_own)]
            covariates = [f"covariate {i}" for i in range(layout.n_covariates)]
            return ([""] * n_own if layout.is_table else own) + covariates
        stems = []
        for entry, columns in enumerate(layout.entries.T):
            words = self._shared(columns)
            if entry < n_own:
                words = [w for w in words if w[0] != self._axis_word] or words
            stems.append(_joined(words))
        return stems

    @cached_property
    def _axis_word(self) -> str | None:
        layout = self.layout
        if self.labels is None or layout.n_patches == 1:
            return None
        own = layout.entries[:, : layout.patch_size - layout.n_covariates]
        shared = _texts(self._shared(own.ravel()))
        return next((word for word in shared if word.lower() in _AXIS_WORDS), None)

    @property
    def _is_numeric(self) -> bool:
        return all(re.fullmatch(r"[\d.]+", _joined(words)) for words in self._words[:2])

    @cached_property
    def _words(self) -> list[Words]:
        return [_split(label) for label in self.labels or ()]

    def _shared(self, columns: Array) -> Words:
        each = [self._words[column] for column in np.unique(columns[columns >= 0])]
        common = set.intersection(*(set(_texts(words)) for words in each or [[]]))
        return [word for words in each[:1] for word in words if word[0] in common]


def _split(label: Any) -> Words:
    if isinstance(label, tuple):
        return [(str(level), " ") for level in label if level != ""]
    return _WORD.findall(str(label)) or [(str(label), "")]


def _texts(words: Words) -> list[str]:
    return [text for text, _ in words]


def _joined(words: Words) -> str:
    """Without a last separator, unless it is a bracket or a unit."""
    return "".join(text + after for text, after in words).rstrip("_-.,:@/([ ")


def _holds(label: Any, name: str) -> bool:
    """Whether the label is `name`, with nothing else but a position."""
    if isinstance(label, tuple):
        return name in map(str, label)
    before, found, after = str(label).partition(name)
    if not found or (name[-1].isdigit() and after[:1].isdigit()):
        return False
    rest = re.findall(r"[^\W\d_]+", f"{before} {after}".lower())
    is_glued = before[-1:].isalpha() or after[:1].isalpha()
    return set(rest) <= _AXIS_WORDS and not is_glued
