"""The report of a series gives its baseline, what it guarantees, and every run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from optstop_engine.compare import ComparisonResult
from registry.ledger.series import SeriesRun, SeriesStatus
from registry.report import charts, comparisons
from registry.report.figures import count, level, listed
from registry.report.outcome import finding, main_claims
from registry.report.page import Chart, Link, Page, Section, Table, Tag, Text, Tile

_OUTCOMES = {
    "pass": Tag("Passed", "good"),
    "regressed": Tag("Regressed", "bad"),
    "undecided": Tag("Undecided"),
    "unapproved": Tag("Not approved", "warn"),
}
_RUNS_WATCHED = 5
"""The first screen tells of incidents in this many of the latest runs. The table marks them all."""
_LATEST = {
    "pass": "passed",
    "regressed": "regressed",
    "undecided": "was undecided",
    "unapproved": "showed its claim, but is not approved",
}


def series_page(series: SeriesStatus) -> Page:
    latest = series.runs[-1] if series.runs else None
    runs = _runs(series.runs)
    return Page(
        kind="Series report",
        title=series.series,
        dateline=f"Registered {series.registered[:10]}",
        headline=_headline(series, latest),
        tone=_outcome(latest).tone if latest else "plain",
        lead=f"{finding(latest.result, latest.incidents).text} {series.guarantee}"
        if latest
        else series.guarantee,
        alarms=[
            f"A failure is logged against {run.candidate} ({each.kind}): {each.reason}"
            for run in series.runs[-_RUNS_WATCHED:]
            for each in run.incidents
        ],
        alerts=["The series is closed, and takes no more runs."] * series.closed,
        assurances=list(_terms(series)),
        figures=list(_figures(series)),
        chart=_chart(series.runs),
        key_figures=runs,
        sections=[
            Section(
                "Runs",
                [
                    runs,
                    Text("Every try is listed, newest first. Each run has a report and a bundle of its own."),
                ]
                if latest
                else [],
            )
        ],
    )


def _headline(series: SeriesStatus, latest: SeriesRun | None) -> str:
    if latest is None:
        return "No candidate has been tried yet."
    ended = {"SEALED": _LATEST[latest.outcome], "ABANDONED": "was abandoned"}.get(
        latest.result.state, "is still running"
    )
    if latest.incidents:
        ended = "has a failure logged against it"
    elif latest.rejected_by:
        ended = f"was rejected by {listed(latest.rejected_by)}"
    baseline = f" The baseline is {series.baseline}." if series.baseline else ""
    return f"The latest candidate, {latest.candidate}, {ended}.{baseline}"


def _outcome(run: SeriesRun) -> Tag:
    if run.incidents or run.rejected_by:
        return Tag("Incident" if run.incidents else "Rejected", "bad")
    if run.result.state == "SEALED":
        worse = run.outcome == "undecided" and _main_claim(run).harm
        return Tag("Undecided, but worse", "warn") if worse else _OUTCOMES[run.outcome]
    return Tag("Abandoned" if run.result.state == "ABANDONED" else "Open")


def _terms(series: SeriesStatus) -> Iterator[Tile]:
    if series.baseline:
        promotions = count(sum(run.promoted for run in series.runs), "promotion")
        yield Tile("Baseline", series.baseline, f"It follows the alias {series.alias}; {promotions} so far.")
    if series.error == "per_run":
        yield Tile("Chance of a false pass", level(series.alpha), "This holds for each run alone.")
    else:
        note = f"This holds on average over the whole series. The next run has an alpha of {series.next_alpha:.3g}."
        yield Tile("Share of false passes", f"At most {level(series.alpha)}", note)


def _figures(series: SeriesStatus) -> Iterator[Tile]:
    outcomes = Counter(_outcome(run).text.lower() for run in series.runs)
    yield Tile(
        "Runs", f"{len(series.runs):,}", "; ".join(f"{number:,} {name}" for name, number in outcomes.items())
    )
    used, reused = (
        sum(getattr(run.result, name) for run in series.runs) for name in ("trials", "trials_reused")
    )
    if used:
        yield Tile("Trials used", f"{used:,}", f"{reused:,} of them were reused, and not paid for again.")


def _main_claim(run: SeriesRun) -> ComparisonResult:
    """Of several main claims, the weakest decides the run."""
    return main_claims(run.result.comparisons)[-1]


def _runs(runs: Sequence[SeriesRun]) -> Table:
    return Table(
        [
            "Candidate",
            "Run",
            "Date",
            "Baseline",
            "Outcome",
            "Estimate",
            "Interval",
            "Failed guardrails",
            "New trials",
        ],
        (
            [
                Link(run.candidate + " (promoted)" * run.promoted, run.experiment),
                str(run.number),
                run.registered[:10],
                run.baseline or "",
                _outcome(run),
                comparisons.figure(claim := _main_claim(run), claim.estimate),
                comparisons.interval(claim),
                ", ".join(
                    each.guardrail
                    for each in run.result.comparisons
                    if each.guardrail and each.conclusion == "opposite"
                ),
                f"{run.result.trials - run.result.trials_reused:,}",
            ]
            for run in reversed(runs)
        ),
    )


def _chart(runs: Sequence[SeriesRun]) -> Chart | None:
    if not runs:
        return None
    claim = _main_claim(runs[-1])
    factor = 100 if claim.notation == "percent" else 1
    points = [
        charts.Run(run.number, factor * each.estimate, factor * each.low, factor * each.high, _outcome(run))
        for run in runs
        if (each := _main_claim(run)).estimate is not None and each.low is not None and each.high is not None
    ]
    if not points:
        return None
    changes = [later.number for earlier, later in pairwise(runs) if earlier.baseline != later.baseline]
    paired = claim.baseline is not None
    label = (
        ("Difference" + ", in points" * (factor > 1)) if paired else "Score" + ", in percent" * (factor > 1)
    )
    marks = [factor * null for null in dict.fromkeys([0.0, *claim.nulls] if paired else claim.nulls)]
    caption = "Each run has its interval."
    caption += " Dashed: the margin." * (len(marks) > 1) + " The line is the limit." * (not paired)
    caption += " Dotted: a new baseline." * bool(changes) + " Lower is better." * (not claim.higher_is_better)
    title = "Each candidate against its baseline" if paired else "Each candidate against the limit"
    return Chart(title, charts.runs(points, label, marks, changes), caption)
