"""The worlds that a family is tried in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optstop_engine.compare.evidence import Sample
from optstop_engine.compare.power import weakest
from optstop_engine.compare.simulate import Cell, Population, planned, three_point
from plans.family import ResolvedFamily

_FAR_BETTER = 0.9
_PILOT_BINS = 8


class Scenario(NamedTuple):
    name: str
    populations: tuple[Population, ...]
    """One for each comparison."""
    obey_futility: bool = False
    """The error rate must hold without futility stops, so most scenarios ignore them."""


def null_scenarios(family: ResolvedFamily, failure_rate: float) -> list[Scenario]:
    """In each, some comparison lies on the edge of its null: equal, or worse by exactly the margin."""
    null, indexes = _null(family), range(len(family.comparisons))

    def everywhere(name: str, cells: Sequence[Cell]) -> Scenario:
        return Scenario(name, tuple(Population.of(cells, null, c.unit_sizes) for c in family.comparisons))

    as_planned = tuple(planned(family, index, null) for index in indexes)
    scenarios = [
        everywhere("no ties", three_point(null, 1.0)),
        Scenario("ties as planned", as_planned),
        everywhere("nearly all ties", three_point(null, 0.05)),
        everywhere("only the baseline fails", _baseline_fails(null, family.disagreement, failure_rate)),
    ]
    if len(indexes) > 1:
        scenarios.append(everywhere("correlated through the baseline", _shared(null, family.disagreement)))
        best = 0.0 if family.question == "equivalence" else _FAR_BETTER
        better = [Population.of(three_point(best, 0.0), best, c.unit_sizes) for c in family.comparisons]
        scenarios.append(Scenario("all but one truly better", (*better[:-1], as_planned[-1])))
        mixed = (as_planned[i] if i % 2 else planned(family, i, family.min_effect) for i in indexes)
        scenarios.append(Scenario("half at the planned effect, futility obeyed", tuple(mixed), True))
    if family.question == "two_sided":
        slight = tuple(planned(family, index, -family.min_effect / 20) for index in indexes)
        scenarios.append(Scenario("slightly worse, so that only the direction can be wrong", slight))
    if family.graded:
        scenarios.append(everywhere("small gains, 5% total losses", _skewed(null, 0.05, 1.0, 0.0)))
        scenarios.append(everywhere("small gains, ties, 15% large losses", _skewed(null, 0.15, 0.8, 0.3)))
    if any(len(comparison.unit_sizes) > 1 for comparison in family.comparisons):
        uneven = tuple(_large_clusters_lose(null, c.unit_sizes) for c in family.comparisons)
        scenarios.append(Scenario("small clusters win, large ones lose", uneven))
    if family.futility:
        scenarios.append(Scenario("ties as planned, futility obeyed", as_planned, True))
    return scenarios


def power_scenario(family: ResolvedFamily) -> Scenario:
    """The weakest comparison has the planned effect, and the others have no alpha to pass on to it."""
    effects = [_null(family)] * len(family.comparisons)
    effects[weakest(family)] = family.min_effect
    return Scenario("power", tuple(planned(family, *each) for each in enumerate(effects)), True)


def own_scenarios(family: ResolvedFamily, pilots: Sequence[Sample]) -> list[Scenario]:
    """Nulls in the shape of a user's own differences, one sample for each comparison."""
    null, own = _null(family), [_binned(pilot) for pilot in pilots]
    swapped = [[*cells, *(cell._replace(difference=-cell.difference) for cell in cells)] for cells in own]
    return [
        Scenario("own results, reweighted to the null", tuple(_reweighted(cells, null) for cells in own)),
        Scenario("own results, sides swapped at random", tuple(_reweighted(c, null) for c in swapped)),
    ]


def _null(family: ResolvedFamily) -> float:
    return -family.margin if family.margin else 0.0


def _shared(effect: float, disagreement: float) -> list[Cell]:
    """Models agree on settled items and toss a coin on the others, so differences correlate at one half."""
    unsettled = min(1.0, 2 * max(disagreement, abs(effect)))
    right = 0.5 + effect / unsettled
    return [
        Cell(unsettled / 2 * right, 1.0, stratum=0),
        Cell(unsettled / 2 * (1 - right), 0.0, stratum=0),
        Cell(unsettled / 2 * (1 - right), -1.0, stratum=1),
        Cell(unsettled / 2 * right, 0.0, stratum=1),
        Cell(1 - unsettled, 0.0, stratum=2),
    ]


def _baseline_fails(effect: float, disagreement: float, rate: float) -> list[Cell]:
    """The worst case: it fails only where it would have been right, which hides its wins."""
    loss, win, tie = three_point(effect, disagreement)
    hidden = min(rate, loss.chance)
    return [loss._replace(chance=loss.chance - hidden), Cell(hidden, 0.0, doubt=1.0), win, tie]


def _skewed(effect: float, losses: float, loss: float, ties: float) -> list[Cell]:
    gains = 1 - losses - ties
    return [Cell(losses, -loss), Cell(gains, (effect + losses * loss) / gains), Cell(ties, 0.0)]


def _large_clusters_lose(effect: float, sizes: Sequence[tuple[float, float]]) -> Population:
    """Most clusters favour the candidate, but their items do not."""
    *smaller, (size, share) = sizes
    cells = [Cell(share, -0.5, size), *(Cell(share, 0.5, size) for size, share in smaller)]
    excess = sum(cell.chance * cell.size * cell.difference for cell in cells)
    shift = effect - excess / sum(cell.chance * cell.size for cell in cells)
    return _reweighted(
        [c._replace(difference=float(np.clip(c.difference + shift, -1, 1))) for c in cells], effect
    )


def _binned(pilot: Sample) -> list[Cell]:
    """A few cells that keep the sample's mean and its tails. Bins have equal width, not equal counts."""
    sums, sizes, counts = (field[pilot.counts > 0] for field in pilot)
    differences = sums / sizes
    edges = np.linspace(differences.min(), differences.max(), _PILOT_BINS + 1)[1:-1]
    bins = 2 * np.digitize(differences, edges) + (sizes > np.median(sizes))
    totals = [np.bincount(bins, each) for each in (counts, counts * sums, counts * sizes)]
    return [
        Cell(units, total / items, items / units)
        for units, total, items in np.transpose(totals).tolist()
        if units
    ]


def _reweighted(cells: Sequence[Cell], effect: float) -> Population:
    """Make the cells on one side of `effect` likelier, until it is the item-weighted mean."""

    def pull(side: int) -> float:
        return sum(cell.chance * cell.size * max(0.0, side * (cell.difference - effect)) for cell in cells)

    for side in (1, -1):
        if not pull(side):
            cells = [*cells, Cell(min(cell.chance for cell in cells), side, max(cell.size for cell in cells))]
    factor = pull(-1) / pull(1)
    chances = [cell.chance * (factor if cell.difference > effect else 1) for cell in cells]
    return Population.of(
        [cell._replace(chance=chance / sum(chances)) for cell, chance in zip(cells, chances, strict=True)],
        effect,
    )
