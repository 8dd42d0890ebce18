"""Whether the rows of several Dask collections are sure to come in one order.

A merge, `set_index` or shuffle orders its rows anew each time it runs. It shows in a
graph until the result is persisted, and after that any frame may have come from one.
"""

import re
from typing import Any

import dask
from dask.core import get_dependencies

from .convert import is_dask

# The tasks of a frame's shuffles. Those that permute or rechunk an array keep order.
_SHUFFLE = re.compile("(disk|task|simple|p2p)shuffle|shuffle-transfer|hash-?join")
# A task is named after all that were fused into it, and no fusion crosses a shuffle.
_READS = ("read", "frompandas")
PERSIST = (
    "Persist the one frame that holds all the columns, with frame = frame.persist(), "
    "before you select from it."
)


def chunks_of(data: Any) -> list[Any]:
    """From the unoptimised graph, in which the columns of a frame share their tasks."""
    chunks = data.to_delayed(optimize_graph=False)
    return chunks if isinstance(chunks, list) else list(chunks.ravel())


def shuffles(chunks: list[Any]) -> set[Any]:
    """The tasks of shuffles yet to run. A persisted one keeps only its name."""
    graph = dict(chunks[0].dask) if chunks else {}
    named = {key for key in graph if _SHUFFLE.search(str(key))}
    return {key for key in named if get_dependencies(graph, key) - named}


def require_same_shuffles(columns: list[list[Any]]) -> None:
    first, *others = map(shuffles, columns)
    if any(other != first for other in others):
        raise _unpaired(
            "some come from a merge, set_index or shuffle that the others do not share"
        )


def require_persisted_together(inputs: list[Any]) -> None:
    """What is in memory may have been computed from a persisted frame, but not from
    one that holds only another input."""
    origins = [_persisted(data) if is_dask(data) else set() for data in inputs]
    known = [each for each in origins if each]
    if not known or set.intersection(*origins):
        return
    pairs = zip(inputs, origins, strict=True)
    is_alone = any(own and _name(data) in own for data, own in pairs)
    if is_alone or not set.intersection(*known):
        raise _unpaired(
            "they were persisted apart, perhaps after a merge, set_index or shuffle"
        )


def _persisted(data: Any) -> set[str]:
    """The persisted frames behind it, or their values, whose order is unexplained."""
    if hasattr(data, "expr"):
        parts = (e for e in data.expr.walk() if type(e).__name__ == "FromGraph")
        return {
            part._name
            for part in parts
            if not (part.keys[0][0].startswith(_READS) or _has_sure_index(part))
        }
    graph = data.dask
    return {
        name
        for name, layer in graph.layers.items()
        if "values" in name and not name.startswith(_READS)
        if not graph.dependencies[name] and all(key[0] == name for key in layer)
    }


def _has_sure_index(part: Any) -> bool:
    """Sorted labels that never repeat leave a shuffle no choice."""
    if not part.known_divisions:
        return False
    from dask.dataframe import get_collection_type  # It needs pandas.

    chunks = chunks_of(get_collection_type(part._meta)(part))
    return all(dask.compute(*(chunk.index.is_unique for chunk in chunks)))


def _name(data: Any) -> str:
    return data.expr._name if hasattr(data, "expr") else data.name


def _unpaired(cause: str) -> ValueError:
    return ValueError(
        f"The rows of X, y, sample_weight and groups cannot be paired: {cause}, whose "
        f"order may change each time it is computed. {PERSIST}"
    )
