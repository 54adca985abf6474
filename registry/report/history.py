"""A registry's experiments over time, as a table."""

from collections.abc import Iterator, Sequence

from registry.ledger.status import STARTED
from registry.protocol.queries import Listed
from registry.report.blocks import Table, Value
from registry.report.standing import deciding, standing
from registry.report.status import labels
from registry.wording.needs import NEEDS
from registry.wording.phrases import listed


def history_table(results: Sequence[Listed]) -> Table:
    """List the experiments, each under the name that its status has."""
    rows: Iterator[dict[str, Value]] = (
        {
            "Experiment": each.experiment,
            "Registered": each.registered_at[:10],
            "Outcome": standing(each, each.blockers, signed_off=each.signed_off).name,
            "Effect": _effect(each),
            "Models": listed(
                [*dict.fromkeys(name for arm in each.counts for name in (arm.baseline, arm.model) if name)]
            ),
            "Labels": labels(each),
            "Looks": each.looks,
            "Trials": each.trials,
            "Needs": NEEDS[each.need] if each.need else "see `status`" * (each.state in STARTED),
        }
        for each in results
    )
    return Table.of(rows, "unabridged", len(results))


def _effect(result: Listed) -> str:
    """Give the one figure that the outcome rests on."""
    if result.selection:
        return f"best: {result.selection.best}" if result.selection.best else ""
    if claim := deciding(result):
        return f"{claim.guardrail}: {claim.figure}" if claim.guardrail else claim.figure
    return "" if result.groups[1:] else result.groups[0].format_score(result.groups[0].estimate)
