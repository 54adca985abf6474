"""Exact binomial and multinomial draws by table look-up, faster than NumPy's for short looks."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from optstop_engine.arrays import Floats, Ints

_MOST_TRIALS = 511
"""Larger tables no longer fit in a processor's cache."""
_BUCKET_BITS = 10
_UNIFORM_BITS = 32


def binomial_pmf(successes: Ints, trials: int | Ints, chance: float) -> Floats:
    failures = np.maximum(trials - successes, 0)
    ways = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(failures + 1)
    pmf = np.exp(np.minimum(ways + xlogy(successes, chance) + xlog1py(failures, -chance), 0))
    return np.asarray(pmf * (successes <= trials))


@lru_cache(maxsize=64)
def _table(size: int, chance: float) -> tuple[Ints, Ints]:
    """The distribution functions for fewer than `size` trials laid end to end, and a guide to them.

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


def binomial(rng: np.random.Generator, trials: Ints, most: int, chance: float) -> Ints:
    """One draw for each of `trials`, none of which is above `most`."""
    if most > _MOST_TRIALS:
        return rng.binomial(trials, chance)
    size = max(16, 1 << most.bit_length())
    steps, guide = _table(size, chance)
    uniform = rng.bit_generator.random_raw((len(trials) + 1) // 2).view(np.uint32)[: len(trials)]
    bucket = trials.astype(np.intp)
    bucket <<= _BUCKET_BITS
    bucket += uniform >> (_UNIFORM_BITS - _BUCKET_BITS)
    drawn = guide.take(bucket)
    unsure = np.flatnonzero(drawn < 0)
    keys = (trials[unsure].astype(np.int64) << _UNIFORM_BITS) + uniform[unsure]
    drawn[unsure] = np.searchsorted(steps, keys, side="right") % size
    return drawn


def multinomial(rng: np.random.Generator, trials: Ints, most: int, chances: Sequence[float]) -> list[Ints]:
    """Counts for each outcome, as a chain of binomials. Every chance must be positive."""
    counts = []
    for place, chance in enumerate(chances[:-1]):
        counts.append(binomial(rng, trials, most, round(chance / sum(chances[place:]), 12)))
        trials = trials - counts[-1]
    return [*counts, trials]
