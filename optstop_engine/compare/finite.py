"""These statistics are about the mean of a fixed list of units, sampled without replacement."""

import numpy as np

from optstop_engine.arrays import Floats, Ints
from optstop_engine.compare.boundaries import NEVER
from optstop_engine.compare.evidence import Sample
from optstop_engine.compare.roots import falling_root
from optstop_engine.compare.statistic import PSEUDO_UNIT, LikelihoodRatio, mixed_log_wealth

_ROUNDING = 1e-9


class WithoutReplacement(LikelihoodRatio):
    """This is the profile likelihood ratio of having drawn these units from a list whose gains sum to zero.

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
            room = (sample.total(gains * gains) - highest * total[runs]) * unseen[runs]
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

        guess = total * (1 - unseen) / (unseen * (sample.total(gains * gains) + PSEUDO_UNIT) * highest_rate)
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
