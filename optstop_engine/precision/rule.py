"""The precision rule decides when one group stops, for a batch of runs."""

from typing import Any, NamedTuple, get_args

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints, take
from optstop_engine.decision import Decision
from optstop_engine.precision.forecast import ITEM_SHARE, expected_widths, target_widths
from optstop_engine.precision.guard import MIN_REPEATS
from optstop_engine.precision.layout import Layout
from optstop_engine.precision.measure import Measurement
from optstop_engine.precision.mode import Peak
from optstop_engine.precision.quantiles import Ends
from optstop_engine.precision.readings import GroupReadings
from optstop_engine.precision.result import GroupResult, Shadow
from optstop_engine.precision.sample import GroupSample, GroupScores
from plans import Items, ResolvedPlan
from plans.precision import Estimand, ResolvedGroup

ROUNDING = 1e-12
"""Ends move out by this, so that a finished run's point interval holds its mean however that is summed."""


class GroupState(NamedTuple):
    decision: Ints
    widths: Floats
    """The guard had these widths at the latest looks, oldest first: (run, stable_window)."""
    item_epochs: Ints
    """Each item stopped after these epochs, or has the plan's: (run, item). It is empty without item_delta."""
    shadow_look: Ints
    """In shadow mode, this look would have ended the group. It is 0 until then."""
    shadow_decision: Ints


class _Progress(NamedTuple):
    """A look finds how far each run has come: (run,)."""

    precise: Flags
    settled: Flags
    """With target mode, the entropy is known well enough."""
    sampled_enough: Flags
    """Only the trials without a score can be keeping the interval from its target."""
    width: Floats


