"""Walk one experiment's documents, and require each to be what the protocol would have written."""

import json
import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol

import polars as pl

from optstop_engine.design import MAX_TRIALS
from optstop_engine.outcome import Result
from plans import Items, digest
from plans.public import ITEMS
from registry.audit.findings import checking, require, require_intact
from registry.audit.log import Log
from registry.audit.reuse import check_reuse
from registry.audit.rounding import NUDGE, looks_within_rounding
from registry.audit.series import check_series
from registry.audit.timestamps import Timestamp, subjects
from registry.formats.stored import Stored
from registry.ledger import receipts
from registry.ledger.approval import check_consent, read_signoff
from registry.ledger.attempts import Ruling
from registry.ledger.documents import Alias, Annotation, Incident
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.log import Entry, Record, tag
from registry.ledger.registration import ReadBlob
from registry.ledger.reuse import SOURCE_KINDS, Source, require_reusable
from registry.ledger.series import is_run
from registry.ledger.storing import result_of
from registry.ledger.trust import Trust
from registry.proof.envelope import Envelope

TOLERANCE = 1e-6
"""Floats differ between processors, so figures agree to this, relative or absolute. Decisions agree exactly."""

_BATCH_BYTES = 16_000_000
_RECEIPT_FIELDS = ("trial", "model", "item", "epoch", "attempt", "status")
_REMARKS: dict[str, type[Stored]] = {"alias": Alias, "annotation": Annotation, "incident": Incident}


class Blobs(Protocol):
    """These give the bytes that have a digest, checked. Private text may be absent."""

    def attached(self, digest: str, size: int, /) -> bytes: ...

    def withheld(self, digest: str, size: int, /) -> bytes | None: ...

    def source(self, name: str, entries: Sequence[Entry], /) -> list[Record]:
        """Return these documents of an experiment whose scores are reused."""


class Walked(NamedTuple):
    ledger: ExperimentLedger
    notes: list[str]
    """These name the looks at which a statistic lay within rounding of its bound."""
    predecessor: Result | None


def walk(records: Iterable[Record], trust: Trust, log: Log, blobs: Blobs) -> Walked:
    """The documents' roots have been checked. This raises a Fault at the first that breaks the protocol."""
    remaining, notes = iter(records), []
    with checking("plan"):
        ledger = _open(next(remaining), trust, blobs)
    with checking("reuse"):
        predecessor = _check_reuse(ledger, log, blobs)
    with checking("family"):
        _check_generation(ledger, log)
    with checking("series"):
        check_series(
            ledger, log, lambda name: blobs.attached(name, ledger.opening.record.header.attached[name])
        )
    batch: list[bytes] = []
    size = 0
    for record in remaining:
        kind = record.entry.kind
        with checking("documents"):
            require(
                record.header.experiment == ledger.name,
                f"Entry {record.entry.index} is of another experiment.",
            )
            require(kind not in ("registration", "key", "approver"), f"It holds a second {kind}.")
            require(not record.header.attached, "Only a registration has attached blobs.")
            for each in record.header.withheld.items():
                blobs.withheld(*each)
        if kind == "receipts":
            batch.append(record.body)
            size += record.entry.size
        if batch and (kind != "receipts" or size > _BATCH_BYTES):
            _admit(ledger, batch)
            batch, size = [], 0
        if kind == "look":
            notes += _check_look(ledger, record)
        elif kind == "seal":
            _check_seal(ledger, record, trust, log)
        elif kind == "signoff":
            with checking("signoffs"):
                read_signoff(ledger, trust, Envelope.parse(record.line), record.entry.index)
        with checking("documents"):
            if kind in _REMARKS:
                _REMARKS[kind].model_validate_json(record.line)
            elif kind == "timestamp":
                subject = Timestamp.model_validate_json(record.line).subject
                require(subject in subjects(ledger), "The seal's timestamp comes before the seal.")
            ledger.note(record)
    if batch:
        _admit(ledger, batch)
    with checking("seal"):
        require(ledger.sealed or not ledger.state.finished[0], "Nothing is open, yet there is no seal.")
    return Walked(ledger, notes, predecessor)


