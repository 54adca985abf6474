"""Lookseal's Python API. Names load on first use, so that a command imports only what it needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plans import BadInput as BadInput
    from plans import CheckFailed as CheckFailed
    from plans import LooksealError as LooksealError
    from plans import Refused as Refused
    from registry.analysis import analyze as analyze
    from registry.api import Registry as Registry
    from registry.collectors.function import collect as collect
    from registry.collectors.function import collect_async as collect_async
    from registry.collectors.inspect_live import inspect_tasks as inspect_tasks
    from registry.collectors.inspect_live import run_inspect as run_inspect
    from registry.collectors.inspect_plans import draft_inspect_plan as draft_inspect_plan
    from registry.collectors.inspect_stopping import EarlyStopper as EarlyStopper
    from registry.collectors.runner import run as run
    from registry.offline.bundles import new_key as new_key
    from registry.offline.bundles import sign_bundle as sign_bundle
    from registry.offline.bundles import sign_plan as sign_plan
    from registry.offline.bundles import verify as verify
    from registry.offline.loading import load_design as load_design
    from registry.offline.plan_check import check_plan as check_plan
    from registry.offline.priors import with_prior_scores as with_prior_scores
    from registry.offline.replay import replay as replay
    from registry.readers import draft_plan as draft_plan
    from registry.readers import read_results as read_results

_EXPORTS = {
    "plans": ("BadInput", "CheckFailed", "LooksealError", "Refused"),
    "registry.analysis": ("analyze",),
    "registry.api": ("Registry",),
    "registry.collectors.function": ("collect", "collect_async"),
    "registry.collectors.inspect_live": ("inspect_tasks", "run_inspect"),
    "registry.collectors.inspect_plans": ("draft_inspect_plan",),
    "registry.collectors.inspect_stopping": ("EarlyStopper",),
    "registry.collectors.runner": ("run",),
    "registry.offline.bundles": ("new_key", "sign_bundle", "sign_plan", "verify"),
    "registry.offline.plan_check": ("check_plan",),
    "registry.offline.loading": ("load_design",),
    "registry.offline.priors": ("with_prior_scores",),
    "registry.offline.replay": ("replay",),
    "registry.readers": ("draft_plan", "read_results"),
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'registry' has no attribute {name!r}")
    return getattr(import_module(_HOME[name]), name)


def __dir__() -> list[str]:
    return sorted(_HOME)
