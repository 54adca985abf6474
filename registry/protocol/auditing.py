"""Check a whole registry from its stored bytes."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

import numpy as np
from pydantic import BaseModel

from optstop_engine.window import Status
from plans import BadInput
from registry.audit import Check, opinions
from registry.audit.bundle import checked
from registry.audit.findings import Fault, checking, require
from registry.audit.history import walk
from registry.audit.log import Log
from registry.ledger.documents import Alias, Incident
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.log import Entry, Record, tag
from registry.ledger.storing import freeze
from registry.ledger.trust import Trust
from registry.proof import merkle
from registry.proof.checkpoint import open_checkpoint
from registry.protocol import aliases, families
from registry.protocol.context import Context
from registry.protocol.operation import operation
from registry.store import Session


class Accounts(BaseModel):
    """Every planned trial is in exactly one of these."""

    experiment: str
    used: int
    unused: int
    """Ended, but in no look."""
    open: int
    never_run: int


class Audit(BaseModel):
    ok: bool
    checks: list[Check]
    accounts: list[Accounts]
    rolled_back: list[Alias]


@operation("auditor")
def audit(context: Context, checkpoint: str | None = None, recalibrate: bool = False) -> Audit:
    """Recompute the log and every experiment. An alias that rests on one that fails is rolled back."""
    if not context.database.exists:
        raise BadInput("There is no registry here. Name it with --registry.", code="not_found")
    accounts: list[Accounts] = []
    failures: dict[str | None, Check] = {}
    with context.database.reading() as session:
        names = {tag(name): name for name in session.summaries()}
        try:
            log, trust = _check_log(session, checkpoint)
        except Fault as fault:
            failures[None] = fault.check
        else:
            by_tag: dict[str | None, list[Entry]] = defaultdict(list)
            for entry in log.entries:
                by_tag[entry.experiment].append(entry)
            for unlogged in names.keys() - by_tag.keys():
                failures[names[unlogged]] = Fault("indexes", "It is listed, but the log lacks it.").check
            # Others may have registered since the names were read.
            names |= {tag(name): name for name in session.summaries()}
            by_tag.pop(None, None)
            for done, (its_tag, entries) in enumerate(by_tag.items()):
                context.progress(done, len(by_tag))
                name = names.get(its_tag or "", f"experiment {its_tag}")
                try:
                    ledger = walk(_documents(session, name, entries), trust, log)
                    _check_indexes(session, ledger)
                    accounts.append(_accounts(ledger))
                    if recalibrate:
                        with checking("gate"):
                            opinions.recalibrate(ledger)
                except Fault as fault:
                    failures[name] = fault.check
    checks = [
        check.model_copy(update={"detail": f"{name}: {check.detail}" if name else check.detail})
        for name, check in failures.items()
    ] or [
        Check(name="log", ok=True, detail=f"All {log.size:,} entries and their documents have their roots."),
        Check(
            name="experiments",
            ok=True,
            detail=f"Every look and seal of {len(accounts):,} experiments recomputes.",
        ),
    ]
    return Audit(ok=not failures, checks=checks, accounts=accounts, rolled_back=_roll_back(context, failures))


def _check_log(session: Session, checkpoint: str | None) -> tuple[Log, Trust]:
    size, peaks = session.head()
    with checking("log"):
        own = [
            checked(each) for each in session.records(kinds=("key", "approver")) if each.entry.index < size
        ]
        trust = Trust(own)
    try:
        kept = None if checkpoint is None else open_checkpoint(checkpoint.encode(), trust.keys)[0]
    except Exception as error:
        raise Fault("checkpoint", str(error)) from error
    with checking("log"):
        log = Log(session.log_lines(size), lambda entry: True, kept.size if kept else 0)
        require(
            log.roots.get(size) == merkle.root_of_peaks(peaks), "The entries do not have the stored root."
        )
        listed = [entry for entry in log.entries if entry.experiment is None]
        require(listed == [record.entry for record in own], "A key or approver is missing from its index.")
    if kept:
        with checking("checkpoint"):
            log.require_extends(kept)
    return log, trust


def _documents(session: Session, name: str, entries: list[Entry]) -> Iterator[Record]:
    with checking("documents"):
        stored = session.records(name)
        for entry in entries:
            record = next(stored, None)
            require(
                record and record.entry == entry,
                f"Entry {entry.index} is missing from the experiment's index.",
            )
            assert record is not None
            yield checked(record)


def _check_indexes(session: Session, ledger: ExperimentLedger) -> None:
    with checking("indexes"):
        listed = session.summary(ledger.name)
        written_since = any(session.pages(ledger.name, after=ledger.position))
        same = listed and (freeze(ledger.format.result, listed.result), listed.spent) == (
            ledger.sealed_result(),
            ledger.spends_alpha(),
        )
        require(written_since or same, "The list of experiments shows another result.")
        for label in families.labels(ledger.plan, ledger.opening.entry.families):
            require(session.is_labelled(ledger.name, label), "It is missing from its family's index.")


def _accounts(ledger: ExperimentLedger) -> Accounts:
    status = ledger.attempts.status
    ended = np.asarray((status >= Status.OK).any(axis=0))
    unused = ~ledger.used
    with checking("accounts"):
        require(ended[ledger.used].all(), "A look used a trial that has not ended.")
        require(
            ledger.used.sum() == ledger.outcome.trials, "The last look counts other trials than its schedule."
        )
    return Accounts(
        experiment=ledger.name,
        used=ledger.outcome.trials,
        unused=int((unused & ended).sum()),
        open=int((unused & ~ended & status.any(axis=0)).sum()),
        never_run=int((~status.any(axis=0)).sum()),
    )


def _roll_back(context: Context, failures: dict[str | None, Check]) -> list[Alias]:
    # The auditor's own file may be at fault there, which is no reason to change what is served.
    failures = {name: check for name, check in failures.items() if check.name != "checkpoint"}
    restored: list[Alias] = []
    if failures:
        with context.database.writing() as session:
            promotions = chain.from_iterable(aliases.in_force(session).values())
            for experiment in dict.fromkeys(each.experiment for each in promotions):
                if check := failures.get(experiment) or failures.get(None):
                    incident = Incident(
                        kind="calibration" if check.name == "gate" else "audit", reason=check.detail
                    )
                    restored += aliases.roll_back(context, session, experiment, incident)
    return restored
