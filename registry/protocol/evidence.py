"""This module says what an auditor is given: bundles, checkpoints and timestamps."""

import io
from collections.abc import Iterator
from typing import get_args

from plans import Refused
from plans.content import is_prose
from registry.audit.bundle import blob_member, pack, source_member
from registry.ledger.log import Kind, RegistryKind, origin
from registry.proof import merkle
from registry.proof.checkpoint import Checkpoint
from registry.protocol import sources
from registry.protocol.context import Context, opening_of
from registry.protocol.operation import EVERYONE, operation
from registry.protocol.timestamps import Timestamped as Timestamped
from registry.protocol.timestamps import catch_up
from registry.protocol.verifying import require_sealed


@operation(*EVERYONE)
def checkpoint(context: Context) -> bytes:
    """Sign the log's size and root. Keep the result: every later bundle must extend it."""
    return _signed_head(context)[1]


@operation("author", "approver", "auditor")
def export(context: Context, experiment: str) -> bytes:
    """Pack the whole log and this experiment's documents, with only digests of item text, prompts and endpoints."""
    require_sealed(context, experiment)
    with context.reading(experiment) as (session, ledger):
        for column in ("item", "cluster"):
            if is_prose(ledger.design.items.columns.get(column) or [""]):
                raise Refused(
                    f"The {column} column of {experiment} holds text, which no bundle can leave out. To hand it over, "
                    "add --with-items. Next time, use short ids and put the text in an input column.",
                    code="has_items",
                )
        for name in (experiment, *ledger.opening.source_names):
            opening = opening_of(session, name)
            if (
                opening.plan.format_version == 1
                and opening.public(opening.whole_items(session.blob)).withheld
            ):
                raise Refused(
                    f"{name} was registered in format 1, whose registration cannot leave out item text, prompts or "
                    "endpoints. To hand those over too, add --with-items.",
                    code="has_items",
                )
    return _bundle(context, experiment, with_items=False)


@operation("author", "approver")
def export_with_items(context: Context, experiment: str) -> bytes:
    """Pack the bundle with the item text, prompts, endpoints and answers."""
    require_sealed(context, experiment)
    return _bundle(context, experiment, with_items=True)


@operation("author")
def timestamp(context: Context, experiment: str, again: bool = False) -> Timestamped:
    """Get the timestamps that the registration and the seal lack. `again` gets new ones beside the old."""
    return catch_up(context, experiment, again)


def _bundle(context: Context, experiment: str, *, with_items: bool) -> bytes:
    size, note = _signed_head(context)
    target = io.BytesIO()
    digests: dict[str, int] = {}
    with context.database.reading() as session:

        def documents(kind: Kind) -> Iterator[bytes]:
            for record in session.records(None if kind in get_args(RegistryKind) else experiment, (kind,)):
                if record.entry.index < size:
                    digests.update(record.header.attached | (record.header.withheld if with_items else {}))
                    yield record.document

        def others() -> Iterator[tuple[str, bytes]]:
            opening = opening_of(session, experiment)
            for name in opening.source_names:
                records = sources.documents(session, name, opening.registration.sources_before)
                digests.update(records[0].header.attached)
                yield source_member(name), b"".join(record.document for record in records)
            yield from ((blob_member(digest), session.blob(digest)) for digest in digests)

        pack(target, note, session.log_lines(size), documents, others())
    return target.getvalue()


def _signed_head(context: Context) -> tuple[int, bytes]:
    """This takes the write lock, so that no rotation falls between the head and the key."""
    with context.administering() as session:
        (size, peaks), key = session.head(), context.signing_key(session)
        name = origin(next(session.log_lines(1)))
    return size, Checkpoint(name, size, merkle.root_of_peaks(peaks)).sign(key)
