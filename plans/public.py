"""This module holds the form of a plan and its items that is logged and handed to auditors. It holds private text
only as digests.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from plans.canonical import Blob, canonical, digest
from plans.content import DESCRIPTIVE
from plans.items import Items
from plans.plan import ResolvedPlan

ITEMS = "items"
_LONGEST_WORD = 12
_BLANKS: dict[str, dict[str, Any]] = {
    "models": {"endpoint": None},
    "judge": {"endpoint": None, "rubric": None},
    "prompt": {"system": None, "template": "{input}"},
    "scorer": {"pattern": None, "labels": []},
}
"""For each section, its private fields and what the public form holds in their place."""


class PublicForm(NamedTuple):
    plan: ResolvedPlan
    items: Items
    withheld: dict[str, Blob]
    """This holds what was left out, by digest."""

    @property
    def digest(self) -> str:
        """This is the plan's digest. It also fixes all that was left out."""
        return digest(canonical(self.plan))


def public_form(plan: ResolvedPlan, items: Items) -> PublicForm:
    fields, digests, withheld = plan.model_dump(mode="json", round_trip=True), {}, {}
    for path, section, name, blank in _private_fields(fields):
        if section[name] != blank and not _is_plain_setting(path, section[name]):
            blob, section[name] = Blob.of(canonical(section[name])), blank
            digests[path], withheld[blob.digest] = blob.digest, blob
    shown = {*DESCRIPTIVE, *(plan.precision.group_by if plan.precision else ())}
    if not shown.issuperset(items.columns):
        digests[ITEMS], withheld[items.root] = items.root, items.canonical
        items = Items({name: cells for name, cells in items.columns.items() if name in shown})
    public = ResolvedPlan.model_validate(fields | {"item_root": items.root, "withheld": digests})
    return PublicForm(public, items, withheld)


def whole_form(plan: ResolvedPlan, items: Items, read: Callable[[str], bytes]) -> tuple[ResolvedPlan, Items]:
    """Undo `public_form`, given a way to read what a digest stands for."""
    if not plan.withheld:
        return plan, items
    fields = plan.model_dump(mode="json", round_trip=True)
    for path, section, name, _ in _private_fields(fields):
        if path in plan.withheld:
            section[name] = json.loads(read(plan.withheld[path]))
    root = plan.withheld.get(ITEMS, plan.item_root)
    if ITEMS in plan.withheld:
        items = Items.parse(read(root))
    return ResolvedPlan.model_validate(fields | {"item_root": root, "withheld": {}}), items


def _private_fields(fields: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], str, Any]]:
    sections = [(kind, kind, fields[kind]) for kind in ("judge", "prompt", "scorer") if fields[kind]]
    for plural, kind in (("models", "models"), ("task_prompts", "prompt"), ("task_scorers", "scorer")):
        sections += [(f"{plural}.{key}", kind, section) for key, section in fields[plural].items()]
    for path, kind, section in sections:
        yield from ((f"{path}.{name}", section, name, blank) for name, blank in _BLANKS[kind].items())
        yield from (
            (f"{path}.settings.{name}", section["settings"], name, None)
            for name in section.get("settings", ())
        )


def _is_plain_setting(path: str, value: Any) -> bool:
    """A number or a word is shown. Any other setting may hold a prompt, a tool or a list of answers."""
    is_word = isinstance(value, str) and value.isalpha() and len(value) <= _LONGEST_WORD
    return ".settings." in path and (is_word or isinstance(value, int | float))
