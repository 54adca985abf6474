"""The procedure that names one of many models within a margin of the best, and ranks them all."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints
from optstop_engine.compare import ComparisonResult, FamilyState
from optstop_engine.compare.evidence import Known, Sample
from optstop_engine.decision import Decision
from optstop_engine.order import Order
from optstop_engine.procedures.base import FamilyProcedure, Findings, Remedies, Scenario
from optstop_engine.procedures.compare import CompareProcedure
from optstop_engine.selection.predictors import known_scenarios
from optstop_engine.selection.resolve import asking_better, one_pair, resolve_selection
from optstop_engine.selection.result import RankedModel, Selection
from optstop_engine.selection.rule import AHEAD, SelectionRule
from optstop_engine.selection.scores import UnitScores
from optstop_engine.selection.simulate import selection_scenarios
from optstop_engine.selection.sizes import detectable_lead, planned_lead, size_selection
from optstop_engine.space import TrialSpace
from optstop_engine.state import State
from optstop_engine.window import Window
from plans import BadInput, Items, Plan, ResolvedPlan
from plans.family import ResolvedFamily


class BestProcedure(FamilyProcedure):
    @staticmethod
    def serves(plan: Plan | ResolvedPlan) -> bool:
        return plan.family is not None and plan.family.selects

    @staticmethod
    def resolve(plan: Plan, items: Items, sections: Mapping[str, Any]) -> dict[str, Any]:
        return {"family": resolve_selection(plan, items)}

    @cached_property
    def rule(self) -> SelectionRule:
        return SelectionRule(self.family)

    def futile_stops(self, family: FamilyState) -> Iterator[tuple[list[int], Flags]]:
        """Yield the named model with the baseline. A model that was dropped is behind, which is no giving up."""
        for model, stopped in enumerate(
            ((family.shown_at > 0) & (family.decision == Decision.STOP_FUTILITY)).T
        ):
            yield [0, model], stopped

    def blank(self) -> Findings:
        rows = [
            RankedModel(model=each.candidate, lowest_place=self.rule.models)
            for each in self.family.comparisons
        ]
        return {"selection": Selection(**_terms(self.family), ranking=rows)}

    def findings(
        self, order: Order, state: State, window: Window, used: Ints, earlier: Findings
    ) -> list[Findings]:
        chosen, wins = (
            _selections(self, order, state, window, used),
            self._against_baseline(order, state, window),
        )
        return [{"selection": each, "comparisons": wins.get(run, [])} for run, each in enumerate(chosen)]

    def _against_baseline(
        self, order: Order, state: State, window: Window
    ) -> dict[int, list[ComparisonResult]]:
        """Return the named model's comparison with the baseline, in the runs that have one and named another."""
        assert state.family is not None
        named, found = (state.family.shown_at > 0).argmax(axis=1), {}
        for model in np.unique(named[named > 0]).tolist() if self.family.baseline is not None else ():
            seen, looks = self._pair(window, 0, model), state.comparison_looks[:, model] * (named == model)
            own, baseline = state.family.decision[:, [model, 0]].T[..., None]
            decision = np.where(baseline == Decision.INVALID, baseline, own)
            won = decision == Decision.STOP_EFFICACY
            ending = FamilyState(decision, won * looks[:, None], won * 1.0, won * 0.0)
            results = CompareProcedure(seen.design).results(order, seen, 0, ending, looks)
            for run, result in zip(np.flatnonzero(looks).tolist(), results, strict=True):
                # That estimate undoes one comparison's stopping, and knows nothing of the choice among many.
                found[run] = [result.model_copy(update={"adjusted_estimate": None})]
        return found

    def pairwise(self, pilot: Window) -> Window:
        """Narrow the pilot to its two best models, since a selection's cost lies with the closest rivals."""
        means = [-pilot.full_effect(index)[0] for index in range(self.rule.models)]
        return self._pair(pilot, *sorted(np.argsort(means, kind="stable")[:2].tolist()))

    def _pair(self, window: Window, baseline: int, candidate: int) -> Window:
        """Return the window as that of an ordinary comparison, of whether one model is better than another."""
        design = self.design
        pair = asking_better(one_pair(self.family, baseline, candidate))
        two = TrialSpace(design.plan.model_copy(update={"family": pair, "precision": None}), design.items)
        arms = [design.arms.index(arm) for arm in two.arms]
        retried = None if window.retried is None else window.retried[:, arms]
        status, score, failed_by = window.status[:, arms], window.score[:, arms], window.failed_by[:, arms]
        scores = {arms.index(arm): each for arm, each in window.on_file.scores.items() if arm in arms}
        on_file = window.on_file._replace(scores=scores)
        return Window(two, status, score, retried=retried, failed_by=failed_by, on_file=on_file)

    def scenarios(self, pilot: Window | None = None, ties: bool = False) -> list[Scenario]:
        if pilot is not None or ties:
            raise BadInput(
                "Under question: best, `replay` tries own results, and abstentions are never ties."
            )
        family = self.anonymous
        return [*selection_scenarios(family, planned_lead(family)), *known_scenarios(family)]

    @property
    def planned_effect(self) -> tuple[str, float]:
        return "min_effect", planned_lead(self.anonymous)

    def remedies(self) -> Remedies:
        return Remedies(detectable_lead(self.anonymous))

    def sizing(self, price: float | None, known: Mapping[str, float]) -> dict[str, Any]:
        return {"selection": size_selection(self.family, self.design.plan.failures.max_failed)}


