"""The web view's page of answers side by side."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode

from registry.api import Registry
from registry.report.changes import NO_REPLIES, Changes
from registry.server.access import Caller
from registry.server.listing import PAGE_SIZE, page_number

_FILTERS = ("pair", "change", "task", "q")


class _AsCaller(Registry):
    """The registry as one token may see it, so that a page reads through the same checks as the API."""

    def __init__(self, caller: Caller) -> None:
        self._caller, self.location = caller, "server://"

    def _call(self, operation: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        _, *arguments = inspect.signature(operation).bind(None, *args, **kwargs).arguments.items()
        return self._caller.call(operation.__name__, **dict(arguments))


def side_by_side(caller: Caller, experiment: str, query: Mapping[str, str]) -> dict[str, Any]:
    """Return the values of the page's template."""
    caller.require("counted_answers")
    changes = Changes(_AsCaller(caller), caller.call("status", experiment=experiment))
    pairs = {
        f"{candidate} against {baseline}": (candidate, baseline) for candidate, baseline in changes.pairs
    }
    page, chosen = page_number(query), {name: query.get(name, "") for name in _FILTERS}
    values = {"experiment": experiment, "chosen": chosen, "pairs": list(pairs), "tasks": changes.tasks}
    if not pairs:
        return values
    pair = pairs.get(chosen["pair"], changes.pairs[0])
    found = changes.find(
        pair, "better" if chosen["change"] == "better" else "worse", chosen["task"], chosen["q"]
    )
    start = (page - 1) * PAGE_SIZE
    return values | {
        "pair": pair,
        "note": "" if changes.has_replies else NO_REPLIES,
        "found": len(found),
        "start": start,
        "table": changes.table(pair, found[start : start + PAGE_SIZE]),
        "page": page,
        "link": lambda to: "?" + urlencode(chosen | {"experiment": experiment, "page": to}),
    }
