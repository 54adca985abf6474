"""Exact binomial and multinomial draws by table look-up, faster than NumPy's for short looks."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from optstop_engine.arrays import Floats, Ints
from optstop_engine.special import gammaln, xlog1py, xlogy

_MOST_TRIALS = 511
"""Larger tables no longer fit in a processor's cache."""
_REACH = 8.0
"""Counts further than this many standard deviations from their mean are left out."""
_BUCKET_BITS = 10
_UNIFORM_BITS = 32


class HashedStream:
    """These random numbers are SHAKE-128 of a counter, so no library's release can change a plan's sizes."""

    def __init__(self) -> None:
        self._counter = 0

    def uniform(self, count: int) -> Ints:
        self._counter += 1
        return np.frombuffer(
            hashlib.shake_128(b"lookseal sizing %d" % self._counter).digest(4 * count), "<u4"
        )


Source = np.random.Generator | HashedStream


def _uniform(source: Source, count: int) -> Ints:
    if isinstance(source, HashedStream):
        return source.uniform(count)
    return source.bit_generator.random_raw((count + 1) // 2).view(np.uint32)[:count]


def binomial_pmf(successes: Ints, trials: int | Ints, chance: float) -> Floats:
    failures = np.maximum(trials - successes, 0)
    ways = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(failures + 1)
    pmf = np.exp(np.minimum(ways + xlogy(successes, chance) + xlog1py(failures, -chance), 0))
    return np.asarray(pmf * (successes <= trials))


@lru_cache(maxsize=64)
def _table(size: int, chance: float) -> tuple[Ints, Ints]:
    """Lay the distribution functions for fewer than `size` trials end to end, with a guide to them.

    The guide holds the answer for each bucket of uniform numbers, or -1 where a step falls inside it.
    """
    trials = np.arange(size)[:, None]
    cdf = np.minimum(binomial_pmf(trials.T, trials, chance).cumsum(axis=1), 1)
    steps = np.rint(np.where(trials >= trials.T + 1, cdf, 1) * 2**_UNIFORM_BITS).astype(np.int64)
    steps = (steps + (trials << _UNIFORM_BITS)).ravel()
    shift = _UNIFORM_BITS - _BUCKET_BITS
    per_bucket = np.bincount(steps >> shift, minlength=(size << _BUCKET_BITS) + 1)
    guide = (np.cumsum(per_bucket) % size).astype(np.int16)
    guide[steps[steps & ((1 << shift) - 1) != 0] >> shift] = -1
    return steps, guide


@lru_cache(maxsize=256)
def _long_table(trials: int, chance: float) -> tuple[int, Ints]:
    """Return the least likely-enough count of one binomial, and its distribution function from there."""
    counts = likely_counts(trials, chance)
    cdf = binomial_pmf(counts, trials, chance).cumsum()
    return int(counts[0]), np.rint(cdf / cdf[-1] * 2**_UNIFORM_BITS).astype(np.int64)


def likely_counts(trials: int, chance: float) -> Ints:
    reach = _REACH * (trials * chance * (1 - chance)) ** 0.5 + _REACH
    return np.arange(max(0, int(trials * chance - reach)), min(trials, int(trials * chance + reach)) + 1)


def binomial(rng: Source, trials: Ints, most: int, chance: float) -> Ints:
    """Draw once for each of `trials`, none of which is above `most`."""
    if most > _MOST_TRIALS:
        blocks, rest = np.divmod(trials, _MOST_TRIALS + 1)
        total, uniform = (
            binomial(rng, rest, _MOST_TRIALS, chance).astype(np.int64),
            _uniform(rng, len(trials)),
        )
        for count in np.flatnonzero(np.bincount(blocks)).tolist():
            least, steps = _long_table(count * (_MOST_TRIALS + 1), chance)
            places = np.flatnonzero(blocks == count)
            total[places] += least + np.searchsorted(steps, uniform[places], side="right")
        return total
    size = max(16, 1 << most.bit_length())
    steps, guide = _table(size, chance)
    uniform = _uniform(rng, len(trials))
    bucket = trials.astype(np.intp)
    bucket <<= _BUCKET_BITS
    bucket += uniform >> (_UNIFORM_BITS - _BUCKET_BITS)
    drawn = guide.take(bucket)
    unsure = np.flatnonzero(drawn < 0)
    keys = (trials[unsure].astype(np.int64) << _UNIFORM_BITS) + uniform[unsure]
    drawn[unsure] = np.searchsorted(steps, keys, side="right") % size
    return drawn


def multinomial(rng: Source, trials: Ints, most: int, chances: Sequence[float]) -> list[Ints]:
    """Count each outcome, as a chain of binomials. Every chance must be positive."""
    counts = []
    for place, chance in enumerate(chances[:-1]):
        counts.append(binomial(rng, trials, most, round(chance / sum(chances[place:]), 12)))
        trials = trials - counts[-1]
    return [*counts, trials]


def without_replacement(rng: Source, pool: Floats, count: int) -> Floats:
    """Take `count` units from each run's pool, which holds so many of each kind: (kind, run)."""
    assert isinstance(rng, np.random.Generator), "sizing never draws from a finite pool"
    kinds = pool.astype(np.int64)
    taken, others, wanted = np.empty_like(pool), kinds.sum(axis=0), np.full(pool.shape[1], count)
    for place, held in enumerate(kinds[:-1]):
        others -= held
        taken[place] = drawn = rng.hypergeometric(held, others, wanted)
        wanted -= drawn
    taken[-1] = wanted
    return taken
