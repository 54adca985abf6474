"""A statistic gives the evidence for a one-sided claim about the mean difference, on the scale of a z value.

Each unit is a bet against the claim's null: with gain x >= -1 and stake s, wealth grows by 1 + s x.
The statistic is sqrt(2 log wealth), and the methods differ in how they choose the stake.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, ndtri

from optstop_engine.arrays import Floats, Ints, of_runs
from optstop_engine.compare.boundaries import NEVER
from optstop_engine.compare.evidence import Sample
from optstop_engine.compare.roots import falling_root

PSEUDO_UNIT = 0.5
_ROUNDING = 1e-9
STAKES = 0.95 / 2.0 ** np.arange(8)
"""The e-process splits its wealth over these. The best stake is near effect / disagreement."""


class Claim(NamedTuple):
    """A claim says that `sign` times the mean difference is above `null`."""

    sign: int
    null: float

    @property
    def opposite(self) -> "Claim":
        return Claim(-self.sign, -self.null)


class LikelihoodRatio:
    """An empirical likelihood ratio that takes the best stake in hindsight, after half a unit of the worst kind.

    The half unit stands for a rare bad outcome that the sample has not met yet.
    """

    _pseudo_unit = PSEUDO_UNIT
    _has_floor = True

    def __init__(self, largest_unit: int) -> None:
        self.largest_unit = largest_unit

    def value(self, sample: Sample, sign: int, null: float | Floats) -> Floats:
        """The value is zero where the data do not lean toward the claim."""
        log_wealth = self._log_wealth(sample, self._gains(sample, sign, null))
        return np.asarray(np.sqrt(2 * np.maximum(log_wealth, 0)))

    def signed(self, sample: Sample, sign: int, null: float | Floats) -> Floats:
        """The signed value is negative where the data lean the other way."""
        return self.value(sample, sign, null) - self.value(sample, -sign, -null)

    def may_reach(
        self, sample: Sample, sign: int, null: float | Floats, bound: float | Floats
    ) -> tuple[Ints, Floats]:
        """Return the few runs that two moments cannot rule out, and a ceiling on the value of each.

        With gains of at most h, sum A and sum of squares Q, no stake gives a value over A / sqrt(Q - h A).
        """
        gains = self._gains(sample, sign, null)
        highest = gains.max(initial=0)
        total = sample.total(gains) - self._pseudo_unit
        room = sample.squares(gains) - highest * total + (self._pseudo_unit - _ROUNDING)
        runs = np.flatnonzero((total * total >= room * bound**2) & (total > 0))
        return runs, total[runs] / np.sqrt(np.maximum(room[runs], _ROUNDING**2))

    def surely_reaches(self, sample: Sample, sign: int, null: float | Floats, bound: float | Floats) -> Ints:
        """Return runs in which the value is over the bound, since it is at least A / sqrt(Q + 2 A / 3)."""
        if not self._has_floor:
            return np.empty(0, dtype=int)
        gains = self._gains(sample, sign, null)
        total, squares = sample.total(gains) - PSEUDO_UNIT, sample.squares(gains) + PSEUDO_UNIT
        return np.flatnonzero((total * total > bound**2 * (squares + total * (2 / 3))) & (total > 0))

    def information(self, sample: Sample, null: float) -> Floats:
        """Return one over the mean's variance. It comes from squared differences, so it is blind to who leads."""
        squares = sample.squares(sample.sums - null * sample.sizes) + PSEUDO_UNIT * self.largest_unit**2
        return np.asarray(np.maximum(sample.total(sample.sizes), 1) ** 2 / squares)

    def error(self, sample: Sample) -> Floats:
        """Return the standard error of the mean."""
        return sample.mean_and_error()[1]

    def confidence_limit(self, sample: Sample, sign: int, bound: float | Floats) -> Floats:
        """Return the furthest null in this direction whose value reaches the bound."""
        mean, error = sample.mean_and_error()
        worst, best = np.full(sample.runs, -1 + 1e-9), np.maximum(sign * mean, -1 + 2e-9)
        guess = best - bound * np.hypot(error, bound / np.maximum(sample.counts.sum(axis=0), 1) / 2)
        return sign * falling_root(
            lambda null, runs: self.value(sample.take(runs), sign, null) - of_runs(bound, runs),
            worst,
            best,
            guess,
        )

    def _gains(self, sample: Sample, sign: int, null: float | Floats) -> Floats:
        worst_loss = self.largest_unit * (sample.worst(sign) + null)
        sums = sample.sums - sign * null * sample.sizes if np.any(null) else sample.sums
        return np.asarray(sums / (sign * worst_loss))

    def _log_wealth(self, sample: Sample, gains: Floats) -> Floats:
        total, squares = sample.total(gains) - PSEUDO_UNIT, sample.squares(gains) + PSEUDO_UNIT
        # This start is already the answer for wins, ties and losses.
        stake = np.clip(total / squares, 0, 1 - PSEUDO_UNIT / (squares + np.abs(total) + 1))
        low, high, moving = np.zeros_like(stake), np.ones_like(stake), total > 0
        while moving.any():
            ratios = gains / (1 + stake * gains)
            pole = 1 / (1 - stake)
            slope = sample.total(ratios) - PSEUDO_UNIT * pole
            curvature = sample.squares(ratios) + PSEUDO_UNIT * pole * pole
            # Newton's decrement: log wealth is within about this of its maximum.
            moving &= (slope * slope > 1e-13 * curvature) & (high - low > 1e-14)
            if not moving.any():
                break
            low, high = np.where(slope > 0, stake, low), np.where(slope > 0, high, stake)
            # Newton's step on (1 - stake) * slope, which has no pole at a stake of 1.
            with np.errstate(divide="ignore", invalid="ignore"):
                proposal = stake + slope / (curvature + slope * pole)
            proposal = np.where((low < proposal) & (proposal < high), proposal, (low + high) / 2)
            stake = np.where(moving, proposal, stake)
        return sample.total(np.log1p(stake * gains)) + PSEUDO_UNIT * np.log1p(-stake)


