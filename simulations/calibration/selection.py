"""The calibration gate tries a plan with `question: best` in these worlds, whose first model is the true best."""

from typing import NamedTuple

import numpy as np

from optstop_engine.selection.rule import SelectionRule
from optstop_engine.selection.simulate import simulate
from optstop_engine.selection.worlds import Kind, World, planned, trailing
from plans.family import ResolvedFamily

_FEW_DISAGREEMENTS, _MOST_DISAGREEMENTS = 0.05, 0.5
_RARE_LOSSES = 0.05


class SelectionScenario(NamedTuple):
    name: str
    world: World
    share: float = 1.0
    """Every model takes part, since the rule compares them with each other."""

    @property
    def width(self) -> int:
        return len(self.world.means)

    def run(self, rule: SelectionRule, runs: int, rng: np.random.Generator) -> tuple[int, int]:
        """Return the runs with any false claim, and those that named a right model and showed its win."""
        ran = simulate(rule, self.world, runs, rng)
        return int(ran.wrong(rule.family, self.world).sum()), int(
            ran.successes(rule.family, self.world).sum()
        )


def selection_scenarios(family: ResolvedFamily, lead: float) -> list[SelectionScenario]:
    """Return the world that the power is for, in which one model has this `lead`, and then the nulls.

    A run errs if it names a model outside the margin or drops the true best. A baseline is the true best, so
    any win over it is false too. A near tie is at its hardest when the gap has shrunk to nothing.
    """
    others, margin = len(family.comparisons) - 1, family.margin or 0.0
    worlds = {
        "power": planned(family, lead),
        "all others just outside the margin": trailing(
            family, [(1, 0), (others, margin)], family.disagreement
        ),
        "many near ties": trailing(family, [(1 + others, 0)], _MOST_DISAGREEMENTS),
        "half near ties and half just outside the margin, seldom disagreeing": trailing(
            family, [(1 + others // 2, 0), (others - others // 2, margin)], _FEW_DISAGREEMENTS
        ),
    }
    if family.graded:
        steady = Kind(1, 0.0, 1 - _RARE_LOSSES)
        worlds["near ties with small gains and 5% total losses"] = World((steady, Kind(others, _RARE_LOSSES)))
    return [SelectionScenario(*each) for each in worlds.items()]
