"""This module holds a registry's experiments over time, as lines and as a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from registry.cli.console import table
from registry.cli.wording import labels

if TYPE_CHECKING:
    from registry.protocol.queries import Listed

_NAMED = 3
_OF_EXPERIMENT = (
    "experiment",
    "registered_at",
    "sealed_at",
    "state",
    "formal",
    "provenance",
    "outcome",
    "trials",
    "trials_reused",
)
_OF_FIGURE = ("model", "baseline", "task", "guardrail", "decision", "conclusion", "estimate", "low", "high")


def history_lines(results: Sequence["Listed"]) -> list[str]:
    rows = (
        [
            each.experiment,
            each.registered_at[:10],
            each.state,
            labels(each),
            _models(each),
            each.outcome or "",
            _effect(each),
            each.looks,
            f"{each.trials:,}",
        ]
        for each in results
    )
    return table(
        ["experiment", "registered", "state", "labels", "models", "outcome", "effect", "looks", "trials"],
        rows,
    )


def write_history(results: Sequence["Listed"], path: Path) -> None:
    import polars as pl

    from registry.readers import write_table

    rows = [
        each.model_dump(include=set(_OF_EXPERIMENT)) | figure for each in results for figure in _figures(each)
    ]
    write_table(
        pl.DataFrame({name: [row.get(name) for row in rows] for name in (*_OF_EXPERIMENT, *_OF_FIGURE)}), path
    )


def _figures(result: "Listed") -> Iterator[dict[str, Any]]:
    for comparison in result.comparisons:
        yield dict(comparison, model=comparison.candidate)
    if selection := result.selection:
        yield from (dict(each, decision=selection.decision) for each in selection.ranking)
    for group in result.groups:
        yield {name: getattr(group, name, group.key.get(name)) for name in _OF_FIGURE}


def _models(result: "Listed") -> str:
    names = list(
        dict.fromkeys(name for each in result.counts for name in (each.baseline, each.model) if name)
    )
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if names[_NAMED:] else "")


def _effect(result: "Listed") -> str:
    """Give the one main figure. An experiment with several has them in `status`, and in the table."""
    if result.selection and result.selection.best:
        return f"best: {result.selection.best}"
    main = [each for each in result.comparisons if not each.guardrail]
    if len(main) == 1 and (estimate := main[0].estimate) is not None:
        return main[0].format_estimate(estimate)
    if len(result.groups) == 1 and not main and (score := result.groups[0].estimate) is not None:
        return f"{score:.3g}"
    return ""