def _selections(
    best: BestProcedure, order: Order, state: State, window: Window, used: Ints
) -> list[Selection]:
    rule, family, looks = best.rule, state.family, state.comparison_looks
    assert family is not None
    runs, units = np.arange(order.runs), np.array(rule.looks)
    arms, rows = [each.arms[0] for each in best.design.comparisons], best.design.comparisons[0].rows
    trials, unchanging = used.sum(axis=2, dtype=int), [window.unchanging(used, arm, rows) for arm in arms]
    # These read past the last look of a dropped model, so every figure below takes only a model's own prefix.
    evidence = [best.evidence(order, window, each, looks.max(), runs) for each in range(rule.models)]
    scores, named = UnitScores(evidence), family.shown_at > 0
    dropped = (family.decision == Decision.STOP_FUTILITY) & ~named
    items = _totals(scores.sizes[:, None], units)
    scored = _totals(np.stack([each.observed.sizes.T for each in evidence], axis=1), units)
    means = _totals(scores.merits([each.observed for each in evidence]), units) / np.where(
        scored, scored, np.nan
    )
    merits = _estimates(means, looks, named, dropped)
    missing = (1 - _at(scored, looks) / _at(items, looks)).round(9) + 0.0
    ended = np.logical_not(state.open_comparisons.any(axis=1))
    highest, lowest = _places(rule, scores, looks, dropped, ended)
    first = rule.family.comparisons[0]
    estimates = first.origin + first.scale * (merits - 0.5)
    statuses = np.where(named, "named", np.where(dropped, "dropped", "remaining"))
    ranks = np.lexsort((-np.nan_to_num(merits, nan=-1).round(9), ~named))
    known = sorted({kind for each in rule.family.comparisons for kind in each.known})
    worth = _worth(rule, scores, looks, ranks).tolist() if known else [None] * order.runs
    found = []
    for run, places in enumerate(ranks):
        ranking = [
            RankedModel(
                model=rule.family.comparisons[model].candidate,
                estimate=None if np.isnan(estimates[run, model]) else estimates[run, model],
                trials=trials[run, arms[model]],
                units=units[looks[run, model] - 1],
                status=statuses[run, model].item(),
                highest_place=highest[run, model],
                lowest_place=lowest[run, model],
                missing=missing[run, model],
            )
            for model in places.tolist()
        ]
        found.append(
            Selection(
                **_terms(rule.family),
                best=ranking[0].model if named[run].any() else None,
                decision=_decision(family.decision[run], named[run].any()),
                units=units[looks[run].max() - 1],
                unchanging=[
                    rule.family.comparisons[model].candidate for model in places if unchanging[model][run]
                ],
                known=known,
                known_gain=worth[run],
                ranking=ranking,
            )
        )
    return found


