"""Back up a SQLite registry, or move it to PostgreSQL. No operations: a server opens nothing that a request names."""

import shutil
import tempfile
from contextlib import closing, suppress
from pathlib import Path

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


def backup(context: Context, target: Path) -> bool:
    """Copy the registry, and say whether the key was in its folder, and so is in the copy."""
    database = context.database
    if database.folder is None:
        raise BadInput("`backup` copies a registry's folder. For PostgreSQL, use pg_dump.")
    if not database.exists:
        raise BadInput(f"There is no registry at {database.folder}.", code="not_found")
    if target.exists():
        raise BadInput(f"{target} exists, and a backup never overwrites. Choose a new folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        draft = Path(scratch, "backup")
        draft.mkdir(mode=0o700)
        database.backup(draft)
        if with_key := context.key_file.parent == database.folder and context.key_file.exists():
            with suppress(FileNotFoundError):  # after a rotation that was cut off, this is the current key
                shutil.copy2(context.next_key_file, draft)
            shutil.copy2(context.key_file, draft)
        draft.rename(target)
    return with_key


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
                    raise Refused(
                        "That database holds another registry, or an older copy of this one. Use an empty one.",
                        code="conflict",
                    )
            copying.freeze(source)
            return Moved(
                entries=source.head()[0], experiments=len(source.summaries()), key_file=str(context.key_file)
            )
