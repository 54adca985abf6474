"""Receipts as arrays, and the failure rules that turn them into evidence."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from optstop_engine.arrays import Flags, Floats, Ints
from optstop_engine.compare import Evidence
from optstop_engine.design import Comparison, Design


class Status(IntEnum):
    """Where an attempt stands. From OK on it has ended, and a look can use it."""

    MISSING = 0
    REQUESTED = 1
    UNKNOWN = 2
    RECONCILING = 3
    OK = 4
    FAILED = 5
    ABSTAIN = 6
    CENSORED = 7


class _Units(NamedTuple):
    """Sums over each unit of a comparison: (run, unit). Differences are positive for a better candidate."""

    observed: Floats
    against: Floats
    favouring: Floats
    faults: Floats
    """(tally, run, unit): abstentions, verdicts with each side first, then each arm's failed or censored."""


class Window:
    """Outcomes over (run, arm, item, epoch, side). Runs that share their data share one row.

    `score` is in the score's own units and matters only where `status` is OK.
    """

    def __init__(
        self,
        design: Design,
        status: Ints,
        score: Floats,
        candidate_first: Flags | None = None,
        retried: Flags | None = None,
        usage: Mapping[str, Floats] | None = None,
    ) -> None:
        self.retried, self.usage = retried, usage or {}
        self.design, self.status, self.score, self.candidate_first = design, status, score, candidate_first
        self._group_scores: dict[int, Floats] = {}
        self._units: dict[int, _Units] = {}

    def group_scores(self, index: int, runs: Ints) -> Floats:
        """A group's scores scaled to 0..1, (run or 1, item, epoch). Without a score a trial takes the worst."""
        if index not in self._group_scores:
            group = self.design.groups[index]
            status, scaled = self._scaled(group.arm, group.rows, self.design.epochs)
            if self.design.judged:  # an abstention ties
                worst = np.where(status == Status.ABSTAIN, 0.5, 0.0)
            else:
                worst = 1.0 - self.design.higher_is_better[group.rows, None, None]
            self._group_scores[index] = np.where(status == Status.OK, scaled, worst).mean(axis=-1)
        scores = self._group_scores[index]
        return scores if len(scores) == 1 else scores[runs]

    def evidence(self, index: int, sequence: Ints, look: int, runs: Ints) -> Evidence:
        """What comparison `index` knows at a look. `sequence` holds the unit order of just these runs."""
        comparison, failures = self.design.comparisons[index], self.design.plan.failures
        units = self._units_of(index)
        reached, counted = take_units(
            self.design, comparison, sequence, comparison.looks[look - 1], self.status, runs
        )
        taken = sequence[:, : reached.shape[1]]
        source = runs[:, None] if len(self.status) > 1 else 0
        sizes = comparison.sizes[taken]
        within_caps = np.ones(len(runs), dtype=bool)
        if units.faults.any():
            trials = (sizes * reached).sum(axis=1) * _family_epochs(self.design) * self.design.sides
            abstained, second, first, *failed = (units.faults[:, source, taken] * reached).sum(axis=-1)
            within_caps = (np.max(failed, axis=0) <= failures.max_failed * trials) & (
                abstained <= failures.max_abstained * trials
            )
            if self.design.judged and self.design.plan.family.display != "none":  # type: ignore[union-attr]
                within_caps &= sample_ratio_p(first, second) >= failures.sample_ratio_p
        observed, against, favouring = (sums[source, taken] * counted for sums in units[:3])
        return Evidence.from_units(observed, against, favouring, sizes * counted, within_caps)

    def full_effect(self, index: int) -> Floats:
        """A comparison's mean difference over all its items, on the 0..1 scale, positive for a better candidate."""
        comparison = self.design.comparisons[index]
        return np.asarray(self._units_of(index).observed.sum(axis=1) / len(comparison.rows))

    def _units_of(self, index: int) -> _Units:
        if index not in self._units:
            self._units[index] = self._sum_units(self.design.comparisons[index])
        return self._units[index]

    def _scaled(self, arm: int, rows: Ints, epochs: int) -> tuple[Ints, Floats]:
        low, high = self.design.bounds[rows].T[:, :, None, None]
        return self.status[:, arm, :, :epochs][:, rows], (self.score[:, arm, :, :epochs][:, rows] - low) / (
            high - low
        )

    def _merit(self, arm: int, rows: Ints) -> tuple[Ints, Floats]:
        """Scaled so that 1 is best. Without a score a trial takes the worst."""
        status, scaled = self._scaled(arm, rows, _family_epochs(self.design))
        merit = np.where(self.design.higher_is_better[rows, None, None], scaled, 1 - scaled)
        return status, np.where(status == Status.OK, merit, 0.0)

    def _sum_units(self, comparison: Comparison) -> _Units:
        """Missing data never makes a winner: `against` gives the candidate every doubt's worst reading."""
        statuses, merits = zip(*(self._merit(arm, comparison.rows) for arm in comparison.arms), strict=True)
        failed = [status == Status.FAILED for status in statuses]
        censored = np.any([status == Status.CENSORED for status in statuses], axis=0)
        abstained = np.any([status == Status.ABSTAIN for status in statuses], axis=0)
        if self.design.judged:
            observed = np.where(statuses[0] == Status.OK, 2 * merits[0] - 1, 0.0)
            against, favouring = observed - failed[0], observed + failed[0]
            assert self.candidate_first is not None
            first = self.candidate_first[:, comparison.arms[0], comparison.rows, : observed.shape[2]]
            shown = [(statuses[0] == Status.OK) & (first == side) for side in (False, True)]
            tie = abstained
        else:
            observed = merits[1] - merits[0]
            against, favouring = observed - failed[0], observed + failed[1]
            shown = [np.zeros_like(abstained)] * 2
            tie = abstained & ~failed[0] & ~failed[1]
        family = self.design.plan.family
        # A tie supports a claim of closeness, so under a margin an abstention is a doubt as well.
        margin = family is not None and family.question in ("non_inferiority", "equivalence")
        doubt = censored | (abstained & margin)
        # A model that abstains where it would be wrong turns losses into ties, so a claim for it must also
        # hold with its own abstentions scored worst, as its group scores them.
        differences = (
            np.where(tie | censored, 0.0, observed),
            np.where(doubt, -1.0, np.where(tie, np.minimum(observed, 0.0), against)),
            np.where(doubt, 1.0, np.where(tie, np.maximum(observed, 0.0), favouring)),
        )
        lost = [(status == Status.FAILED) | censored for status in statuses]
        observed, against, favouring = (_by_unit(comparison, each.mean(axis=(2, 3))) for each in differences)
        faults = [_by_unit(comparison, each.sum(axis=(2, 3))) for each in (abstained, *shown, *lost)]
        return _Units(observed, against, favouring, np.stack(faults))