def _worth(rule: SelectionRule, scores: UnitScores, looks: Ints, ranks: Ints) -> Floats:
    """Return how many plain units each one of the two first models' units is worth, with their known scores."""

    def gain(sample: Sample, known: Known | None) -> Floats:
        adjusted = rule.paired(sample, known).observed
        return np.asarray(rule.sampling.plain_units(adjusted, sample) / sample.counts.sum(axis=0))

    last = np.take_along_axis(looks, ranks[:, :2], axis=1).min(axis=1)
    gains = np.ones(len(last))
    for look in np.unique(last).tolist():
        runs = np.flatnonzero(last == look)
        gains[runs] = scores.test(gain, runs, ranks[runs, 0], ranks[runs, 1], rule.looks[look - 1])
    return gains


def _terms(family: ResolvedFamily) -> dict[str, Any]:
    first = family.comparisons[0]
    return {
        "baseline": family.baseline,
        "margin": (family.margin or 0.0) * abs(first.scale),
        "estimand": family.estimand,
        "task_weights": "stated" if isinstance(family.task_weights, dict) else family.task_weights,
        "item_weights": family.item_weights,
        "reducer": family.reducer,
        "epochs": family.epochs,
        "confidence": round(1 - family.alpha / family.generations, 12),
        "higher_is_better": first.scale > 0,
        "notation": first.notation,
        "max_units": first.looks[-1],
    }


def _decision(decisions: Ints, named: bool) -> Any:
    if named:
        return Decision.STOP_EFFICACY.name
    return next(
        each.name for each in (Decision.CONTINUE, Decision.INVALID, Decision.MAX_SAMPLE) if each in decisions
    )


def _totals(values: Floats, units: Ints) -> Floats:
    """Sum (run, model, unit) up to each look that it reaches: (run, model, look)."""
    return values.cumsum(axis=2)[..., units[units <= values.shape[2]] - 1]


def _at(totals: Floats, looks: Ints) -> Floats:
    """Pick from (run or 1, model or 1, look) each model's figure at its look: (run, model)."""
    return np.take_along_axis(totals, looks[..., None] - 1, axis=2)[..., 0]


def _estimates(means: Floats, looks: Ints, named: Flags, dropped: Flags) -> Floats:
    """A dropped model ran only the first units, which may be easy or hard, so it is placed by its gap to the leader."""
    own = _at(means, looks)
    leader = np.where(named, 2.0, np.where(dropped, -2.0, np.nan_to_num(own, nan=-1).round(9))).argmax(axis=1)
    leaders = means[np.arange(len(leader)), leader][:, None]
    shift = _at(leaders, looks.max(axis=1, keepdims=True)) - _at(leaders, looks)
    return np.asarray((own + np.nan_to_num(shift)).clip(0, 1))


def _places(
    rule: SelectionRule, scores: UnitScores, looks: Ints, dropped: Flags, ended: Flags
) -> tuple[Ints, Ints]:
    """Return each model's highest and lowest possible place, from every pair's last look together.

    Each end of one model's range rests on its K - 1 comparisons, which share alpha as those of the rule do.
    """
    models, units = rule.models, np.array(rule.looks)
    ahead = np.zeros((len(looks), models, models), dtype=bool)
    together = np.minimum(looks[:, :, None], looks[:, None, :]) * ended[:, None, None]
    worst, best = _totals(scores.worst, units), _totals(scores.best, units)
    for look in np.unique(together[together > 0]).tolist():
        leading = worst[:, :, None, look - 1] > best[:, None, :, look - 1]
        runs, model, rival = np.nonzero((together == look) & leading)
        if len(runs):
            check = partial(rule.reaches, claim=AHEAD, look=look)
            ahead[runs, model, rival] = scores.test(check, runs, model, rival, units[look - 1])
    # The true best is never dropped, so a model that outlasts all of the others is ahead of them.
    ahead |= ~dropped[:, :, None] & dropped[:, None, :] & (dropped.sum(axis=1) == models - 1)[:, None, None]
    for _ in range(models.bit_length()):  # whatever is ahead of a model is ahead of those behind it
        ahead |= ahead.astype(np.float32) @ ahead.astype(np.float32) > 0
    ahead &= ~ahead.transpose(0, 2, 1)
    highest, lowest = np.maximum(1 + ahead.sum(axis=1), 1 + dropped), models - ahead.sum(axis=2)
    return highest, np.maximum(highest, lowest)
