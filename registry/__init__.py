"""Lookseal's Python API. Names load on first use, so that a command imports only what it needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plans import BadInput as BadInput
    from plans import CheckFailed as CheckFailed
    from plans import LooksealError as LooksealError
    from plans import Refused as Refused
    from registry.api import Registry as Registry
    from registry.offline.bundles import new_key as new_key
    from registry.offline.bundles import sign_bundle as sign_bundle
    from registry.offline.bundles import sign_plan as sign_plan
    from registry.offline.bundles import verify as verify
    from registry.offline.checking import check_plan as check_plan
    from registry.offline.loading import load_design as load_design
    from registry.offline.priors import with_prior_scores as with_prior_scores
    from registry.offline.replaying import replay as replay
    from registry.readers import draft_plan as draft_plan
    from registry.readers import read_results as read_results

_EXPORTS = {
    "plans": ("BadInput", "CheckFailed", "LooksealError", "Refused"),
    "registry.api": ("Registry",),
    "registry.offline.bundles": ("new_key", "sign_bundle", "sign_plan", "verify"),
    "registry.offline.checking": ("check_plan",),
    "registry.offline.loading": ("load_design",),
    "registry.offline.priors": ("with_prior_scores",),
    "registry.offline.replaying": ("replay",),
    "registry.readers": ("draft_plan", "read_results"),
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'registry' has no attribute {name!r}")
    return getattr(import_module(_HOME[name]), name)


def __dir__() -> list[str]:
    return sorted(_HOME)