def _open(record: Record, trust: Trust, blobs: Blobs) -> ExperimentLedger:
    require(record.entry.kind == "registration", "The experiment does not begin with its registration.")
    attached = {name: blobs.attached(name, size) for name, size in record.header.attached.items()}
    ledger = ExperimentLedger(record, attached.__getitem__)
    _check_withheld(ledger, blobs)
    plan, registration = ledger.plan, ledger.registration
    require(record.header.experiment == ledger.name, "The plan has another name than its entry.")
    require(
        digest(ledger.opening.plan_bytes) == registration.plan_digest,
        "The plan does not have its registered digest.",
    )
    require(
        digest(ledger.opening.item_bytes(attached.__getitem__)) == plan.item_root,
        "The items do not have the plan's item root.",
    )
    require(plan.item_count == len(ledger.design.items), "The plan miscounts its items.")
    require(
        len(plan.models) * plan.item_count * max(plan.epochs, ledger.design.epochs) <= MAX_TRIALS,
        f"The plan has over {MAX_TRIALS:,} trials, which no registry accepts.",
    )
    require(bool(plan.family) == bool(record.entry.families), "The plan's family is not tagged in the log.")
    if plan.family and not plan.exploratory:
        gate, share = registration.calibration or {}, plan.family.gate_alpha
        require(
            gate.get("passed") and max(each["upper"] for each in gate["scenarios"]) <= share,
            "The plan is formal but did not pass the gate.",
        )
        require(
            registration.approval
            or plan.amends
            or is_run(plan)
            or registration.generation <= plan.family.generations,
            "The family reserved no such generation.",
        )
    if registration.approval and not plan.exploratory:
        approvers = trust.approvers(record.entry.index)
        check_consent(registration.approval, plan, registration.plan_digest, record.header.actor, approvers)
    return ledger


def _check_reuse(ledger: ExperimentLedger, log: Log, blobs: Blobs) -> Result | None:
    """Return the sealed result of the experiment that it amends, if any."""

    def attached_to(record: Record) -> ReadBlob:
        return lambda its_digest: blobs.attached(its_digest, record.header.attached[its_digest])

    @cache
    def source_named(name: str) -> Source:
        entries = [
            each
            for each in log.sources(name, ledger.registration.sources_before)
            if each.kind in SOURCE_KINDS
        ]
        records = blobs.source(name, entries)
        for each in records[0].header.attached.items():
            blobs.attached(*each)
        return Source(records, attached_to(records[0]))

    require_reusable(ledger.plan)
    redated = ledger.registration.planned_at and not is_run(ledger.plan)  # a run is dated from its series
    require(
        ledger.plan.amends or not (redated or ledger.dropped),
        "Only an amendment has an earlier date or dropped items.",
    )
    check_reuse(ledger, source_named, attached_to(ledger.opening.record))
    earlier = None if ledger.plan.amends is None else source_named(ledger.plan.amends).ledger
    return result_of(earlier.design, earlier.seal) if earlier and earlier.seal else None


def _check_withheld(ledger: ExperimentLedger, blobs: Blobs) -> None:
    named, plan = ledger.opening.record.header.withheld, ledger.plan
    require(
        named.keys() >= set(plan.withheld.values()),
        "The registration does not name all the plan's private text.",
    )
    for name, size in named.items():
        data = blobs.withheld(name, size)
        if data is not None and name == plan.withheld.get(ITEMS):
            whole = Items.parse(data).columns
            require(
                all(whole.get(column) == cells for column, cells in ledger.design.items.columns.items()),
                "The items with their text are not the items that were logged.",
            )


def _check_generation(ledger: ExperimentLedger, log: Log) -> None:
    """The log shows which relatives had receipts by then, and each of those held a share of the alpha."""
    entry, registration = ledger.opening.record.entry, ledger.registration
    earlier = log.family_of(entry, before=entry.index)
    require(
        set(map(tag, registration.related)) == earlier,
        "The registration does not list the family's earlier experiments.",
    )
    spenders = sum(log.first_receipts.get(each, entry.index) < entry.index for each in earlier)
    require(
        spenders < registration.generation <= len(earlier) + 1,
        f"It claims generation {registration.generation} after {spenders} experiments with results.",
    )


