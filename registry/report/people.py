"""The section of a report on the people who rated, and on their judge."""

from collections.abc import Iterator

from optstop_engine.measure import Agreement
from registry.ledger.details import ExperimentDetails
from registry.ledger.people import PeopleFigures
from registry.report.blocks import Block, Section, Table, Text, Value
from registry.wording.figures import both, decimal, pair_names, percent
from registry.wording.phrases import count, listed


def sections(details: ExperimentDetails) -> list[Section]:
    return [Section("People and the judge", list(_blocks(details, details.people)))] if details.people else []


def _blocks(details: ExperimentDetails, people: PeopleFigures) -> Iterator[Block]:
    status = details.standing
    raters = listed([f"{name} ({number:,})" for name, number in sorted(people.ratings.items())])
    yield Text(
        f"People's ratings decide this experiment.{f' Its raters, with their ratings: {raters}.' * bool(raters)}"
    )
    if status.state == "SEALED" and (saved := status.planned_trials - status.trials) > 0:
        taken = count(status.trials, "label")
        yield Text(
            f"It took {taken}, and saved {saved:,} of the {status.planned_trials:,} that it could use."
        )
    pairs = [
        (each, judged)
        for each, judged in zip(status.comparisons, people.judged, strict=not status.selection)
        if judged is not None and not (each.guardrail or each.reducer != "mean")
    ]
    if pairs and status.looks:
        yield Table.of(
            {
                "Candidate": name,
                "By people": each.format_estimate(each.effect),
                "By the judge, on all items": each.format_estimate(judged),
                "Items rated": each.units,
                "Items as precise without the judge": each.plain_units,
            }
            for name, (each, judged) in zip(pair_names([each for each, _ in pairs]), pairs, strict=True)
        )
        yield Text(
            "The judge's figure decides nothing. However biased it is, it changes only how many labels are needed."
        )
    sources = {"The judge and people": people.with_judge, "Two raters": people.among_raters}
    if any(sources.values()):
        yield Table.of({"Between": name, **agreement_cells(each)} for name, each in sources.items() if each)


def agreement_cells(found: Agreement) -> dict[str, Value]:
    return {
        "Answers": found.pairs,
        "Agreement": percent(found.agreement.estimate)
        + (f" within {found.tolerance:g}" if found.tolerance else ""),
        "Kappa": both(found.kappa, "plain"),
        "Weighted kappa": decimal(found.weighted_kappa),
        "Pearson": decimal(found.pearson),
        "Spearman": decimal(found.spearman),
        "Mean difference": decimal(found.mean_difference, True),
    }
