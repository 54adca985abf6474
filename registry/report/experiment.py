"""The report of a registered experiment: its first screen, and the registered outcome."""

import math
from collections.abc import Iterator

import polars as pl

from optstop_engine.compare import ComparisonResult
from registry.analysis import describe
from registry.audit import Verification
from registry.ledger.dossier import Dossier
from registry.ledger.standing import Standing
from registry.report import charts, descriptive, record
from registry.report.figures import (
    count,
    decision,
    group_names,
    level,
    listed,
    p_value,
    pair_names,
    percent,
    point,
    span,
)
from registry.report.page import Block, Chart, Charts, Fold, Page, Section, Table, Text, Tile, Tone
from registry.report.simulated import gate_blocks

MAX_PATHS = 60
MAX_BARS = 100
_ON_FIRST_SCREEN = 12


def experiment_page(
    dossier: Dossier, receipts: pl.DataFrame | None, verification: Verification | None
) -> Page:
    """Without receipts it has no descriptive figures. Without a verification it says so."""
    standing = dossier.standing
    headline, tone = _headline(standing)
    found = None if receipts is None else describe(dossier, receipts)
    if verification and not verification.ok:
        headline, tone = "This record failed verification. Do not rely on it.", "bad"
    return Page(
        kind="Experiment report",
        registered=True,
        title=standing.experiment,
        dateline=f"Registered {dossier.registered_at[:10]} by {dossier.registered_by}",
        headline=headline,
        tone=tone,
        lead=_lead(dossier),
        alerts=[*_alerts(standing), *(found.warnings if found else ())],
        assurances=[*_assurances(standing), _verified(standing, verification), _signed(standing)],
        figures=[*_effect(standing), *_spending(standing, receipts)],
        chart=_effects(standing, _ON_FIRST_SCREEN) or _scores(standing, _ON_FIRST_SCREEN),
        sections=[
            Section("Comparisons", list(_comparisons(dossier))),
            Section("Scores", list(_groups(dossier))),
            Section("Error rate and power", gate_blocks(dossier.calibration, dossier.plan.family)),
            *(descriptive.sections(found) if found else ()),
            *record.sections(dossier, verification),
        ],
    )


def _headline(standing: Standing) -> tuple[str, Tone]:
    if standing.state == "ABANDONED":
        return "The experiment was abandoned before its end.", "bad"
    if not standing.looks:
        return "The plan is registered, and no look has been taken yet.", "plain"
    text, tone = _finding(standing) if standing.comparisons else _precision_finding(standing)
    if standing.incidents:
        tone = "bad"
    return (text, tone) if standing.formal else (f"EXPLORATORY: {text}", "warn")


def _finding(standing: Standing) -> tuple[str, Tone]:
    every = standing.comparisons
    shown = [each for each in every if each.decision == "STOP_EFFICACY"]
    still_open = sum(each.decision == "CONTINUE" for each in every)
    invalid = sum(each.decision == "INVALID" for each in every)
    tone: Tone = "good" if any(each.promotable for each in shown) else "bad" if invalid else "plain"
    first = every[0]
    if len(every) == 1:
        return first.sentence.partition(f": {first.candidate} minus {first.baseline} is ")[0].rstrip(
            "."
        ) + ".", tone
    one_baseline = len({(each.baseline, each.task) for each in every}) == 1
    rest = len(every) - len(shown) - still_open - invalid
    if one_baseline and shown and all(each.promotable for each in shown):
        parts = [f"{listed([each.candidate for each in shown])} {_is(len(shown))} {_claim(first)}"]
        if rest:
            parts.append(f"{count(rest, 'other candidate')} {'was' if rest == 1 else 'were'} not shown to be")
    elif one_baseline and not shown:
        parts = [f"No candidate {'has yet been' if still_open else 'was'} shown to be {_claim(first)}"]
    else:
        subject = "a difference" if first.margin is None else first.question.replace("_", "-")
        parts = [f"{len(shown)} of {len(every)} comparisons showed {subject}"]
    for number, state in ((still_open, "still open"), (invalid, "invalid")):
        if number:
            parts.append(f"{count(number, 'comparison')} {_is(number)} {state}")
    return "; ".join(parts) + ".", tone