def _admit(ledger: ExperimentLedger, bodies: list[bytes]) -> None:
    with checking("receipts"):
        batch = receipts.decode(bodies)
        blank = [name for name in _RECEIPT_FIELDS if batch[name].has_nulls()]
        require(not blank, f"A receipt lacks its {' and '.join(blank)}.")
        bound = ledger.bind(batch.with_columns(source=pl.lit("receipts"), row=pl.col("trial")))
        require(
            bound.rows["trial"].equals(batch["trial"]),
            "A receipt is not for the planned trial that it names.",
        )
        require(
            (ledger.admit(batch) == Ruling.ACCEPTED).all(), "A receipt was counted that the protocol refuses."
        )


def _check_look(ledger: ExperimentLedger, record: Record) -> list[str]:
    with checking("looks"):
        ordinal = ledger.state.look + 1
        require(not ledger.state.finished[0], f"Look {ordinal} follows the last decision.")
        require(ledger.ready, f"Look {ordinal} was taken after the seal, or before all its trials had ended.")
        stored = ledger.format.look.model_validate_json(record.line, strict=True).model_dump(mode="json")
        difference = _difference(stored, ledger.next_look().model_dump(mode="json"))
        if difference is None:
            return []
        require(
            any(
                not _difference(stored, each.model_dump(mode="json"))
                for each in looks_within_rounding(ledger)
            ),
            f"Look {ordinal} differs at {difference}.",
        )
        return [
            f"At look {ordinal} a statistic lies within rounding ({NUDGE:g}) of its bound. The stored decision "
            "follows from the receipts, and so would the other."
        ]


def _check_seal(ledger: ExperimentLedger, record: Record, trust: Trust, log: Log) -> None:
    index = record.entry.index
    with checking("seal"):
        require(not ledger.sealed, "It is sealed twice.")
        envelope = Envelope.parse(record.line)
        require_intact(
            envelope.signers([trust.key_at(index)]),
            "The seal is not signed by the registry's key of the time.",
        )
        statement = envelope.statement()
        require(statement.is_about("seal", ledger.seal_subjects), "The seal is of another plan or look.")
        seal = ledger.format.seal.model_validate_json(json.dumps(statement.predicate), strict=True)
        early = (
            seal.result.state == "SEALED"
            and ledger.plan.format_version > 1
            and ledger.state.look
            and not ledger.ready
        )
        result = ledger.sealed_result("SEALED" if ledger.state.finished[0] or early else "ABANDONED")
        require(
            seal.result.model_dump() == result.model_dump(),
            "The seal states another result than the last look.",
        )
        require((seal.reason is None) == ledger.state.finished[0], "Only an early end has a reason.")
        require(seal.discrepancies == ledger.discrepancies.count, "The seal miscounts the discrepancies.")
        require(seal.alpha_spent == ledger.spends_alpha(closing=True), "The seal misstates the alpha spent.")
        require(
            (seal.log_size, seal.log_root) == (index, log.roots[index].hex()),
            "The log changed under the seal.",
        )
    with checking("family"):
        expected = log.family_of(ledger.opening.record.entry, before=index)
        require(
            set(map(tag, seal.related)) == expected, "The seal does not list the family's other experiments."
        )


def _difference(stored: Any, recomputed: Any) -> str | None:
    """Say where they first differ."""
    if stored == recomputed:
        return None
    if isinstance(stored, dict) and isinstance(recomputed, dict):
        # A field that is left out would be read as its default, such as `withheld: false`.
        if odd := stored.keys() ^ recomputed.keys():
            return f"/{min(odd)[:80]}: the field is {'unknown' if min(odd) in stored else 'missing'}"
        parts = [(key, value, recomputed[key]) for key, value in stored.items()]
    elif isinstance(stored, list) and isinstance(recomputed, list) and len(stored) == len(recomputed):
        parts = list(zip(range(len(stored)), stored, recomputed, strict=True))
    elif (
        isinstance(recomputed, float)
        and isinstance(stored, int | float)
        and math.isclose(stored, recomputed, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    ):
        return None
    else:
        return f": it says {str(stored)[:80]}, but the receipts give {str(recomputed)[:80]}"
    for key, one, other in parts:
        if (inner := _difference(one, other)) is not None:
            return f"/{key}{inner}"
    return None
