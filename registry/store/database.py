"""Connections, transactions and the schema's migration."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from plans import BadInput, LooksealError, Refused
from plans.errors import require_extra
from registry.store.session import Session

REVISION = "3"
FILE_NAME = "registry.sqlite"
LOCK_TIMEOUT_S = 60
CONNECTIONS = 16
MOVED = "This registry has moved to PostgreSQL"

# Each statement after the lock must see the last writer's commit, whatever the database's default isolation.
# A writer that hangs is cut off, since it holds up all others. Settings last for the transaction alone,
# because a pooler such as PgBouncer shares sessions among its clients.
_BEGIN_WRITING = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '{LOCK_TIMEOUT_S}s';
    SET LOCAL idle_in_transaction_session_timeout = '300s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
    SELECT pg_advisory_xact_lock({int.from_bytes(b"lookseal") >> 1})
"""
# With the rollback journal, a commit is the journal's removal. EXTRA syncs that too.
# Only some builds of SQLite overwrite what is deleted unless they are told to.
_SQLITE_SETTINGS = "PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON"
_MIGRATING = threading.Lock()  # Alembic keeps its connection in a global


class Database:
    """A database is a folder with a SQLite file in it, or a PostgreSQL URL. Nothing is made before the first write."""

    def __init__(self, location: str) -> None:
        self.folder: Path | None = None
        if location.startswith(("postgres://", "postgresql://", "postgresql+psycopg://")):
            self.engine = _postgresql(location)
        elif "://" in location:
            raise BadInput(
                "A registry is a folder, a postgresql:// URL or a server's http(s):// URL. "
                "`serve` and `move` need the database itself, not a server."
            )
        else:
            self.folder = Path(location).expanduser().absolute()
            self.engine = sa.create_engine(
                sa.URL.create("sqlite", database=str(self.folder / FILE_NAME)),
                connect_args={"timeout": LOCK_TIMEOUT_S, "isolation_level": None},
                hide_parameters=True,
                max_overflow=-1,
            )
            sa.event.listen(self.engine, "connect", lambda raw, _: raw.executescript(_SQLITE_SETTINGS))
        self._current = False
        self._inode: int | None = None
        self._writer = threading.Lock()  # threads queue here, where they hold no connection and do not poll

    @property
    def exists(self) -> bool:
        self._notice_replacement()
        if self._current:
            return True
        if self.folder is not None and not (self.folder / FILE_NAME).exists():
            return False
        with self._connection() as connection:
            return _revision(connection) is not None

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """History only grows, so a reader needs no snapshot."""
        self._migrate()
        with self._connection() as connection:
            yield Session(connection)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Admit one writer at a time, since the log is one sequence, and commit durably on leaving."""
        self._migrate()
        with self._locked() as connection:
            yield Session(connection)

    def backup(self, folder: Path) -> None:
        """Take a consistent copy of a SQLite registry while others write."""
        assert self.folder is not None
        with (
            closing(sqlite3.connect(self.folder / FILE_NAME, timeout=LOCK_TIMEOUT_S)) as source,
            closing(sqlite3.connect(folder / FILE_NAME)) as copy,
        ):
            source.backup(copy)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (DBAPIError, PoolTimeout) as error:
            self._current = False  # a backup with an older schema may have been restored
            cause = str(getattr(error, "orig", "all its connections are busy")).strip().partition("\n")[0]
            if cause == MOVED:
                raise Refused(
                    f"{MOVED}, and can only be read. Name the new one with --registry.", code="moved"
                ) from error
            raise LooksealError(
                f"The registry's database failed: {cause}. Nothing is half stored, and it is safe to try again.",
                code="storage",
            ) from error

    @contextmanager
    def _locked(self) -> Iterator[sa.Connection]:
        with self._writer, self._connection() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.folder else _BEGIN_WRITING)
            yield connection
            connection.commit()

    def _notice_replacement(self) -> None:
        """An open SQLite connection goes on reading a file that a restored backup has replaced."""
        if self.folder is not None:
            try:
                inode = (self.folder / FILE_NAME).stat().st_ino
            except OSError:
                inode = None
            if inode != self._inode:
                self.engine.dispose()
                self._inode, self._current = inode, False

    def _migrate(self) -> None:
        self._notice_replacement()
        if self._current:
            return
        if self.folder is not None:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._connection() as connection:
            found = _revision(connection)
        if found is not None and int(found) > int(REVISION):
            raise BadInput(
                "This registry was written by a newer Lookseal. Upgrade to open it.", code="upgrade"
            )
        if found != REVISION:
            from alembic import command
            from alembic.config import Config

            if self.folder and not all(
                os.access(each, os.W_OK) for each in (self.folder, self.folder / FILE_NAME) if each.exists()
            ):
                raise BadInput(
                    f"{self.folder} is read-only, and an earlier release wrote it, so it must be upgraded before it "
                    "is read. Copy the folder, make the copy writable, and name that with --registry.",
                    code="read_only",
                )
            with _MIGRATING, self._locked() as connection:
                config = Config(attributes={"connection": connection})
                config.set_main_option("script_location", "registry.store:migrations")
                command.upgrade(config, "head")
        self._current = True


def _postgresql(location: str) -> sa.Engine:
    require_extra("psycopg", "server")
    try:
        url = sa.make_url(location).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise BadInput("A PostgreSQL URL is like postgresql://USER@HOST:5432/DATABASE.") from None
    if "@" in (url.host or "") + (url.database or ""):  # the rest of a password, which errors would repeat
        raise BadInput(
            "In a PostgreSQL URL, write a password's @ as %40, or give the password in PGPASSWORD."
        )
    return sa.create_engine(
        url.update_query_dict({"connect_timeout": "10", "client_encoding": "utf8", **url.query}),
        isolation_level="AUTOCOMMIT",  # as on SQLite, only a writer begins a transaction
        connect_args={"prepare_threshold": None},  # a pooler may send each statement to another session
        pool_size=CONNECTIONS,
        max_overflow=0,
        pool_timeout=LOCK_TIMEOUT_S,
        pool_use_lifo=True,
        pool_pre_ping=True,
        hide_parameters=True,
    )


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