def _is(number: int) -> str:
    return "is" if number == 1 else "are"


def _claim(each: ComparisonResult) -> str:
    if each.margin is None:
        return f"better than {each.baseline}"
    if each.question == "equivalence":
        return f"within {each.margin:.4g} of {each.baseline}"
    return f"at most {each.margin:.4g} worse than {each.baseline}"


def _precision_finding(standing: Standing) -> tuple[str, Tone]:
    groups = standing.groups
    precise = sum(each.decision == "STOP_PRECISION" for each in groups)
    tone: Tone = "good" if precise == len(groups) else "plain"
    if len(groups) == 1:
        reached = "to" if precise else "short of" if standing.state == "SEALED" else "not yet to"
        return (
            f"{groups[0].key['model']} scores {point(groups[0])}, measured {reached} the planned precision.",
            tone,
        )
    share = "All" if precise == len(groups) else f"{precise} of"
    so_far = "" if standing.state == "SEALED" else " so far"
    return f"{share} {len(groups)} scores are measured to the planned precision{so_far}.", tone


def _lead(dossier: Dossier) -> str:
    standing, family = dossier.standing, dossier.plan.family
    ended = {"SEALED": "Sealed", "ABANDONED": "Abandoned"}.get(standing.state, "Still open")
    parts = [dossier.plan.description or "", f"{ended} after {count(standing.looks, 'look')}."]
    if family and standing.formal:
        parts.append(f"The plan holds the chance of any false claim to {level(family.alpha)} over all looks.")
    elif not family and len(dossier.plan.models) > 1:
        parts.append("The plan measures each model and compares none.")
    return " ".join(filter(None, parts))


def _alerts(standing: Standing) -> Iterator[str]:
    if standing.reason:
        yield f"Abandoned because: {standing.reason}"
    yield from (f"A {each.kind} failure is logged: {each.reason}" for each in standing.incidents)
    if any(each.withheld for each in standing.comparisons):
        yield "Failures, abstentions or the display order are past the plan's caps, so efficacy was withheld."
    if standing.discrepancies:
        yield f"Receipts logged as discrepancies, which do not count: {standing.discrepancies:,}."
    if standing.related:
        yield f"Its family also holds {listed([each.experiment for each in standing.related])}."


def _assurances(standing: Standing) -> Iterator[Tile]:
    if standing.formal:
        yield Tile("Standing", "Formal", "The plan was registered and passed the gate.", "good")
    else:
        why = (
            "Some results are older than the plan." if standing.predates_plan else "It makes no formal claim."
        )
        yield Tile("Standing", "EXPLORATORY", why, "warn")
    if not standing.receipts:
        yield Tile("Collection", "No results yet")
    elif standing.provenance == "live":
        yield Tile("Collection", "Live", "Every attempt was logged before it was sent.", "good")
    else:
        yield Tile("Collection", "Imported", "Nothing proves that the plan came before the data.", "warn")


def _verified(standing: Standing, verification: Verification | None) -> Tile:
    if verification is None:
        why = "See the command at the end." if standing.approval else "That follows the seal."
        return Tile("Verification", "Not verified", why)
    if verification.ok:
        return Tile(
            "Verification",
            "Verified",
            f"Signatures checked; {count(standing.looks, 'look')} recomputed.",
            "good",
        )
    return Tile("Verification", "FAILED", verification.checks[0].detail, "bad")


def _signed(standing: Standing) -> Tile:
    approval = standing.approval
    if approval is None:
        return Tile("Sign-off", "Not signed off", "That follows the seal.")
    if approval.approved:
        return Tile(
            "Sign-off", "Approved", f"By {listed([each.name for each in approval.signatures])}.", "good"
        )
    lacking = "; ".join(approval.lacking)
    if any(not each.approve for each in approval.signatures):
        return Tile("Sign-off", "Rejected", f"{lacking}.", "bad")
    return Tile("Sign-off", "Not signed off", f"{lacking[0].upper()}{lacking[1:]}.", "warn")