class GroupRule:
    """In every method, `ranks` are (run, item) and looks count from 1."""

    def __init__(
        self, plan: ResolvedPlan, group: ResolvedGroup, items: Items, proxy: Floats | None = None
    ) -> None:
        assert plan.precision is not None
        self.terms, self.key = plan.precision, group.key
        self.method, self._widens = plan.precision.methods[group.method], plan.methods.widens_strata
        self._caps = (plan.failures.max_failed, plan.failures.max_abstained)
        self._compared = plan.family is not None
        self.last_look = len(self.method.looks)
        self.layout = Layout(
            items,
            plan.epochs,
            self.method.strata,
            whole_clusters=self.terms.estimand == "population",
            interleaved=plan.family is None,
            proxy=proxy,
        )
        self._trials = np.array([0, *self.method.looks])

    def start(self, runs: int) -> GroupState:
        stoppable = self.layout.size if self.terms.item_delta else 0
        return GroupState(
            decision=np.zeros(runs, dtype=np.int8),
            widths=np.zeros((runs, self.terms.stable_window)),
            item_epochs=np.full((runs, stoppable), self.layout.epochs, dtype=np.int16),
            shadow_look=np.zeros(runs, dtype=int),
            shadow_decision=np.zeros(runs, dtype=np.int8),
        )

    def ranks(self, item_keys: Ints, cluster_keys: Ints) -> Ints:
        return self.layout.ranks(item_keys, cluster_keys)

    def depth(self, ranks: Ints, state: GroupState, looks: Ints) -> Ints:
        """Return the epochs of each item that each run's look uses: (run, item)."""
        if self.terms.shadow:
            return self.layout.depth(ranks, self._trials[looks])
        return self.pruned_depth(ranks, state, looks)

    def pruned_depth(self, ranks: Ints, state: GroupState, looks: Ints) -> Ints:
        """Return the depth with item stops obeyed, which shadow mode only records."""
        depth = self.layout.depth(ranks, self._trials[looks])
        return np.minimum(depth, state.item_epochs) if self.terms.item_delta else depth

    def step(self, ranks: Ints, state: GroupState, look: int, scores: GroupScores) -> GroupState:
        """Take one look at runs that are all open."""
        looks = np.full(len(ranks), look)
        if not self.terms.shadow:
            return self._decide(self.read(self.pruned_depth(ranks, state, looks), scores), state, look)
        state = take(state, np.arange(len(ranks)))  # a copy
        watched = np.flatnonzero(state.shadow_look == 0)
        if len(watched):
            readings = self.read(self.pruned_depth(ranks, state, looks), scores).take(watched)
            would = self._decide(readings, take(state, watched), look)
            state.widths[watched], state.item_epochs[watched] = would.widths, would.item_epochs
            state.shadow_decision[watched] = would.decision
            state.shadow_look[watched] = np.where(would.decision == Decision.CONTINUE, 0, look)
        if look == self.last_look:
            readings = self.read(self.depth(ranks, state, looks), scores)
            state.decision[:] = np.select(
                [self._past_caps(readings, self.layout.trials), self._progress(readings).precise],
                [Decision.INVALID, Decision.STOP_PRECISION],
                Decision.MAX_SAMPLE,
            )
        return state

    def read(self, depth: Ints, scores: GroupScores) -> GroupReadings:
        sample = GroupSample(depth, scores.lowest)
        return GroupReadings(Measurement(self.terms, self.method, self.layout, sample, self._widens), scores)

    def _decide(self, readings: GroupReadings, state: GroupState, look: int) -> GroupState:
        sample, planned = readings.sample, self.layout.trials
        precise, settled, sampled_enough, width = self._progress(readings)
        widths = np.column_stack([state.widths[:, 1:], width])
        item_epochs, exhausted = state.item_epochs, sample.trials == planned
        if self.terms.item_delta:
            item_epochs = self._stop_items(readings, item_epochs, self.terms.item_delta)
            exhausted = (sample.depth == item_epochs).all(axis=1)
        # An outage may pass, so missing trials end a group only if a flawless rest could not make up for them.
        past_caps = self._past_caps(readings, sample.trials)
        invalid = past_caps & (exhausted | (sampled_enough & self._past_caps(readings, planned)))
        out_of_reach = readings.faults.unknown >= target_widths(self.terms, readings.observed) * planned
        stable = settled | self._flat(readings, widths, look)
        stable |= sampled_enough & out_of_reach & (self.method.stable_slope > 0)
        decision = np.select(
            [invalid, past_caps, precise, exhausted, stable],
            [
                Decision.INVALID,
                Decision.CONTINUE,
                Decision.STOP_PRECISION,
                Decision.MAX_SAMPLE,
                Decision.STOP_STABLE,
            ],
            Decision.CONTINUE,
        )
        return state._replace(decision=decision.astype(np.int8), widths=widths, item_epochs=item_epochs)

    def _past_caps(self, readings: GroupReadings, trials: Floats | int) -> Flags:
        faults, (max_failed, max_abstained) = readings.faults, self._caps
        return (faults.failed > max_failed * trials) | (faults.abstained > max_abstained * trials)

    def _progress(self, readings: GroupReadings) -> _Progress:
        terms, sample = self.terms, readings.sample
        targets = target_widths(terms, readings.observed)
        if self.method.target == "mode":
            mode, entropy = readings.peak()
            # The floor keeps a handful of equal scores from passing for a certain mode.
            width = np.maximum(mode.width, 1 / (self.method.score.span * np.sqrt(sample.trials)))
            peaked = (width < targets) & (entropy.estimate <= terms.max_entropy)
            settled = entropy.width < terms.entropy_delta * targets / terms.delta
            return _Progress(peaked, settled, peaked | settled, width)
        width = readings.guarded(terms.estimand).width
        # The interval contains the guard's, so the model is fitted only where the guard is narrow enough.
        precise = width < targets
        if precise.any():
            precise[precise] = readings.take(precise).intervals(terms.estimand)[0].width < targets[precise]
        return _Progress(
            precise, np.zeros(sample.runs, dtype=bool), width - readings.missing < targets, width
        )

    def _flat(self, readings: GroupReadings, widths: Floats, look: int) -> Flags:
        """Flag the runs whose width has levelled off, and is not projected to reach its target."""
        window, sample = self.terms.stable_window, readings.sample
        # A run with nothing but the lowest score is still waiting for a rare success, however flat its width.
        flat = (sample.observed > 0) & (look >= window and self.method.target == "mean")
        if not flat.any():
            return flat
        targets = target_widths(self.terms, readings.observed)
        threshold = self.method.stable_slope * targets / self.terms.delta
        # The newer half must be as flat as the whole, or the fall may be steepening again.
        for span in (window, window // 2):
            trials = self._trials[look - span + 1 : look + 1]
            centred = trials - trials.mean()
            flat &= np.abs((widths[:, -span:] * centred).sum(axis=1)) < threshold * (centred @ centred)
        if flat.any():
            flat &= self._projected(readings, widths[:, -1], np.full(sample.runs, look))[:, -1] >= targets
        return flat

    def _stop_items(self, readings: GroupReadings, item_epochs: Ints, item_delta: float) -> Ints:
        sample, epochs = readings.sample, readings.sample.epochs
        widths, means = readings.item_widths()
        narrow = (epochs > 1) & (widths < target_widths(self.terms, means) * item_delta / self.terms.delta)
        stopped = item_epochs.copy()
        stopped[sample.run[narrow], sample.item[narrow]] = epochs[narrow]
        return stopped

    def _projected(self, readings: GroupReadings, width: Floats, looks: Ints) -> Floats:
        """Return the width expected at every look, if trials go missing as they have so far: (run, look)."""
        guard, sample, missing = readings.lowest.guard, readings.sample, readings.missing
        guessed = np.where(sample.trials - sample.items_seen < MIN_REPEATS, ITEM_SHARE * guard.within, 0)
        between, within = guard.between + guessed, guard.within - guessed
        widths = expected_widths(self.terms, self.layout, self._trials[1:], guard.mean, between, within)
        present = widths[np.arange(len(looks)), looks - 1]
        projected: Floats = widths * (np.maximum(width - missing, 0) / np.maximum(present, ROUNDING))[:, None]
        return projected + missing[:, None]

    def blank(self) -> GroupResult:
        return GroupResult(**self._labels(self.terms.delta), decision="CONTINUE", trials=0)

    def results(self, ranks: Ints, state: GroupState, looks: Ints, scores: GroupScores) -> list[GroupResult]:
        """Return one result for each run, at that run's own last look."""
        readings = self.read(self.depth(ranks, state, looks), scores)
        sample, missing = readings.sample, readings.missing
        ended = state.decision != Decision.CONTINUE
        estimands: tuple[Estimand, ...] = get_args(Estimand) if ended.any() else (self.terms.estimand,)
        means = dict(zip(estimands, readings.intervals(*estimands), strict=True))
        peak = readings.peak() if self.method.target == "mode" else None
        ends = peak.mode if peak else means[self.terms.estimand]
        targets = target_widths(self.terms, readings.observed)
        needed = self._still_needed(readings, ends.width, looks, targets, peak) if not ended.all() else []
        shadows = self._shadows(ranks, state, scores)
        stopped = (state.item_epochs < self.layout.epochs).sum(axis=1)
        results = []
        for run in range(sample.runs):
            fields = self._labels(targets[run]) | self._figures(ends, run, whole=peak is not None)
            if missing[run] == 1:
                fields["estimate"] = None
            if not ended[run]:
                fields |= needed[run]
            elif missing[run] < 1:
                fields["intervals"] = {name: self._figures(each, run) for name, each in means.items()}
            if peak:
                fields["entropy"] = {name: each[run] for name, each in peak.entropy._asdict().items()}
            results.append(
                GroupResult(
                    **fields,
                    decision=_name(state.decision[run]),
                    trials=int(sample.trials[run]),
                    items=int(sample.items_seen[run]),
                    items_stopped=int(stopped[run]),
                    missing_share=missing[run],
                    retried_share=readings.faults.retried[run] / sample.trials[run],
                    shadow=shadows.get(run),
                )
            )
        return results

    def _still_needed(
        self, readings: GroupReadings, width: Floats, looks: Ints, targets: Floats, peak: Peak | None
    ) -> list[dict[str, Any]]:
        ahead = np.arange(1, self.last_look + 1) > looks[:, None]
        if peak:  # the entropy's path is the one that narrows steadily
            projected = peak.entropy.width[:, None] * np.sqrt(self._trials[looks, None] / self._trials[1:])
            targets = targets * self.terms.entropy_delta / self.terms.delta
        else:
            projected = self._projected(readings, width, looks)
        reached = ahead & (projected < targets[:, None])
        reachable = reached.any(axis=1)
        last = np.where(reachable & (not self.terms.shadow), reached.argmax(axis=1) + 1, self.last_look)
        return [
            {"trials_needed": int(trials), "width_reachable": bool(flag)}
            for trials, flag in zip(self._trials[last] - self._trials[looks], reachable, strict=True)
        ]

    def _shadows(self, ranks: Ints, state: GroupState, scores: GroupScores) -> dict[int, Shadow]:
        runs = np.flatnonzero(state.shadow_look)
        if not len(runs):
            return {}
        readings = self.read(self.pruned_depth(ranks, state, state.shadow_look), scores).take(runs)
        modal = self.method.target == "mode"
        ends = readings.peak().mode if modal else readings.intervals(self.terms.estimand)[0]
        return {
            run: Shadow(
                **self._figures(ends, place, whole=modal),
                decision=_name(state.shadow_decision[run]),
                look=int(state.shadow_look[run]),
                trials=int(readings.sample.trials[place]),
            )
            for place, run in enumerate(runs.tolist())
        }

    def _labels(self, target: float) -> dict[str, Any]:
        score = self.method.score
        return {
            "key": self.key,
            "planned_trials": self.layout.trials,
            "compared": self._compared,
            "notation": score.notation if self.method.target == "mean" else "plain",
            "credibility": self.terms.credibility,
            "quantity": self.method.target,
            "estimand": "population" if self.method.target == "mode" else self.terms.estimand,
            "target_width": target * score.span,
        }

    def _figures(self, ends: Ends, run: int, whole: bool = False) -> dict[str, Any]:
        scaled = (ends.estimate[run], max(ends.low[run] - ROUNDING, 0), min(ends.high[run] + ROUNDING, 1))
        score = self.method.score
        values = [score.min + score.span * float(value) for value in scaled]
        return dict(zip(Ends._fields, map(round, values) if whole else values, strict=True))


def _name(code: int) -> Any:
    return Decision(code).name