def take_units(
    design: Design, comparison: Comparison, sequence: Ints, units: int, status: Ints, runs: Ints
) -> tuple[Flags, Flags]:
    """Which places of the sequence a look of `units` reaches, and which of those count: (run, place)."""
    if design.plan.failures.censored != "drop":
        everything = np.ones((len(sequence), min(units, sequence.shape[1])), dtype=bool)
        return everything, everything
    trials = status[:, list(comparison.arms)][:, :, comparison.rows, : _family_epochs(design)]
    censored = _by_unit(comparison, (trials == Status.CENSORED).sum(axis=(1, 3, 4))) > 0
    valid = ~censored[runs[:, None] if len(status) > 1 else 0, sequence]
    reached = np.cumsum(valid, axis=1) - valid < units
    places = reached.sum(axis=1).max()
    return reached[:, :places], (reached & valid)[:, :places]


def sample_ratio_p(first: Floats, second: Floats) -> Floats:
    """The exact two-sided binomial test that two counts come from a fair coin."""
    fewer, more = np.minimum(first, second), np.maximum(first, second)
    return np.where(more > 0, np.minimum(1.0, 2 * betainc(np.maximum(more, 1), fewer + 1, 0.5)), 1.0)


def _family_epochs(design: Design) -> int:
    assert design.plan.family is not None
    return design.plan.family.epochs


def _by_unit(comparison: Comparison, values: Floats) -> Floats:
    """From (run, item) to (run, unit)."""
    units = len(comparison.sizes)
    cells = comparison.unit_of + units * np.arange(len(values))[:, None]
    return np.bincount(cells.ravel(), values.ravel(), units * len(values)).reshape(-1, units).astype(float)
