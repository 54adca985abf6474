"""Follow dotted paths, such as `metrics.acc` or `choices.0.score`, into nested values."""

import decimal
import json
from collections.abc import Iterator, Mapping
from typing import Any

from registry.readers.schema import column_name

_ELEMENT_NAMES = ("name", "key", "metric", "id")


def find(value: Any, path: str) -> Any:
    """Return the value at a path, or None. Letter case does not count, and a key may hold dots.

    A list's element is named by its position from 0 or, if it is an object, by its own name.
    """
    if not path:
        return value
    value = decoded(value)
    head, _, rest = path.partition(".")
    if isinstance(value, list | tuple):
        if head.isdecimal():
            return find(value[int(head)], rest) if int(head) < len(value) else None
        value = {name: each for each in value if (name := _name_of(each))}
    if not isinstance(value, Mapping):
        return None
    if head in value:
        return find(value[head], rest)
    path = path.lower()
    for key, inner in value.items():
        for name in (str(key).lower(), column_name(str(key))):
            if path == name or path.startswith(f"{name}."):
                return find(inner, path[len(name) + 1 :])
    return None


def decoded(value: Any) -> Any:
    """A table's cell holds a nested value as JSON text."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return json.loads(value, parse_float=decimal.Decimal)
        except (ValueError, ArithmeticError, RecursionError):
            return value
    return value


def leaves(value: Any, path: str, depth: int = 4) -> Iterator[str]:
    """Yield the paths of the plain values within a value, for a message to offer."""
    value = decoded(value)
    if isinstance(value, list):
        value = {name: each for each in value if (name := _name_of(each))} or dict(enumerate(value[:1]))
    if isinstance(value, Mapping) and value and depth:
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}", depth - 1)
    else:
        yield path


def _name_of(element: Any) -> str | None:
    names = (element.get(key) for key in _ELEMENT_NAMES) if isinstance(element, Mapping) else ()
    return next((name for name in names if isinstance(name, str)), None)
