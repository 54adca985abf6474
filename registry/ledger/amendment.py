"""This module says when the successor of an experiment may be formal."""

import polars as pl

from optstop_engine.design import Design
from registry.ledger.reuse import Source, rescored


def consent_needed(successor: Design, predecessor: Source) -> str | None:
    """Say why a formal successor needs an approver's consent. Whoever has seen scores could choose by them."""
    seal = predecessor.ledger.seal
    assert seal is not None
    if not seal.result.formal:
        return f"{predecessor.name} was exploratory"
    if seal.result.looks:
        return f"{predecessor.name} has had a look"
    scored = predecessor.everything().filter(
        (pl.col("status") == "ok") & (pl.col("reused_from") == predecessor.name)
    )
    if len(scored) and rescored(successor.plan, predecessor):
        return f"it discards the {len(scored):,} scores that {predecessor.name} holds"
    kept = set(successor.items.keys)
    dropped = [item for task, item in scored["task", "item"].iter_rows() if (task or "", item) not in kept]
    return f"it drops items that already have a score, such as {dropped[0]!r}" if dropped else None
