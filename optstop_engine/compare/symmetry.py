"""Many candidates that are all alike cost the calibration gate no more than a few.

Among alike comparisons, each further one adds no more to the chance of any false claim than the one before. So the
gate runs a sample of them, each at its own level, and scales their error rate up by the share of alpha that they hold.
"""

import math
from collections.abc import Sequence

from optstop_engine.compare.tables import GATE_RUNS
from plans.family import ResolvedComparison

_WIDTH = 15
"""The gate runs about this many main comparisons at once, where symmetry allows."""
_FEWEST_ERRORS = 200
"""A sample is large enough to be allowed this many errors. Fewer would need a design level far under alpha."""


def gate_sample(comparisons: Sequence[ResolvedComparison], alpha: float) -> tuple[int, ...]:
    """Return the places of the main comparisons that stand for all, or nothing if the gate must run each."""
    kinds: dict[ResolvedComparison, list[int]] = {}
    for index, each in enumerate(comparisons):
        if not each.guardrail:
            kinds.setdefault(each.model_copy(update={"baseline": "", "candidate": ""}), []).append(index)
    # The family is so many copies of one block, which holds each kind in its proportion.
    copies = math.gcd(*map(len, kinds.values()))
    block = sum(map(len, kinds.values())) // copies
    taken = max(_WIDTH // block, math.ceil(copies * _FEWEST_ERRORS / (alpha * GATE_RUNS)))
    if taken >= copies:
        return ()
    return tuple(sorted(index for kind in kinds.values() for index in kind[: len(kind) // copies * taken]))


def sample_share(comparisons: Sequence[ResolvedComparison], sample: Sequence[int]) -> float:
    """Return the share of alpha that a sample holds."""
    return len(sample) / sum(each.guardrail is None for each in comparisons) if sample else 1.0