class EProcess(LikelihoodRatio):
    """The e-process is an even mixture of fixed stakes.

    Under the null, its wealth ever reaches 1 / level with chance at most level (Ville's inequality), whatever
    the distribution of the differences and however often one looks.
    """

    _pseudo_unit, _has_floor = 0.0, False

    def _log_wealth(self, sample: Sample, gains: Floats) -> Floats:
        return mixed_log_wealth(sample, gains)


def mixed_log_wealth(sample: Sample, gains: Floats) -> Floats:
    each = np.array([sample.total(np.log1p(stake * gains)) for stake in STAKES])
    most = each.max(axis=0)
    return np.asarray(most + np.log(np.exp(each - most).mean(axis=0)))


class ExactBinomial(LikelihoodRatio):
    """For units that are all -1 or +1, this is the exact binomial tail as a z value.

    Its confidence limits are Clopper and Pearson's. It never exceeds the plain likelihood ratio's root
    (Zubkov and Serov 2013), so the same ceiling screens it.
    """

    _pseudo_unit, _has_floor = 0.0, False

    def value(self, sample: Sample, sign: int, null: float | Floats) -> Floats:
        wins, losses = (sample.total((side * sample.sums > 0).astype(float)) for side in (sign, -sign))
        tail = np.where(
            wins > 0, betainc(np.maximum(wins, 1), losses + 1, np.clip((1 + null) / 2, 0, 1)), 1.0
        )
        return np.asarray(np.clip(-ndtri(tail), 0, NEVER - 1))


class WithinItems(LikelihoodRatio):
    """The ratio for `Sample.of_passes`, in which an item that has always won can still lose outright.

    That is a fall of 2, so the unmet outcome that the half unit stands for is twice as large.
    """

    def _gains(self, sample: Sample, sign: int, null: float | Floats) -> Floats:
        return np.asarray((sign * sample.sums - null * sample.sizes) / (2 * self.largest_unit))


