"""The procedure that decides each of a family's comparisons, with a baseline or with a number."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from optstop_engine.arrays import Flags, Ints, take
from optstop_engine.compare import ComparisonResult, FamilyRule, FamilyState, resolve_family, sizing
from optstop_engine.compare.power import alone, detectable_effect, needed_units, with_disagreement
from optstop_engine.compare.questions import question_of
from optstop_engine.compare.scenarios import MissingData, null_scenarios, own_scenarios, power_scenario
from optstop_engine.compare.tables import with_bounds
from optstop_engine.decision import Decision
from optstop_engine.order import Order
from optstop_engine.pilot import pilot_units
from optstop_engine.procedures.base import FamilyProcedure, Findings, Remedies, Scenario
from optstop_engine.procedures.details import details
from optstop_engine.procedures.limits import in_own_units
from optstop_engine.procedures.refuting import withhold_refuted
from optstop_engine.schedule import comparison_depth
from optstop_engine.state import State
from optstop_engine.window import Window
from plans import Items, Plan, ResolvedPlan
from plans.family import ResolvedFamily


class CompareProcedure(FamilyProcedure):
    separable = True

    @staticmethod
    def serves(plan: Plan | ResolvedPlan) -> bool:
        return plan.family is not None and not plan.family.selects

    @staticmethod
    def resolve(plan: Plan, items: Items, sections: Mapping[str, Any]) -> dict[str, Any]:
        return {"family": resolve_family(plan, items)}

    @cached_property
    def rule(self) -> FamilyRule:
        return FamilyRule(self.family)

    def futile_stops(self, family: FamilyState) -> Iterator[tuple[list[int], Flags]]:
        for index, decision in enumerate(family.decision.T):
            yield [index], decision == Decision.STOP_FUTILITY

    def blank(self) -> Findings:
        return {"comparisons": [self.rule.blank(index) for index in range(len(self.family.comparisons))]}

    def findings(
        self, order: Order, state: State, window: Window, used: Ints, earlier: Findings
    ) -> list[Findings]:
        assert state.family is not None
        by_comparison = []
        for index in range(len(self.family.comparisons)):
            kept = earlier["comparisons"][index] if earlier else None
            if kept is None or kept.decision == "CONTINUE" or kept.refuted:
                looks = state.comparison_looks[:, index]
                by_comparison.append(self.results(order, window, index, state.family, looks))
            else:  # its candidate passes only once its last guardrail is shown
                passes = bool(self.rule.promotable(state.family, index)[0])
                by_comparison.append([kept.model_copy(update={"promotable": passes})])
        for comparison, results in zip(self.design.comparisons, by_comparison, strict=True):
            if used.max() > 1 and not results[0].metric:
                flags = {arm: window.unchanging(used, arm, comparison.rows) for arm in comparison.arms}
                for run, result in enumerate(results):
                    result.unchanging = [self.design.arms[arm].model for arm in flags if flags[arm][run]]
        if self.design.plan.methods.withholds_refuted:
            by_comparison = self.without_refuted(order, state, window, used, by_comparison)
        return [{"comparisons": list(results)} for results in zip(*by_comparison, strict=True)]

    def results(
        self, order: Order, window: Window, index: int, state: FamilyState, looks: Ints
    ) -> list[ComparisonResult]:
        """Describe one comparison at each run's own last look. Runs whose look is 0 are left out."""
        results: dict[int, ComparisonResult] = {}
        for look in np.unique(looks[looks > 0]).tolist():
            runs = np.flatnonzero(looks == look)
            evidence = self.evidence(order, window, index, look, runs)
            sequence = order.unit_sequences[index][runs]
            described = details(window, index, sequence, look, runs)
            if evidence.unadjusted is not None:
                sampling = self.rule.samplings[index]
                plain_units = sampling.plain_units(evidence.observed, evidence.unadjusted).round()
                for each, units in zip(described, plain_units.astype(int).tolist(), strict=True):
                    each |= {"known": list(sampling.comparison.known), "plain_units": units}
            found = self.rule.results(take(state, runs), index, look, evidence, described)
            found = in_own_units(window, self.rule, index, sequence, look, runs, evidence, found)
            results.update(zip(runs.tolist(), found, strict=True))
        return [results[run] for run in sorted(results)]

    def without_refuted(
        self, order: Order, state: State, window: Window, used: Ints, results: list[list[ComparisonResult]]
    ) -> list[list[ComparisonResult]]:
        if not (self.family.guardrails or self.design.groups or self.family.pairs == "all"):
            return results  # no model runs on after its claim has closed
        checked = [list(each) for each in results]
        for index, each in enumerate(results):
            if any(result.conclusion == "shown" for result in each):
                own = comparison_depth(
                    self.design, order, index, state.comparison_looks[:, index], window.status
                )
                checked[index] = withhold_refuted(window, index, each, used, own)
        for members in self.rule.hypotheses.values():
            for run in range(order.runs):
                if any(checked[index][run].refuted for index in members):
                    for index in members:
                        checked[index][run] = checked[index][run].model_copy(update={"promotable": False})
        return checked

    def scenarios(self, pilot: Window | None = None, ties: bool = False) -> list[Scenario]:
        family, plan, judged = self.anonymous, self.design.plan, self.design.judged
        failures = plan.failures
        if judged and plan.methods.blames_failures:  # the judge can fail, which is nobody's wrong answer
            failures = failures.model_copy(update={"counts_as": "unknown"})
        scenarios = [power_scenario(family), *null_scenarios(family, MissingData(failures, judged), ties)]
        if pilot is not None:
            pilots = [pilot_units(pilot, index) for index in range(len(family.comparisons))]
            scenarios += own_scenarios(family, pilots)
        return [*scenarios]

    @property
    def planned_effect(self) -> tuple[str, float]:
        return question_of(self.family).sized_by, self.family.min_effect

    @property
    def plain_family(self) -> ResolvedFamily:
        return with_bounds(super().plain_family)

    def remedies(self) -> Remedies:
        single = alone(self.anonymous)
        guessed = single.guessed_disagreement and (question_of(single).paired or single.graded)
        fewest = needed_units(with_disagreement(single, 1e-6)) if guessed else None
        return Remedies(detectable_effect(single), needed_units(single), fewest)

    def sizing(self, price: float | None, known: Mapping[str, float]) -> dict[str, Any]:
        return {"family": sizing(self.design.plan, self.design.items, price, known)}
