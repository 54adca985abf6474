"""Read a resolved plan as any release stored it."""

import json
from typing import Any

from plans.errors import BadInput
from plans.methods import VERSIONS
from plans.plan import RESOLVED_FORMATS, ResolvedPlan


def needs_upgrade(what: str) -> BadInput:
    return BadInput(
        f"This was stored by a later release of Lookseal: it uses {what}. Upgrade Lookseal to read it.",
        code="upgrade",
    )


def read_resolved(data: bytes) -> ResolvedPlan:
    """Return the plan in today's terms. Its digest remains that of `data`."""
    fields = json.loads(data)
    if fields["schema"] not in RESOLVED_FORMATS:
        raise needs_upgrade(f"the format {str(fields['schema'])[:80]!r}")
    if fields["schema"] == RESOLVED_FORMATS[0]:
        _from_v1(fields)
    for name, version in fields["methods"].items():
        if version not in VERSIONS.get(name, ()):
            raise needs_upgrade(f"version {str(version)[:20]} of the method {name[:80]!r}")
    return ResolvedPlan.model_validate(fields)


def _from_v1(fields: dict[str, Any]) -> None:
    """Format 1 named its methods inside their sections, and had only the first version of each."""
    fields["methods"] = {}
    fields["failures"]["cut_off"] = "scored"
    if family := fields["family"]:
        fields["methods"]["comparison"] = family.pop("method_version")
    if precision := fields["precision"]:
        fields["methods"]["precision"] = int(precision.pop("algorithm").removeprefix("lookseal.precision/v"))
