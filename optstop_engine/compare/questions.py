"""Each question as one-sided claims."""

from typing import NamedTuple

import numpy as np

from optstop_engine.compare.statistic import Claim
from plans.family import ResolvedFamily


class Test(NamedTuple):
    """One claim, or two of which either or both must be shown at the same look."""

    claims: tuple[Claim, ...]
    both: bool = False

    @property
    def chances(self) -> int:
        """The ways to be wrong, over which an error rate is split."""
        return 1 if self.both else len(self.claims)

    @property
    def combine(self) -> np.ufunc:
        return np.minimum if self.both else np.maximum


def efficacy_test(family: ResolvedFamily) -> Test:
    null = -(family.margin or 0.0)
    if family.question in ("superiority", "non_inferiority"):
        return Test((Claim(1, null),))
    return Test((Claim(1, null), Claim(-1, null)), both=family.question == "equivalence")


def futility_test(family: ResolvedFamily) -> Test:
    """The mirror image: that the difference falls short of what the power was planned for."""
    null = -family.min_effect
    if family.question in ("superiority", "non_inferiority"):
        return Test((Claim(-1, null),))
    return Test((Claim(-1, null), Claim(1, null)), both=family.question == "two_sided")