def _effect(standing: Standing) -> Iterator[Tile]:
    if measured := [each for each in standing.comparisons if each.estimate is not None]:
        best = max(
            measured,
            key=lambda each: (each.promotable, (each.estimate or 0) * (1 if each.higher_is_better else -1)),
        )
        where = f" on {best.task}" if best.task else ""
        note = f"{level(best.confidence)} interval {span(best, True)}"
        note += "" if best.higher_is_better else "; lower is better"
        note += f"; the most favourable of {len(measured)}" if len(measured) > 1 else ""
        yield Tile(f"Effect: {best.candidate} minus {best.baseline}{where}", point(best, True), note)
    elif len(standing.groups) == 1 and standing.looks:
        group = standing.groups[0]
        yield Tile(
            f"Score ({group.quantity})", point(group), f"{level(group.credibility)} interval {span(group)}"
        )
    elif widths := [g.high - g.low for g in standing.groups if g.high is not None and g.low is not None]:
        yield Tile("Widest interval", f"{max(widths):.3g}", f"among {count(len(widths), 'group')}")


def _spending(standing: Standing, receipts: pl.DataFrame | None) -> Iterator[Tile]:
    """Trials that were run but not used are spent, not saved."""
    planned, usage = standing.planned_trials, standing.usage
    run = max(standing.trials, standing.receipts)
    extra = f"; {run:,} were run" if run > standing.trials else ""
    yield Tile("Trials used", f"{standing.trials:,}", f"of a full run's {planned:,}{extra}")
    if standing.state != "SEALED":
        return
    unspent = max(planned - run, 0)
    note = f"{count(unspent, 'trial')} never run"
    if usage.cost:
        price = receipts["cost"].mean() if receipts is not None else None
        saved = unspent * (price if isinstance(price, float) else usage.cost / run)
        note += f", worth about {saved:,.2f}; {usage.cost:,.2f} was spent"
    elif tokens := usage.input_tokens + usage.output_tokens:
        note += f", or about {unspent * tokens / run:,.0f} tokens"
    if run > standing.trials:
        note += f". Stopping on time saves {(planned - standing.trials) * 100 // planned}%."
    yield Tile("Saved", percent(unspent * 100 // planned / 100), note)


def _effects(standing: Standing, most: int) -> Chart | None:
    every = standing.comparisons
    bars = [
        charts.Bar(name, each.estimate, each.low, each.high, decision(each.decision).tone)
        for name, each in zip(pair_names(every), every, strict=True)
        if each.estimate is not None and each.low is not None and each.high is not None
    ]
    if not bars:
        return None
    first, marks = every[0], [0.0]
    caption = f"{level(first.confidence)} intervals, which hold together wherever each stops. Green: shown."
    if first.margin and len({(each.margin, each.higher_is_better) for each in every}) == 1:
        worse = -first.margin if first.higher_is_better else first.margin
        marks += [worse, -worse] if first.question == "equivalence" else [worse]
        caption += " Dashed: the margin."
    baseline = first.baseline if len({each.baseline for each in every}) == 1 else "its baseline"
    title = f"Effect against {baseline}{_first(bars, most)}"
    return Chart(title, charts.forest(bars[:most], "Candidate minus baseline", marks), caption)


def _scores(standing: Standing, most: int) -> Chart | None:
    groups = standing.groups
    bars = [
        charts.Bar(name, each.estimate, each.low, each.high)
        for name, each in zip(group_names([each.key for each in groups]), groups, strict=True)
        if each.estimate is not None and each.low is not None and each.high is not None
    ]
    if not bars:
        return None
    title = f"Scores with {level(groups[0].credibility)} intervals{_first(bars, most)}"
    return Chart(title, charts.forest(bars[:most], "Score"))


def _first(bars: list[charts.Bar], most: int) -> str:
    return f" (the first {most} of {len(bars)})" if len(bars) > most else ""


def _comparisons(dossier: Dossier) -> Iterator[Block]:
    standing = dossier.standing
    every = standing.comparisons
    if not every:
        return
    yield Table(
        [
            "Candidate",
            "Baseline",
            "Task",
            "Decision",
            "Effect",
            f"{level(every[0].confidence)} interval",
            "Bias-adjusted",
            "Adjusted p",
            "Units",
        ],
        (
            [
                each.candidate,
                each.baseline,
                each.task or "",
                decision(each.decision),
                point(each, True),
                span(each, True),
                point(each.model_copy(update={"estimate": each.adjusted_estimate}), True),
                p_value(each.adjusted_p),
                f"{each.units:,} of {each.max_units:,}",
            ]
            for each in every
        ),
    )
    yield Text(
        "Effects are candidate minus baseline. Stopping early flatters an effect, and the bias-adjusted one "
        "allows for that. “Not shown” does not mean that the models are equal."
    )
    yield Fold("Each decision in a sentence", [Text(each.sentence) for each in every[:MAX_BARS]])
    if len(every) > _ON_FIRST_SCREEN and (forest := _effects(standing, MAX_BARS)):
        yield Charts([forest])
    paths = [chart for at, name in enumerate(pair_names(every)) if (chart := _path(dossier, at, name))]
    cut = f" These are the first {MAX_PATHS} of {len(paths)}." if len(paths) > MAX_PATHS else ""
    yield Charts(
        paths[:MAX_PATHS], f"Each comparison stops at the first look where its evidence crosses a bound.{cut}"
    )


def _path(dossier: Dossier, index: int, name: str) -> Chart | None:
    looks = {(each := outcome.comparisons[index]).units: each for outcome in dossier.history}
    steps = [each for each in looks.values() if each.statistic is not None]
    if not steps:
        return None
    units, statistic, efficacy, futility = (
        [math.nan if (value := getattr(each, field)) is None else value for each in steps]
        for field in ("units", "statistic", "efficacy_bound", "futility_bound")
    )
    tag = decision(steps[-1].decision)
    return Chart(f"{name} · {tag.text}", charts.path(units, statistic, efficacy, futility, tag.tone))


def _groups(dossier: Dossier) -> Iterator[Block]:
    standing = dossier.standing
    groups = standing.groups
    if not groups:
        return
    names = group_names([each.key for each in groups])
    yield Table(
        [
            "Group",
            "Decision",
            "Score",
            f"{level(groups[0].credibility)} interval",
            "Target width",
            "Items",
            "Trials",
        ],
        (
            [
                name + (" (most frequent score)" if each.quantity == "mode" else ""),
                decision(each.decision),
                point(each),
                span(each),
                f"{each.target_width:.3g}",
                f"{each.items:,}",
                f"{each.trials:,} of {each.planned_trials:,}",
            ]
            for name, each in zip(names, groups, strict=True)
        ),
    )
    on_first_screen = not standing.comparisons and len(groups) <= _ON_FIRST_SCREEN
    forest = None if on_first_screen else _scores(standing, MAX_BARS)
    yield Charts(list(filter(None, [forest, _widths(dossier, names)])))
    scopes = {
        "benchmark": "On the planned items",
        "full_run": "Of the full run",
        "population": "On new items like these",
    }
    yield Text(
        f"The registered figure is the score {scopes[groups[0].estimand].lower()} ({groups[0].estimand})."
    )
    rows = [
        [name, *(span(found[scope]) if scope in found else "" for scope in scopes)]
        for name, each in zip(names, groups, strict=True)
        if (found := {str(scope): figure for scope, figure in (each.intervals or {}).items()})
    ]
    if rows:
        yield Fold("The mean score under each estimand", [Table(["Group", *scopes.values()], rows)])


def _widths(dossier: Dossier, names: list[str]) -> Chart | None:
    series = []
    for index, name in enumerate(names[:MAX_BARS]):
        widths = {
            each.trials: each.high - each.low
            for each in (outcome.groups[index] for outcome in dossier.history)
            if each.high is not None and each.low is not None
        }
        if widths:
            series.append(charts.Line(name, list(widths), list(widths.values())))
    if not series:
        return None
    targets = {each.target_width for each in dossier.standing.groups}
    target = targets.pop() if len(targets) == 1 else None
    return Chart(
        "Interval width against trials",
        charts.lines(series, "Trials", "Width", target),
        "One line for each group." + (" Dashed: the target." if target else ""),
    )
