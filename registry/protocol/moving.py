"""Move a SQLite registry to PostgreSQL. It is no operation: a server never opens a database that a request names."""

from contextlib import closing

from pydantic import BaseModel

from plans import BadInput, CheckFailed, Refused
from registry.protocol import auditing
from registry.protocol.context import Context
from registry.store import Database, copying


class Moved(BaseModel):
    entries: int
    experiments: int
    key_file: str
    """The private key stays in this file. LOOKSEAL_KEY_FILE must name it, or a copy of it."""


def move(context: Context, url: str) -> Moved:
    """Audit, copy, read the copy back, and close the source to writes. A move that was cut off can be run again."""
    with closing(Database(url)) as destination:
        if context.database.folder is None or destination.folder is not None:
            raise BadInput("`move` takes a registry's folder to a postgresql:// URL.")
        if failed := [check.detail for check in auditing.audit(context).checks if not check.ok]:
            raise CheckFailed("\n".join(["The registry fails its audit, so it was not moved.", *failed]))
        with context.database.writing() as source:
            if copying.is_frozen(source):
                raise Refused("This registry has been moved already.", code="moved")
            with destination.writing() as target:
                if not target.head()[0]:
                    copying.copy(source, target, context.progress)
                elif copying.fingerprint(target) != copying.fingerprint(source):
                    raise Refused("That database holds another registry. Use an empty one.", code="conflict")
            copying.freeze(source)
            return Moved(
                entries=source.head()[0], experiments=len(source.summaries()), key_file=str(context.key_file)
            )