class WithoutReplacement(LikelihoodRatio):
    """The profile likelihood ratio of having drawn these units from a list whose gains sum to zero.

    With a share f of the list drawn and a rate t, the log ratio sums t x + log(1 + (1 - f) / f (1 - exp(-t x)))
    over the gains x. It tends to the ordinary ratio as f falls, and is certain once every unit is in.
    """

    _pseudo_unit, _has_floor = 0.0, False

    def __init__(self, largest_unit: int, population: int) -> None:
        super().__init__(largest_unit)
        self.population = population

    def value(self, sample: Sample, sign: int, null: float | Floats) -> Floats:
        gains, unseen = self._gains(sample, sign, null), self._unseen(sample)
        total = sample.total(gains)
        value = np.where((total > _ROUNDING) & (unseen == 0), NEVER, 0.0)
        runs = np.flatnonzero((total > _ROUNDING) & (unseen > 0))
        if len(runs):
            sample, gains = sample.take(runs), gains if gains.shape[1] == 1 else gains[:, runs]
            root = np.sqrt(2 * np.maximum(self._log_wealth(sample, gains), 0))
            # Holding the value under the ceiling of `may_reach` costs next to nothing, and makes that ceiling true.
            highest = (gains * (sample.counts > 0)).max(axis=0)
            room = (sample.squares(gains) - highest * total[runs]) * unseen[runs]
            value[runs] = np.minimum(root, total[runs] / np.sqrt(np.maximum(room, _ROUNDING**2)))
        return value

    def may_reach(
        self, sample: Sample, sign: int, null: float | Floats, bound: float | Floats
    ) -> tuple[Ints, Floats]:
        shrinking = np.sqrt(self._unseen(sample))
        runs, ceilings = super().may_reach(sample, sign, null, bound * shrinking)
        return runs, np.where(shrinking[runs] > 0, ceilings / np.maximum(shrinking[runs], _ROUNDING), NEVER)

    def confidence_limit(self, sample: Sample, sign: int, bound: float | Floats) -> Floats:
        limit = super().confidence_limit(sample, sign, bound)
        return np.where(self._unseen(sample) == 0, sample.mean_and_error()[0], limit)

    def information(self, sample: Sample, null: float) -> Floats:
        return np.asarray(super().information(sample, null) / np.maximum(self._unseen(sample), _ROUNDING))

    def error(self, sample: Sample) -> Floats:
        return np.asarray(super().error(sample) * np.sqrt(self._unseen(sample)))

    def _unseen(self, sample: Sample) -> Floats:
        return np.asarray(1 - sample.counts.sum(axis=0) / self.population)

    def _log_wealth(self, sample: Sample, gains: Floats) -> Floats:
        unseen, total = self._unseen(sample), sample.total(gains)
        odds, highest_rate = unseen / (1 - unseen), -np.log(unseen)

        def slope(share: Floats, runs: Ints) -> Floats:
            """The factor 1 - share takes out the pole at the highest rate."""
            rate, part = share * highest_rate[runs], gains if gains.shape[1] == 1 else gains[:, runs]
            pulls, unmet = (_pull(rate * each, odds[runs]) for each in (part, -1.0))
            return np.asarray(
                (total[runs] + sample.take(runs).total(part * pulls) - PSEUDO_UNIT * unmet) * (1 - share)
            )

        guess = total * (1 - unseen) / (unseen * (sample.squares(gains) + PSEUDO_UNIT) * highest_rate)
        low, high = np.zeros_like(total), np.full_like(total, 1 - _ROUNDING)
        rate = falling_root(slope, low, high, np.minimum(guess, 0.9)) * highest_rate
        met, unmet = (np.log1p(-odds * np.expm1(-rate * each)) for each in (gains, -1.0))
        return np.asarray(rate * total + sample.total(met) + PSEUDO_UNIT * unmet)


def _pull(exponent: Floats, odds: Floats) -> Floats:
    shrunk = odds * np.exp(-exponent)
    return np.asarray(shrunk / (1 + odds - shrunk))


class EProcessWithoutReplacement(WithoutReplacement):
    """Each look's units bet against the mean that the null leaves to the units not yet seen.

    This is the bet of Waudby-Smith and Ramdas (2020), placed a look at a time. A product of factors drawn
    without replacement is expected to be at most the product of their means (Maclaurin's inequality), so
    wealth is a supermartingale and Ville's inequality applies.
    """

    def _log_wealth(self, sample: Sample, gains: Floats) -> Floats:
        starts = list(sample.look_starts)
        units, totals = (np.add.reduceat(each, starts) for each in (sample.counts, sample.counts * gains))
        left = self.population - (units.cumsum(axis=0) - units)
        means = np.maximum((totals - totals.cumsum(axis=0)) / left, _ROUNDING - 1)
        means = np.repeat(means, np.diff([*starts, len(gains)]), axis=0)
        return mixed_log_wealth(sample, (gains - means) / (1 + means))
