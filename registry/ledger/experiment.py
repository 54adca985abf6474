"""One experiment, as its documents add up."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from optstop_engine import schedule
from optstop_engine.arrays import Flags, Ints
from optstop_engine.compare import ComparisonResult
from optstop_engine.decide import decide
from optstop_engine.design import Design
from optstop_engine.outcome import (
    ExperimentState,
    Heading,
    Outcome,
    Result,
    blank_outcome,
    describe,
)
from optstop_engine.precision import GroupResult
from optstop_engine.state import State
from optstop_engine.window import Status, Window
from plans import Items, digest
from registry.formats.looks import FORMATS, Look, LookInputs, Roots, Seal
from registry.ledger import proxies, receipts, storing
from registry.ledger.attempts import Attempts
from registry.ledger.discrepancies import Discrepancies
from registry.ledger.grid import Grid
from registry.ledger.log import Kind, Record
from registry.ledger.registration import Opening, ReadBlob
from registry.ledger.series import require_experiment
from registry.proof.envelope import Envelope

_BYTES_PER_CELL, _BYTES_PER_ATTEMPT = 100, 32


class Due(NamedTuple):
    """The trials that a look adds, the attempt of each that counts (from 0), and where that stands."""

    trials: Ints
    layers: Ints
    status: Ints


class ExperimentLedger(Grid):
    def __init__(self, record: Record, read: ReadBlob) -> None:
        """Start from the registration. `apply` takes in the rest."""
        self.opening = Opening(record)
        self.registration = self.opening.registration
        items = self.opening.item_bytes(read)
        plan = self.opening.plan
        design = Design(plan, Items.parse(items), proxies.read_proxies(plan, read, proxies.digests(plan)))
        self.memory = (
            len(record.document)
            + len(items)
            + _BYTES_PER_CELL * len(design.items) * len(design.items.columns)
        )
        self.memory += _BYTES_PER_ATTEMPT * design.size * ((design.plan.failures.retries or 0) + 1)
        """An estimate of the bytes that it holds."""
        super().__init__(design, bytes.fromhex(self.registration.nonce), self.registration.dropped)
        self.format = FORMATS[self.plan.format_version]
        self.planned_at = self.registration.planned_at or record.entry.time
        self.attempts = Attempts(self.design, self.planned_at)
        reused, inherited = self.opening.inherited(self, read)
        self.registration = self.registration.model_copy(update={"reused": reused})
        if reused:
            self.attempts.inherit(inherited, reused)
        self.on_file = proxies.on_file(self.design, inherited)
        self.discrepancies = Discrepancies()
        self.last_entry = record.entry
        self._records: dict[Kind, list[Record]] = {}
        self.retried: dict[int, int] = {}
        """The attempt that counts, for each trial where that is not the first."""
        self._described: Outcome | None = None
        self._due: dict[tuple[int, int], Ints] = {}

    @property
    def name(self) -> str:
        return self.plan.experiment

    @property
    def registrant(self) -> str:
        return self.opening.record.header.actor

    @property
    def position(self) -> int:
        return self.last_entry.index

    def records(self, kind: Kind) -> Sequence[Record]:
        """Return the documents other than receipts and discrepancies, which are too large to keep."""
        return self._records.get(kind, ())

    def apply(self, records: Sequence[Record]) -> None:
        """Take in documents that are known to follow the protocol, in log order.

        Receipts go first and together. Looks and seals only narrow what is accepted, so that changes nothing.
        """
        bodies = [record.body for record in records if record.entry.kind == "receipts"]
        if bodies:
            self.admit(receipts.decode(bodies))
        for record in records:
            self.note(record)

    def note(self, record: Record) -> None:
        """Take in a document. Of receipts it notes only the position: `admit` takes their content."""
        self.last_entry = record.entry
        if record.entry.kind == "discrepancies":
            self.discrepancies.add(receipts.decode([record.body]))
        elif record.entry.kind != "receipts":
            self.memory += len(record.document)
            self._records.setdefault(record.entry.kind, []).append(record)
        if record.entry.kind == "seal":
            for derived in ("seal", "outcome"):
                self.__dict__.pop(derived, None)
        if record.entry.kind == "look":
            added = self._due.get((1, self.attempts.censored))
            if added is None:
                self.__dict__.pop("used", None)
            else:  # cheaper than laying out the schedule again
                self.used[added] = True
            for derived in ("last_look", "state", "outcome"):
                self.__dict__.pop(derived, None)
            self._due.clear()
            if self.attempts.status[1:].any() and self.last_look:
                self.retried.update(self.last_look.terms.retried)

    def reused_receipts(self, read: ReadBlob) -> pl.DataFrame:
        return self.opening.inherited(self, read)[1]

    def admit(self, batch: pl.DataFrame) -> Ints:
        require_experiment(self.plan)
        # Without retries a used trial has ended, and nothing can follow an ended attempt.
        retrying = self.plan.failures.retries or (batch["attempt"] > 1).any()
        used = self.used if retrying else np.broadcast_to(False, self.design.size)
        return self.attempts.admit(batch, used, self.sealed)

    @cached_property
    def last_look(self) -> Look | None:
        looks = self.records("look")
        return self.format.look.model_validate_json(looks[-1].line) if looks else None

    @property
    def look_digest(self) -> str | None:
        return digest(self.records("look")[-1].line) if self.last_look else None

    @cached_property
    def state(self) -> State:
        if self.last_look is None:
            return State.start(self.design)
        return storing.state_of(self.design, self.last_look)

    @cached_property
    def used(self) -> Flags:
        """The trials that the looks so far have used."""
        return self._within(0)

    @property
    def sealed(self) -> bool:
        return bool(self.records("seal"))

    @cached_property
    def seal(self) -> Seal | None:
        if not self.sealed:
            return None
        return self.format.seal.model_validate(
            Envelope.parse(self.records("seal")[0].line).statement().predicate
        )

    @property
    def seal_subjects(self) -> dict[str, str]:
        look = {"look": self.look_digest} if self.look_digest else {}
        return {"plan": self.registration.plan_digest, **look}

    @property
    def collected(self) -> bool:
        return bool(
            self.attempts.requested or self.attempts.unrequested or (self.plan.amends and self.attempts.ended)
        )

    @property
    def has_unused(self) -> bool:
        """Say whether some scores were handed in that no look has used."""
        return self.attempts.ended > self.outcome.trials and bool(
            (self.attempts.status[0][~self.used] == Status.OK).any()
        )

    @property
    def formal(self) -> bool:
        return not (self.plan.exploratory or self.attempts.predates_plan)

    @property
    def provenance(self) -> Literal["live", "imported"]:
        attempts, reused = self.attempts, self.registration.reused
        live = (
            (attempts.requested or reused) and not attempts.unrequested and all(each.live for each in reused)
        )
        return "live" if live else "imported"

    def spends_alpha(self, *, closing: bool = False) -> bool:
        """Say whether it holds a share of its family's alpha.

        A formal plan does from registration on, unless it is abandoned before anyone can have learnt from it.
        An exploratory one does once it has results, or its best candidate could be registered afterwards.
        """
        if self.plan.family is None:
            return False
        if self.plan.exploratory:
            return self.collected
        return self.collected or bool(self.records("shown")) or not (closing or self.sealed)

    @property
    def ready(self) -> bool:
        return not self.sealed and bool(self.attempts.ended) and bool((self.due().status >= Status.OK).all())

    @cached_property
    def outcome(self) -> Outcome:
        outcome = (
            storing.outcome_of(self.design, self.last_look) if self.last_look else blank_outcome(self.design)
        )
        return outcome.ended() if self.finished_early else outcome

    @property
    def finished_early(self) -> bool:
        """Say whether it was sealed on its author's word, with its open questions left undecided."""
        seal = self.seal
        return seal is not None and seal.result.state == "SEALED" and seal.reason is not None

    def projected_groups(self) -> list[GroupResult]:
        """Return the groups with a forecast for each open one. No look stores that, since it decides nothing."""
        if self.sealed or not (self.last_look and self.state.open_groups.any()):
            return self.outcome.groups
        if self._described is None or self._described.looks != self.outcome.looks:
            (self._described,) = describe(self.design, self.order, self.state, self.window(), self.outcome)
        return [
            stored.model_copy(update=fresh.model_dump(include={"trials_needed", "width_reachable"}))
            for stored, fresh in zip(self.outcome.groups, self._described.groups, strict=True)
        ]

    def refuted(self) -> list[ComparisonResult]:
        """Return the shown claims that the used receipts contradict, also where the plan's method let them pass."""
        results = self.outcome.comparisons
        if self.design.family and not self.plan.methods.withholds_refuted and self.last_look:
            window = self.window()
            used = schedule.depth(self.design, self.order, self.state, window.status)
            listed = [[each] for each in results]
            checked = self.design.family.without_refuted(self.order, self.state, window, used, listed)
            results = [each for (each,) in checked]
        return [each for each in results if each.refuted]

    def history(self) -> list[Outcome]:
        """Return the outcome of each look."""
        looks = (self.format.look.model_validate_json(record.line) for record in self.records("look"))
        return [storing.outcome_of(self.design, look) for look in looks]

    @property
    def phase(self) -> ExperimentState:
        if self.sealed:
            return "SEALED" if self.state.finished[0] or self.finished_early else "ABANDONED"
        return "LOOK_READY" if self.ready else "COLLECTING" if self.collected else "REGISTERED"

    def result(self, phase: ExperimentState | None = None) -> Result:
        outcome = self.outcome.ended() if phase == "SEALED" else self.outcome
        reused = int(self.used[self.attempts.reused].sum()) if self.registration.reused else 0
        return Result(**dict(outcome), **dict(self.heading(phase)), trials_reused=reused)

    def sealed_result(self, phase: ExperimentState | None = None) -> Any:
        """Return the result as this experiment's format stores it."""
        return storing.freeze(self.format.result, self.result(phase))

    def heading(self, phase: ExperimentState | None = None) -> Heading:
        return Heading(
            experiment=self.name,
            state=phase or self.phase,
            formal=self.formal,
            provenance=self.provenance,
        )

    def due(self, ahead: int = 1) -> Due:
        """Return what the look `ahead` from now adds to the one before it, if nothing stops meanwhile."""
        key = (ahead, self.attempts.censored)
        if key not in self._due:
            before = self.used if ahead == 1 else self._within(ahead - 1)
            self._due[key] = np.flatnonzero(self._within(ahead) & ~before)
        trials, status = self._due[key], self.attempts.status
        layers = np.zeros(len(trials), dtype=int)
        for layer in range(len(status) - 1):
            here = np.flatnonzero(layers == layer)
            layers[here[self.attempts.retrying(layer, trials[here])]] += 1
        return Due(trials, layers, status[layers, trials])

    def window(self, due: Due | None = None) -> Window:
        """Return every trial's counting attempt. It holds scores that no look has used yet."""
        attempts, shape = self.attempts, (1, *self.design.shape)
        later = self.retried | (dict(_retried(due)) if due else {})
        trials, layers = np.array(list(later), dtype=int), np.array(list(later.values()), dtype=int) - 1

        def counting(by_attempt: np.ndarray) -> np.ndarray:
            values = by_attempt[0].copy() if later else by_attempt[0]
            values[trials] = by_attempt[layers, trials]
            return np.asarray(values.reshape(shape))

        status, retried = counting(attempts.status), None
        if len(attempts.status) > 1:
            censored = self._first_status().reshape(shape) == Status.CENSORED
            status = np.where(censored, np.uint8(Status.CENSORED), status)
            retried = np.zeros(shape, dtype=bool)
            earlier = np.arange(len(attempts.status))[:, None] < layers
            retried.reshape(-1)[trials] = (earlier & (attempts.status[:, trials] == Status.FAILED)).any(
                axis=0
            )
        first = None
        if self.design.judged:
            recorded = self.plan.family is not None and self.plan.family.display == "recorded"
            first = counting(attempts.candidate_first) if recorded else self.candidate_first[None]
        promoting = None
        if len(attempts.promoting):
            promoting = np.zeros(shape, dtype=bool)
            promoting.reshape(-1)[attempts.promoting] = True
        usage = {name: counting(values) for name, values in attempts.replies.metrics.items()}
        score, failed_by = counting(attempts.score), counting(attempts.failed_by)
        in_hand = status >= Status.OK if self.plan.methods.uses_trials_in_hand else None
        return Window(
            self.design, status, score, first, retried, usage, promoting, failed_by, in_hand, self.on_file
        )

    def terms(self, due: Due, window: Window) -> LookInputs:
        """The roots depend on what the trials scored, never on when or how their receipts came."""
        before = self.last_look.terms.roots if self.last_look else Roots()
        status = window.status.reshape(-1)[due.trials]
        score = window.score.reshape(-1)[due.trials] + 0.0  # no negative zero
        usage = [
            np.nan_to_num(each.reshape(-1)[due.trials], nan=-1).astype("<f8")
            for each in window.usage.values()
        ]
        blamed = [window.failed_by.reshape(-1)[due.trials]] if self.plan.methods.blames_failures else []
        trials = due.trials.astype("<u8")
        shown = [] if window.candidate_first is None else [window.candidate_first.reshape(-1)[due.trials]]
        return LookInputs(
            plan_digest=self.registration.plan_digest,
            ordinal=self.state.look + 1,
            previous=self.look_digest,
            generation=self.registration.generation,
            judge=(self.plan.judge and self.plan.judge.release) or self.attempts.sources.get(("judge", "")),
            roots=Roots(
                data=_chain(before.data, trials, status, score.astype("<f8"), *usage, *blamed),
                attempts=_chain(before.attempts, trials, (due.layers + 1).astype("u1")),
                randomisation=_chain(before.randomisation or self.registration.nonce, trials, *shown),
                censors=_chain(before.censors, trials[status == Status.CENSORED]),
            ),
            retried=_retried(due),
        )

    def next_look(self) -> Look:
        """Return the look that is ready, computed but not committed."""
        due = self.due()
        window = self.window(due)
        state = decide(self.design, self.order, self.state, window)
        earlier = self.outcome if self.last_look else None
        (outcome,) = describe(self.design, self.order, state, window, earlier)
        self._described = outcome
        return storing.freeze_look(self.format.look, self.terms(due, window), outcome, state)

    def counted(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Keep those of this experiment's receipts that the looks used."""
        trials = batch["trial"].to_numpy()
        attempt = np.ones(self.design.size, dtype=np.uint8)
        attempt[list(self.retried)] = list(self.retried.values())
        ended = batch["status"].is_in(receipts.ENDED).to_numpy()
        keep = self.used[trials] & ended & (batch["attempt"].to_numpy() == attempt[trials])
        return batch.filter(pl.Series(keep)).drop("reason")

    def _first_status(self) -> Ints:
        """A censor on any attempt censors the trial."""
        status = self.attempts.status
        if len(status) == 1 or not self.attempts.censored:
            return np.asarray(status[0])
        return np.where((status == Status.CENSORED).any(axis=0), np.uint8(Status.CENSORED), status[0])

    def _within(self, ahead: int) -> Flags:
        status = self._first_status().reshape(1, *self.design.shape)
        epochs = schedule.depth(self.design, self.order, self.state, status, ahead)
        return schedule.trials_within(self.design, epochs).ravel()


def _retried(due: Due) -> tuple[tuple[int, int], ...]:
    again = due.layers > 0
    return tuple(zip(due.trials[again].tolist(), (due.layers[again] + 1).tolist(), strict=True))


def _chain(before: str, *columns: np.ndarray) -> str:
    return hashlib.sha256(
        bytes.fromhex(before) + b"".join(column.tobytes() for column in columns)
    ).hexdigest()
