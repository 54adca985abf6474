"""The gate's nulls for a selection with known scores, which act on one pair of models at a time."""

from typing import NamedTuple

import numpy as np

from optstop_engine.compare.predictors import known_cases
from optstop_engine.compare.questions import question_of
from optstop_engine.compare.rule import StoppingRule
from optstop_engine.compare.scenarios import ComparisonScenario
from optstop_engine.compare.simulate import Tally
from optstop_engine.compare.tables import with_bounds
from optstop_engine.selection.resolve import asking_better, one_pair
from plans.family import ResolvedFamily


class PairScenario(NamedTuple):
    """One pair under one of the rule's two claims, with all of alpha.

    At its own share a pair errs too seldom for the gate's runs to measure.
    """

    name: str
    pair: ResolvedFamily
    case: ComparisonScenario
    share: float = 1.0
    width: int = 1

    def seconds(self, family: ResolvedFamily) -> float:
        return self.case.seconds(self.pair)

    def rule(self, family: ResolvedFamily) -> StoppingRule:
        return self.case.rule(self.pair)

    def run(self, rule: StoppingRule, runs: int, rng: np.random.Generator) -> Tally:
        return self.case.run(rule, runs, rng)


def known_scenarios(family: ResolvedFamily) -> list[PairScenario]:
    if not any(each.known for each in family.comparisons):
        return []
    terms = {"design_alpha": family.design_alpha, "concludes_opposite": False}
    near = with_bounds(one_pair(family, 0, 1).model_copy(update=terms), p_values=False)
    return [
        PairScenario(f"{claim}: {name}", pair, ComparisonScenario(name, {0: population}))
        for claim, pair in (("a tied pair", asking_better(near)), ("a pair just outside the margin", near))
        for name, population in known_cases(question_of(pair)).items()
    ]
