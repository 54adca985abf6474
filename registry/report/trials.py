"""This part of a report says what became of the trials: those without a score, replies, costs and reuse."""

from collections.abc import Iterator
from datetime import datetime

from plans import ResolvedPlan
from registry.ledger.replies import Replies
from registry.ledger.status import ExperimentStatus
from registry.report.figures import count, listed, percent, significant
from registry.report.page import Block, Table, Text, Tile

_MODELS_ON_FIRST_SCREEN = 4


def spending_tiles(status: ExperimentStatus) -> Iterator[Tile]:
    planned, used = status.planned_trials, status.trials
    note = f"of the {planned:,} that the plan could use"
    note += f"; {status.trials_reused:,} of them were reused" if status.trials_reused else ""
    if status.state != "SEALED":
        yield Tile("Trials used so far", f"{used:,}", note)
        return
    note = f"{used:,} trials were used, {note}."
    handed_in = status.receipts - sum(each.trials for model in status.models for each in model.reused)
    if handed_in > used - status.trials_reused:
        note += f" {handed_in:,} results were handed in all the same."
    elif price := _mean_price(status):
        note += f" The rest would have cost about {significant((planned - used) * price)}."
    if status.usage.cost:
        note += f" The cost was {significant(status.usage.cost)}."
    yield Tile("Saved", f"{100 * (planned - used) // planned}%", note)


def _mean_price(status: ExperimentStatus) -> float:
    prices = [each.per_trial["cost"] for each in status.replies if "cost" in each.per_trial]
    return sum(prices) / len(prices) if prices else 0


def alerts(status: ExperimentStatus, plan: ResolvedPlan) -> Iterator[str]:
    """Say what a reader of the decision must know about the trials behind it."""
    shares = {
        _arm(each.model, each.baseline): unscored / each.trials
        for each in status.counts
        if (unscored := each.failed + each.abstained + each.censored)
    }
    if shares:
        worst = sorted(shares, key=shares.__getitem__, reverse=True)
        parts = [f"{percent(shares[name], 1)} for {name}" for name in worst]
        yield f"Trials without a score: {listed(parts, _MODELS_ON_FIRST_SCREEN)}."
    notable = sorted(
        (each for each in status.replies if each.counts), key=lambda each: -sum(each.counts.values())
    )
    if notable:
        parts = [each.sentence for each in notable]
        rest = len(parts) - _MODELS_ON_FIRST_SCREEN
        more = [f"A table below has {count(rest, 'more model')}."] if rest > 0 else []
        yield " ".join(parts[:_MODELS_ON_FIRST_SCREEN] + more)
    if declared := list(_declared(plan)):
        yield f"The plan said in advance that {', and that '.join(declared)}."


def _declared(plan: ResolvedPlan) -> Iterator[str]:
    if plan.methods.missing_data == 1:  # such a plan had no say
        return
    if plan.failures.counts_as == "worst":
        yield "a failed trial is the model's own wrong answer"
    if plan.failures.cut_off == "scored":
        yield "a cut-off reply is scored as it stands"
    if plan.failures.abstained == "tie":
        yield "an abstention is a tie"


def missing_blocks(status: ExperimentStatus, plan: ResolvedPlan) -> Iterator[Block]:
    if not status.looks:
        return
    yield Table(
        ["Model", "Against", "Trials", "Failed", "Abstained", "Censored"],
        (
            [
                each.model,
                each.baseline or "",
                *(f"{n:,}" for n in (each.trials, each.failed, each.abstained, each.censored)),
            ]
            for each in status.counts
        ),
    )
    kinds = list(dict.fromkeys(kind for each in status.replies for kind in each.counts))
    if kinds:
        yield Table(
            ["Replies of", *(kind.capitalize() for kind in kinds)],
            (
                [_arm(each.model, each.baseline), *(f"{each.counts.get(kind, 0):,}" for kind in kinds)]
                for each in status.replies
            ),
        )
    caps = plan.failures
    if caps.censored == "drop":
        yield Text(
            "Censored units are dropped and replaced, which is fair only if losses do not depend on the outcome."
        )
    past = f"Past {100 * caps.max_failed:g}% failed or censored, or {100 * caps.max_abstained:g}% abstained,"
    if plan.methods.missing_data > 1:
        unless = (
            "Apart from what the plan said in advance, a"
            if any(_declared(plan)) or caps.censored == "drop"
            else "A"
        )
        yield Text(
            f"{unless} claim must hold however a trial without a score would have come out. "
            f"{past} nothing is concluded."
        )
    elif plan.family:
        against = "Failed and censored trials never help a candidate. " * (caps.censored != "drop")
        yield Text(f"{against}{past} a look withholds efficacy.")


def usage_blocks(status: ExperimentStatus) -> Iterator[Block]:
    if not any(each.per_trial for each in status.replies):
        return
    yield Table(
        ["Model", "Cost of a trial", "Total cost", "Seconds for a trial", "Tokens in", "Tokens out"],
        (_usage_row(each) for each in status.replies),
    )
    yield Text("These are means over the receipts that state them. Costs are in the receipts' own currency.")


def _usage_row(replies: Replies) -> list[str]:
    cost, seconds, tokens_in, tokens_out = (
        significant(replies.per_trial.get(name))
        for name in ("cost", "seconds", "input_tokens", "output_tokens")
    )
    total = significant(replies.usage.cost) if cost else ""
    return [_arm(replies.model, replies.baseline), cost, total, seconds, tokens_in, tokens_out]


def collection_tile(status: ExperimentStatus, registered_at: str) -> Tile:
    if not status.receipts:
        return Tile("Collection", "No results yet")
    if status.models:
        parts = [
            f"{each.model} is {each.provenance}"
            + (
                f", reused from {_age(min(dates), registered_at)}"
                if dates
                else ", from a pinned file" * bool(each.reused)
            )
            for each in sorted(status.models, key=lambda each: not each.reused)
            for dates in [[source.sealed_at for source in each.reused if source.sealed_at]]
        ]
        live = all(each.provenance == "live" for each in status.models)
        note = "; ".join(parts[:_MODELS_ON_FIRST_SCREEN]) + "."
        return Tile("Collection", "Partly reused", note, "good" if live else "warn")
    if status.provenance == "live":
        return Tile("Collection", "Live", "Every attempt was logged before it was sent.", "good")
    return Tile("Collection", "Imported", "Nothing proves that the plan came before the data.", "warn")


def reuse_blocks(status: ExperimentStatus, registered_at: str) -> Iterator[Block]:
    if not status.models:
        return
    yield Table(
        ["Model", "Source", "Trials", "Collected", "Sealed", "Age at registration"],
        (
            [
                each.model,
                each.source + " (which it won)" * each.won,
                f"{each.trials:,}",
                "live" if each.live else "imported",
                (each.sealed_at or "")[:10],
                count(_days(each.sealed_at, registered_at), "day") if each.sealed_at else "",
            ]
            for model in status.models
            for each in model.reused
        ),
    )
    yield Text(
        "Reuse assumes that a release answers today as it did then. A source that is a digest is a pinned file."
    )


def _days(earlier: str, later: str) -> int:
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).days


def _age(sealed_at: str, registered_at: str) -> str:
    days = _days(sealed_at, registered_at)
    return f"up to {count(days, 'day')} earlier" if days else "the same day"


def _arm(model: str, baseline: str | None) -> str:
    return model if baseline is None else f"{model} against {baseline}"
