"""An open registry: its database, its key, who is acting, and the experiments read so far."""

import copy
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from pydantic import BaseModel

from plans import BadInput, CheckFailed, Items, Refused, ResolvedPlan
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.log import Kind, Record, lines
from registry.ledger.registration import Opening
from registry.ledger.trust import Trust, announce_key
from registry.proof.keys import PrivateKey
from registry.store import Database, Session, replies
from registry.store.session import Summary

if TYPE_CHECKING:
    from registry.audit import Verification
    from simulations.calibration import Calibration

KEY_FILE_NAME = "registry.key"
CACHED_LEDGERS = 64
CACHED_BYTES = 1_000_000_000
_LOCKS = 64

Answer = TypeVar("Answer", bound=BaseModel)


@dataclass
class RetriedCall:
    """A request that may be a retry. Its key is stored in the same transaction as its first change."""

    key: str
    answer: bytes | None = None
    stored: bool = False


class AlreadyDone(Exception):
    """An earlier try of this request has made its change. This one's is rolled back."""


class Context:
    """The ledgers are only a cache: each use first catches up with the log, so any number of processes agree."""

    def __init__(self, location: str, actor: str, key_file: Path | None = None) -> None:
        self.database = Database(location)
        self.actor = actor
        self.key_file = key_file or (self.database.folder or Path(".lookseal").absolute()) / KEY_FILE_NAME
        self.progress: Callable[[int, int], None] = lambda done, total: None
        self.default_lease = 0.0
        """The seconds for which `next` reserves trials when its caller does not say."""
        self.calibration_gate: Callable[[ResolvedPlan, Items], Calibration] | None = None
        """A server sets this, to run the gate in other processes."""
        self.call: RetriedCall | None = None
        self._ledgers: OrderedDict[str, ExperimentLedger] = OrderedDict()
        self.verifications: dict[bytes, Verification] = {}
        """Verifications, by the hash of the bytes that were verified."""
        self._shelf = threading.Lock()
        self._locks = [threading.RLock() for _ in range(_LOCKS)]

    def acting_as(self, actor: str) -> Self:
        """Return the same registry and cache, under another name in the log."""
        other = copy.copy(self)
        other.actor = actor
        return other

    @contextmanager
    def reading(self, experiment: str) -> Iterator[tuple[Session, ExperimentLedger]]:
        self._require_registry(experiment)
        with self._locks[hash(experiment) % _LOCKS], self.database.reading() as session:
            yield session, self._catch_up(session, experiment)

    @contextmanager
    def writing(self, experiment: str) -> Iterator[tuple[Session, ExperimentLedger]]:
        """Open one transaction. What `append` adds is stored on leaving, or else forgotten."""
        with self._locks[hash(experiment) % _LOCKS]:
            if experiment not in self._ledgers:
                with self.reading(experiment):
                    pass  # the long first read holds up no other writer
            session = None
            try:
                with self._transaction() as session:
                    ledger = self._catch_up(session, experiment)
                    before = _stage(ledger)
                    yield session, ledger
                    if session.appended and _stage(ledger) != before:
                        session.update_experiment(summary(ledger))
            except BaseException as error:
                # A ledger is slow to read again, and an operation that refuses does so before it changes one.
                refused = isinstance(error, BadInput | CheckFailed | Refused) and error.code != "moved"
                if session and (session.appended or not (refused or isinstance(error, AlreadyDone))):
                    self._forget(experiment)
                raise

    def registered(self, experiment: str) -> ExperimentLedger:
        """Return a ledger that may be behind the log. Read from it only what registration has fixed."""
        if (ledger := self._ledgers.get(experiment)) is not None:
            return ledger
        with self.reading(experiment) as (_, ledger):
            return ledger

    def answering(self, answer: Answer) -> Answer:
        """Have the open transaction store this for a retry of the request."""
        if self.call is not None:
            self.call.answer = answer.model_dump_json(round_trip=True).encode()
        return answer

    @contextmanager
    def administering(self) -> Iterator[Session]:
        """Open one transaction on the registry as a whole, and found the registry if need be."""
        with self._transaction() as session:
            if not session.head()[0]:
                if not self.key_file.exists():
                    self.key_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    with suppress(FileExistsError):
                        PrivateKey.generate().save(self.key_file)
                session.append("key", lines(announce_key(PrivateKey.load(self.key_file), None)), self.actor)
            yield session

    def append(
        self,
        session: Session,
        ledger: ExperimentLedger,
        kind: Kind,
        body: bytes,
        ordinal: int | None = None,
        withheld: Sequence[bytes] = (),
    ) -> Record:
        record = session.append(kind, body, self.actor, ledger.name, ordinal=ordinal, withheld=withheld)
        ledger.note(record)
        return record

    def signing_key(self, session: Session) -> PrivateKey:
        current = trust(session).keys[-1]
        # A rotation logs the new key before it moves the file, and may have been cut off in between.
        for path in (self.next_key_file, self.key_file):
            with suppress(FileNotFoundError):
                if (key := PrivateKey.load(path)).public == current:
                    return key
        raise BadInput(
            f"{self.key_file} does not hold this registry's private key ({current}). "
            "Set LOOKSEAL_KEY_FILE to the file that does.",
            code="no_key",
        )

    @property
    def next_key_file(self) -> Path:
        return self.key_file.with_name(self.key_file.name + ".next")

    @contextmanager
    def _transaction(self) -> Iterator[Session]:
        call = self.call
        with self.database.writing() as session:
            yield session
            if call is None or call.stored or not (session.appended or call.answer):
                return
            if not replies.add(session, call.key, call.answer):
                raise AlreadyDone
        call.stored = True

    def _require_registry(self, experiment: str) -> None:
        if not self.database.exists:
            raise BadInput(
                f"There is no registry here, so no experiment {experiment!r}. "
                "Register a plan first, or name the registry with --registry.",
                code="not_found",
            )

    def _catch_up(self, session: Session, experiment: str) -> ExperimentLedger:
        ledger = self._forget(experiment)  # and stays forgotten if a page fails halfway
        if ledger and not session.holds(ledger.last_entry):
            ledger = None
        for page in session.pages(experiment, after=ledger.position if ledger else -1):
            if ledger is None:
                ledger = ExperimentLedger(page.pop(0), session.blob)
            ledger.apply(page)
        if ledger is None:
            raise BadInput(
                f"No experiment is named {experiment!r}. `lookseal list` shows them.", code="not_found"
            )
        with self._shelf:
            self._ledgers[experiment] = ledger
            while len(self._ledgers) > CACHED_LEDGERS or (
                len(self._ledgers) > 1 and sum(each.memory for each in self._ledgers.values()) > CACHED_BYTES
            ):
                self._ledgers.popitem(last=False)
        return ledger

    def _forget(self, experiment: str) -> ExperimentLedger | None:
        with self._shelf:
            return self._ledgers.pop(experiment, None)


def trust(session: Session) -> Trust:
    return Trust(session.records(kinds=("key", "approver")))


def find_opening(session: Session, name: str) -> Opening | None:
    return next(map(Opening, session.records(name, ("registration",))), None)


def opening_of(session: Session, name: str) -> Opening:
    opening = find_opening(session, name)
    assert opening is not None
    return opening


def _stage(ledger: ExperimentLedger) -> tuple[object, ...]:
    """Return what a summary depends on. It is much quicker to compare."""
    attempts = ledger.attempts
    flags = (attempts.predates_plan, attempts.requested, attempts.unrequested, ledger.spends_alpha())
    return ledger.phase, len(ledger.records("look")), *map(bool, flags)


def summary(ledger: ExperimentLedger) -> Summary:
    return Summary(ledger.result(), ledger.spends_alpha())


def lineage(session: Session, experiment: str) -> list[str]:
    """Name an experiment and then those that it amends, latest first."""
    line = [experiment]
    while amended := opening_of(session, line[-1]).plan.amends:
        line.append(amended)
    return line
