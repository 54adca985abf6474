"""The sections that describe results and decide nothing, for experiments and analyses alike."""

from collections.abc import Iterator, Sequence

from optstop_engine.measure import Amount, Classification, Estimate
from registry.analysis.results import Descriptive, Details
from registry.report import charts
from registry.report.blocks import Block, Chart, Charts, Fold, Section, Shaded, Table, Tag, Text
from registry.report.people import agreement_cells
from registry.wording.figures import bare, both, decimal, group_names, percent, point, significant, span

_MOST_GROUPS = 30
_MOST_MATRIX_CLASSES = 25
_MOST_CONFUSIONS = 25

Named = Sequence[tuple[str, Details]]


def sections(found: Descriptive) -> list[Section]:
    """Return the sections that the results' columns allow."""
    named = list(zip(group_names([each.key for each in found.groups]), found.groups, strict=True))
    parts = {
        "Slices": _slices(found, named),
        "Classes": _classes(named),
        "Calibration": _calibration(named),
        "Repeated trials": _repeats(named),
        "The slowest and dearest trials": _usage(named),
        "Corrected by the reference": _corrected(found),
        "Judge checks": _judges(found),
        "Leakage checks": _leakage(found),
    }
    return [Section(title, listed, True) for title, blocks in parts.items() if (listed := list(blocks))]


def _slices(found: Descriptive, named: Named) -> Iterator[Block]:
    if coverage := found.slice_coverage:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in coverage.items())
        yield Text(
            f"Items by kind: {counts}."
            if any(coverage.values())
            else "No slice is named normal, boundary or adversarial."
        )
    sliced = [(name, {part.name: part for part in each.slices}) for name, each in named if each.slices]
    notation = {name: each.notation for name, each in named}
    if not sliced:
        return
    names = sorted({part for _, parts in sliced for part in parts})
    every = Table(
        ["Group", "Slice", "Items", "Score", "Interval"],
        (
            [
                name * (len(sliced) > 1),
                part.name,
                part.items,
                point(part, notation[name]),
                span(part, notation[name]),
            ]
            for name, parts in sliced
            for part in parts.values()
        ),
    )
    if len(sliced) == 1 or min(len(sliced), len(names)) > 10:
        yield every if every.total <= 40 else Fold("Each slice's score and interval", [every])
        return
    cells = [
        [point(parts[part], notation[name]) if part in parts else "" for part in names]
        for name, parts in sliced
    ]
    groups = [name for name, _ in sliced]
    if len(names) <= len(groups):
        yield Table(["Group", *names], ([name, *row] for name, row in zip(groups, cells, strict=True)))
    else:
        yield Table(["Slice", *groups], zip(names, *cells, strict=True))
    yield Fold("With their intervals", [every])


def _share(figure: Estimate | None) -> str:
    return both(figure, "percent")


def _classes(named: Named) -> Iterator[Block]:
    found = [(name, each.classification) for name, each in named if each.classification]
    if not found:
        return
    yield Table.of(
        {
            "Group": name,
            "Classes": len(each.classes),
            "Macro precision": _share(each.macro.precision),
            "Macro recall": _share(each.macro.recall),
            "Macro F1": _share(each.macro.f1),
        }
        for name, each in found
    )
    for name, each in found[:_MOST_GROUPS]:
        classes = Table(
            ["Class", "Trials", "Precision", "Recall", "F1"],
            (
                [one.name, one.support, *map(_share, (one.precision, one.recall, one.f1))]
                for one in each.classes
            ),
        )
        blocks = [classes, *_confusion(each)]
        yield from blocks if len(found) == 1 else [Fold(f"{name}: each class, and confusions", blocks)]


def _confusion(found: Classification) -> Iterator[Block]:
    names = [*(each.name for each in found.classes), "(other)"]
    rows = list(zip(names, found.confusion, strict=False))
    if len(rows) <= _MOST_MATRIX_CLASSES:
        yield Text("Confusions: a row for each true class, and a column for each prediction.")
        # Long names would not fit above the columns, so those are numbered.
        short = sum(map(len, names)) <= 90
        heads = names if short else [*(f"{at + 1}." for at in range(len(rows))), names[-1]]
        yield Table(
            ["", *heads],
            (
                [
                    name if short else f"{name} {head}",
                    *(Shaded(f"{n:,}", n / sum(row)) if n else "" for n in row),
                ]
                for (name, row), head in zip(rows, heads, strict=False)
            ),
            "matrix",
        )
        return
    wrong = sorted(
        (-n, name, names[at]) for name, row in rows for at, n in enumerate(row) if n and names[at] != name
    )
    yield Table(
        ["Commonest confusions: true class", "Predicted", "Trials"],
        ([label, predicted, f"{-n:,}"] for n, label, predicted in wrong[:_MOST_CONFUSIONS]),
    )


