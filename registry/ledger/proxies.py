"""A model's proxy scores as the table that a plan pins by digest, and all that a registration has on file."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
import polars as pl
from pydantic import FiniteFloat, TypeAdapter, ValidationError

from optstop_engine.arrays import Floats
from optstop_engine.design import Design
from optstop_engine.on_file import OnFile
from optstop_engine.space import Arm
from plans import BadInput, CheckFailed, ResolvedPlan, canonical

ProxyTable = dict[str, list[FiniteFloat | None]]
"""A score for each item of the plan, in the plan's order. The key is a verdict's baseline, or else blank."""
_TABLE = TypeAdapter(ProxyTable)


def encode(table: ProxyTable) -> bytes:
    return canonical(table)


def digests(plan: ResolvedPlan) -> dict[str, str]:
    """Return the digest of each model's table. An amendment uses none, since its order has been seen."""
    found = {name: model.proxy_digest for name, model in plan.models.items()}
    return {name: each for name, each in found.items() if each and plan.amends is None}


def kept(its_digest: str, read: Callable[[str], bytes]) -> bytes:
    """Return a table that an earlier registration pinned. No other blob may reach a bundle by this way."""
    with suppress(CheckFailed, ValidationError):
        if (table := _TABLE.validate_json(data := read(its_digest), strict=True)) and all(table.values()):
            return data
    raise BadInput(
        f"The registry has no proxy scores with the digest {its_digest}. Name their file in the model's `proxy`."
    )


def read_proxies(
    plan: ResolvedPlan, read: Callable[[str], bytes], named: Mapping[str, str]
) -> dict[Arm, Floats]:
    """Return the scores in the tables that are `named` by model."""
    proxies: dict[Arm, Floats] = {}
    for model, its_digest in named.items():
        fault = BadInput(
            f"models.{model}.proxy_digest: it is not that of a score for each of the plan's {plan.item_count:,} "
            "items. Remove it, and name the scores' file in the model's `proxy`."
        )
        try:
            table = _TABLE.validate_json(read(its_digest), strict=True)
        except ValidationError as error:
            raise fault from error
        if not table or any(len(each) != plan.item_count for each in table.values()):
            raise fault
        proxies |= {Arm(model, baseline or None): np.array(each, float) for baseline, each in table.items()}
    return proxies


def on_file(design: Design, inherited: pl.DataFrame) -> OnFile:
    """Return what was fixed before the order was drawn, given the receipts that count from the start."""
    baselines = {each.arms[0] for each in design.comparisons if "baseline" in each.sampling.comparison.known}
    scored = inherited.filter(status="ok", attempt=1)
    arms, items, epochs, _ = np.unravel_index(scored["trial"].to_numpy(), design.shape)
    scores = {arm: np.full((1, *design.shape[1:3]), np.nan) for arm in baselines}
    for arm, grid in scores.items():
        its = arms == arm
        grid[0, items[its], epochs[its]] = scored["score"].to_numpy()[its]
    return OnFile(scores, design.proxies)
