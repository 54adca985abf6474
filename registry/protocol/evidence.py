"""What an auditor is given: bundles, checkpoints and timestamps."""

import io
from collections.abc import Iterator
from typing import get_args

from plans import Refused
from registry.audit import Verified, open_bundle
from registry.audit.bundle import pack
from registry.audit.findings import Fault
from registry.ledger.log import Kind, RegistryKind, origin
from registry.ledger.status import ReleaseGate, release_gate
from registry.proof import merkle
from registry.proof.checkpoint import Checkpoint
from registry.protocol.context import Context, trust
from registry.protocol.operation import EVERYONE, operation
from registry.protocol.queries import status
from registry.protocol.timestamps import Timestamped as Timestamped
from registry.protocol.timestamps import catch_up


@operation(*EVERYONE)
def checkpoint(context: Context) -> bytes:
    """The log's size and root, signed. Keep it: every later bundle must extend it."""
    return _signed_head(context)[1]


@operation("author", "approver", "auditor")
def export(context: Context, experiment: str) -> bytes:
    """One zip with the whole log and this experiment's documents."""
    if not (context.database.exists and _is_sealed(context, experiment)):
        state = status(context, experiment).state
        raise Refused(
            f"{experiment} is {state}. A bundle would show scores that no look has used, "
            "so finish or abandon it first.",
            code="not_sealed",
        )
    size, note = _signed_head(context)
    target = io.BytesIO()
    with context.database.reading() as session:

        def documents(kind: Kind) -> Iterator[bytes]:
            owner = None if kind in get_args(RegistryKind) else experiment
            return (
                record.document for record in session.records(owner, (kind,)) if record.entry.index < size
            )

        pack(target, note, session.log_lines(size), documents)
    return target.getvalue()


@operation("author")
def timestamp(context: Context, experiment: str, again: bool = False) -> Timestamped:
    """Get the timestamps that the registration and the seal lack. `again` gets new ones beside the old."""
    return catch_up(context, experiment, again)


@operation(*EVERYONE)
def gate(context: Context, experiment: str, candidate: str | None = None) -> ReleaseGate:
    """Whether the experiment is a verified, formal, approved win."""
    try:
        return release_gate(verified(context, experiment).status, candidate)
    except Fault as fault:
        return ReleaseGate(
            ok=False, experiment=experiment, candidates=[], lacking=[f"it does not verify: {fault}"]
        )
    except Refused:
        return release_gate(status(context, experiment), candidate)


def verified(context: Context, experiment: str) -> Verified:
    """The experiment as an auditor would find it."""
    bundle = export(context, experiment)
    with context.database.reading() as session:
        key = trust(session).keys[-1]
    return open_bundle(io.BytesIO(bundle), key)


def _is_sealed(context: Context, experiment: str) -> bool:
    with context.database.reading() as session:
        return any(session.records(experiment, ("seal",)))


def _signed_head(context: Context) -> tuple[int, bytes]:
    """Under the write lock, so that no rotation falls between the head and the key."""
    with context.administering() as session:
        (size, peaks), key = session.head(), context.signing_key(session)
        name = origin(next(session.log_lines(1)))
    return size, Checkpoint(name, size, merkle.root_of_peaks(peaks)).sign(key)