def _calibration(named: Named) -> Iterator[Block]:
    found = [(name, each.calibration) for name, each in named if each.calibration]
    if not found:
        return
    yield Table(
        ["Group", "Trials", "Mean confidence", "Accuracy", "ECE", "Brier score"],
        (
            [
                name,
                each.trials,
                percent(each.confidence, 1),
                percent(each.accuracy, 1),
                decimal(each.ece),
                decimal(each.brier),
            ]
            for name, each in found
        ),
    )
    curves = [
        charts.Bins(
            name,
            confidence=[one.confidence for one in each.bins],
            accuracy=[one.accuracy.estimate for one in each.bins],
            low=[one.accuracy.low for one in each.bins],
            high=[one.accuracy.high for one in each.bins],
            trials=[one.trials for one in each.bins],
        )
        for name, each in found
    ]
    caption = (
        "A dot's area shows the trials in its bin, and its line their interval. "
        "Above the dashed line a model is too modest; below it, too sure."
    )
    yield Charts([Chart("Accuracy against stated confidence", charts.reliability(curves), caption)])
    rows = (
        [name, percent(one.confidence, 1), f"{one.trials:,}", _share(one.accuracy)]
        for name, each in found
        for one in each.bins
    )
    yield Fold("The bins", [Table(["Group", "Confidence", "Trials", "Accuracy"], rows)])


def _repeats(named: Named) -> Iterator[Block]:
    if passing := [(name, each) for name, each in named if each.pass_at_k]:
        ks = sorted({k for _, each in passing for k in each.pass_at_k})
        ks = ks if len(ks) <= 4 else [k for k in ks if k in (1, 5, 10, ks[-1])]
        for sign, field in (("@", "pass_at_k"), ("^", "pass_all_k")):
            rows = ([name, *(_share(getattr(each, field).get(k)) for k in ks)] for name, each in passing)
            yield Table(["Group", *(f"pass{sign}{k}" for k in ks)], rows)
    if steady := [(name, each.stability, each.notation) for name, each in named if each.stability]:
        yield Table.of(
            {
                "Group": name,
                "Items repeated": each.items,
                "Score changes between epochs": percent(each.changing.estimate),
                "Lowest epoch mean": bare(min(each.epoch_means, default=None), notation),
                "Highest": bare(max(each.epoch_means, default=None), notation),
                "Their standard deviation": bare(each.spread, notation, True).removeprefix("+"),
            }
            for name, each, notation in steady
        )


def _usage(named: Named) -> Iterator[Block]:
    if rows := [
        {"Group": name, "Figure": metric.replace("_", " ")}
        | {f"{rank}th percentile": _amount(amount) for rank, amount in percentiles.items()}
        for name, each in named
        for metric, percentiles in each.percentiles.items()
    ]:
        yield Table.of(rows)
    if costs := [[name, _amount(each.cost_per_success)] for name, each in named if each.cost_per_success]:
        yield Table(["Group", "Cost for each success"], costs)


def _amount(amount: Amount) -> str:
    high = "or more" if amount.high is None else f"to {significant(amount.high)}"
    return f"{significant(amount.estimate)} ({significant(amount.low)} {high})"


def _corrected(found: Descriptive) -> Iterator[Block]:
    if not found.corrected:
        return
    yield Table.of(
        {
            "Model": f"{each.model} vs {each.baseline}" if each.baseline else each.model,
            "Task": each.task,
            "Judge": each.judge,
            "By the judge": bare(each.judged, each.notation, bool(each.baseline)),
            "Corrected": both(each, each.notation, bool(each.baseline)),
            "Items labelled": f"{each.labelled:,} of {each.items:,}",
        }
        for each in found.corrected
    )
    yield Text(
        "Corrected figures estimate what the reference would say of all the items. They hold only if the labelled "
        "items were a random sample, and not if they were picked for being hard, doubtful or first in the file.",
        "warn",
    )


def _judges(found: Descriptive) -> Iterator[Block]:
    yield from (
        Text(f"The judge {each.judge} also competes, as {each.model}.", "warn") for each in found.self_judging
    )
    if biases := found.position_bias:
        yield Table.of(
            {
                "Candidate": name,
                "First answer preferred": percent(each.first_preferred),
                "Advantage of going first": both(each.advantage, "plain", True) or Tag("one order only"),
                "Items in both orders": each.both_orders or None,
                "Verdict changes": percent(each.flipped.estimate if each.flipped else None),
                "Verdict reverses": percent(each.reversed),
            }
            for name, each in zip(group_names([each.key for each in biases]), biases, strict=True)
        )
    if found.agreement:
        yield Table.of(
            {
                "Judge": each.judge,
                "Against": each.reference,
                "Task": each.task,
                **agreement_cells(each),
            }
            for each in found.agreement
        )


def _leakage(found: Descriptive) -> Iterator[Block]:
    sides = {"date": ("Up to the cut-off", "After it"), "visibility": ("Public", "Private")}
    for by, (exposed, other) in sides.items():
        if splits := [each for each in found.leakage if each.by == by]:
            yield Table.of(
                {
                    "Group": name,
                    "Cut-off": str(each.cutoff or ""),
                    exposed: both(each.exposed, each.notation),
                    "Items": each.exposed_items,
                    other: both(each.other, each.notation),
                    "Other items": each.other_items,
                    "Gap": both(each.gap, each.notation, True),
                }
                for name, each in zip(group_names([each.key for each in splits]), splits, strict=True)
            )
    if any(each.gap for each in found.leakage):
        yield Text("A gap is a reason to look closer: it may also mean that one set of items is easier.")
    if alike := found.duplicates:
        yield Text(
            f"Items that repeat another's content: {alike.items:,}."
            if alike.items
            else "No two items have the same content."
        )
        if alike.examples:
            yield Table(["Some items that are alike"], ([", ".join(ids)] for ids in alike.examples), "prose")
