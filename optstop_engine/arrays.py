"""Array types, and helpers for states: named tuples of arrays that share a leading batch axis."""

from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

Batched = TypeVar("Batched", bound=NamedTuple)


def take(state: Batched, runs: Ints | Flags) -> Batched:
    """Return the state of some runs."""
    return state._make(field[runs] for field in state)


def put(state: Batched, runs: Ints | Flags, part: Batched) -> Batched:
    """Return a copy of the state, with that of some runs replaced."""
    fields = [field.copy() for field in state]
    for field, values in zip(fields, part, strict=True):
        field[runs] = values
    return state._make(fields)


def of_runs(value: float | Floats, runs: Ints | Flags) -> float | Floats:
    """Return some runs' part of a value that all runs may share."""
    return value[runs] if isinstance(value, np.ndarray) and value.ndim else value
