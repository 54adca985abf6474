"""The interface of a procedure, and what those that decide a family share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypedDict

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints, put, take
from optstop_engine.compare import ComparisonResult, Evidence, FamilyState
from optstop_engine.compare.evidence import PlainUnits
from optstop_engine.compare.known import without_known
from optstop_engine.compare.power import anonymous
from optstop_engine.compare.simulate import Tally
from optstop_engine.compare.statistic import LikelihoodRatio
from optstop_engine.decision import Decision
from optstop_engine.order import Order
from optstop_engine.precision import GroupResult
from optstop_engine.schedule import comparison_depth, trials_within
from optstop_engine.selection.result import Selection
from optstop_engine.space import TrialSpace
from optstop_engine.state import State
from optstop_engine.window import Window
from plans import Items, Plan, ResolvedPlan
from plans.family import ResolvedFamily


class Findings(TypedDict, total=False):
    """The fields of an outcome that a procedure fills."""

    groups: list[GroupResult]
    comparisons: list[ComparisonResult]
    selection: Selection | None


class Rule(Protocol):
    """A family's decision rule, as live looks and simulations both call it."""

    statistics: list[LikelihoodRatio]
    shares: Floats

    def evidence(self, index: int, units: PlainUnits) -> Evidence: ...
    def step(self, state: FamilyState, look: int, evidence: Sequence[Evidence | None]) -> FamilyState: ...


class Scenario(Protocol):
    """A world with a known truth, in which the calibration gate runs a rule."""

    @property
    def name(self) -> str: ...

    @property
    def share(self) -> float:
        """The share of alpha that takes part, and stands for the rest in its proportion."""

    @property
    def width(self) -> int:
        """The comparisons in one run."""

    def seconds(self, family: ResolvedFamily) -> float:
        """Estimate one run's processor time on a laptop, as if it never stopped early."""

    def rule(self, family: ResolvedFamily) -> Rule: ...
    def run(self, rule: Any, runs: int, rng: np.random.Generator) -> Tally: ...


class Remedies(NamedTuple):
    """Values that would give a family its power, each on its own. None means that there is none."""

    effect: float | None
    units: int | None = None
    units_if_alike: int | None = None
    """The units that would do if the models seldom disagree, where the disagreement is only a guess."""


class Procedure(ABC):
    """One way of deciding when to stop. A design's procedures share its trials, and none reads another's verdict."""

    def __init__(self, design: TrialSpace) -> None:
        self.design = design

    @staticmethod
    @abstractmethod
    def serves(plan: Plan | ResolvedPlan) -> bool:
        """Tell whether a plan asks for this procedure."""

    @staticmethod
    @abstractmethod
    def resolve(plan: Plan, items: Items, sections: Mapping[str, Any]) -> dict[str, Any]:
        """Return its section of the resolved plan by name, given those that are resolved so far."""

    @abstractmethod
    def step(self, order: Order, state: State, window: Window) -> State:
        """Return the state after this procedure's part of the next look."""

    @abstractmethod
    def blank(self) -> Findings:
        """Return the findings before the first look."""

    @abstractmethod
    def findings(
        self, order: Order, state: State, window: Window, used: Ints, earlier: Findings
    ) -> list[Findings]:
        """Return each run's findings.

        `used` holds the epochs that the looks used: (run, arm, item). `earlier` is empty, or holds a single run's
        findings at the look before, of which the terminal ones need not be worked out again.
        """

    def scenarios(self, pilot: Window | None = None, ties: bool = False) -> list[Scenario]:
        """Return the gate's scenario for power and then its nulls, or none if no error rate is promised.

        `pilot` adds nulls in the shape of its results. With `ties`, abstentions are wrongly read as ties.
        """
        return []

    @abstractmethod
    def sizing(self, price: float | None, known: Mapping[str, float]) -> dict[str, Any]:
        """Return its part of a plan's check by name, given a trial's price and each model's share that is on file."""


class FamilyProcedure(Procedure):
    """A procedure that makes claims at an error rate, on the units of a family's comparisons."""

    separable = False
    """Each comparison is decided on its own, so it can be followed under another method."""

    def __init__(self, design: TrialSpace) -> None:
        super().__init__(design)
        assert design.plan.family is not None
        self.family = design.plan.family

    @cached_property
    def anonymous(self) -> ResolvedFamily:
        """The family's statistical design alone, which is all that the gate depends on."""
        return anonymous(self.family)

    @property
    @abstractmethod
    def rule(self) -> Rule: ...

    @property
    @abstractmethod
    def planned_effect(self) -> tuple[str, float]:
        """The field of the plan that the power is for, and its value."""

    @abstractmethod
    def remedies(self) -> Remedies: ...

    def step(self, order: Order, state: State, window: Window) -> State:
        assert state.family is not None
        due, look = state.open_comparisons, state.look + 1
        runs = np.flatnonzero(due.any(axis=1))
        if not len(runs):
            return state
        evidence = [
            self.evidence(order, window, index, look, runs) if is_due else None
            for index, is_due in enumerate(map(np.any, due.T))
        ]
        family = put(state.family, runs, self.rule.step(take(state.family, runs), look, evidence))
        looks = state.comparison_looks + due
        if window.in_hand is not None:
            family = self._going_on(order, window, window.in_hand, family, due, looks + 1)
        return replace(state, family=family, comparison_looks=looks)

    @abstractmethod
    def futile_stops(self, family: FamilyState) -> Iterator[tuple[list[int], Flags]]:
        """Yield the comparisons that give up together, and the runs in which they have."""

    def _going_on(
        self, order: Order, window: Window, in_hand: Flags, family: FamilyState, due: Flags, looks: Ints
    ) -> FamilyState:
        """Undo this look's futility stops where the next `looks` cost nothing. Alpha never counts on those stops."""

        def held(index: int) -> Flags:
            comparison = self.design.comparisons[index]
            depth = comparison_depth(self.design, order, index, looks[:, index], window.status)
            its = in_hand[:, list(comparison.arms)][:, :, comparison.rows]
            return np.asarray((its | ~trials_within(self.design, depth)[:, None]).all(axis=(1, 2, 3, 4)))

        decision = family.decision.copy("F")
        for indexes, stopped in self.futile_stops(family):
            if (stopped := stopped & due[:, indexes].all(axis=1)).any():
                free = np.all([stopped, *map(held, indexes)], axis=0)
                decision[np.ix_(free, indexes)] = Decision.CONTINUE
        return family._replace(decision=decision)

    def evidence(self, order: Order, window: Window, index: int, look: int, runs: Ints) -> Evidence:
        """Return what one comparison knows at a look, in some of the runs."""
        return self.rule.evidence(index, window.units(index, order.unit_sequences[index][runs], look, runs))

    @property
    def plain_family(self) -> ResolvedFamily:
        """The family as it would be without known scores, on the same looks."""
        return without_known(self.family)

    def pairwise(self, pilot: Window) -> Window:
        """Return the pilot results as the comparisons whose disagreement sizes the family."""
        return pilot

    def without_refuted(
        self, order: Order, state: State, window: Window, used: Ints, results: list[list[ComparisonResult]]
    ) -> list[list[ComparisonResult]]:
        """Take back the claims that the used trials refute, and their candidate's pass: (comparison, run)."""
        return results
