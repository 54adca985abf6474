"""What the harness readers share."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from registry.readers.schema import ITEM_LABELS, column_name
from registry.readers.table import Thinning


class Wanted(NamedTuple):
    """What the user has asked for, so that a reader need not copy every field of every sample."""

    metric: str | None
    columns: Collection[str]
    """Named in --where or --column."""
    headers: Collection[str]
    """Named in --column, and so expected in a table's header."""
    thinning: Thinning | None

    def fields(self, prefix: str, fields: Mapping[str, Any] | None) -> dict[str, Any]:
        """A sample's own cluster and slice, and any other field asked for as `name` or `prefix.name`."""
        found = {}
        for key, value in (fields or {}).items():
            name = column_name(key)
            if name in ITEM_LABELS or name in self.columns:
                found[name] = value
            if f"{prefix}.{name}" in self.columns:
                found[f"{prefix}.{name}"] = value
        return found


def own_id(fields: Mapping[str, Any] | None) -> Any:
    """The id that a sample's author gave it, if any."""
    named = {column_name(key): value for key, value in (fields or {}).items()}
    return next((named[name] for name in ("item", "id") if named.get(name) not in (None, "")), None)
