"""Connections, transactions and migrations."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from plans import BadInput, LooksealError
from plans.errors import require_extra
from registry.store.session import Session

REVISION = "1"
FILE_NAME = "registry.sqlite"
LOCK_TIMEOUT_S = 60
_WRITE_LOCK = int.from_bytes(b"lookseal") >> 1


class Database:
    """A folder with a SQLite file in it, or a PostgreSQL URL. Nothing is made before the first write."""

    def __init__(self, location: str) -> None:
        self.folder: Path | None = None
        if location.startswith(("postgres://", "postgresql://", "postgresql+psycopg://")):
            require_extra("psycopg", "server")
            url = sa.make_url(location).set(drivername="postgresql+psycopg")
            self.engine = sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)
        elif "://" in location:
            raise BadInput("A registry is a folder, a postgresql:// URL or a server's http(s):// URL.")
        else:
            self.folder = Path(location).expanduser().absolute()
            self.engine = sa.create_engine(
                sa.URL.create("sqlite", database=str(self.folder / FILE_NAME)),
                connect_args={"timeout": LOCK_TIMEOUT_S, "isolation_level": None},
                hide_parameters=True,
            )
            # With the rollback journal, a commit is the journal's removal. EXTRA syncs that too.
            sa.event.listen(self.engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous = EXTRA"))
        self._current = False

    @property
    def exists(self) -> bool:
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
        """One writer at a time, since the log is one sequence. Commits on leaving, durably."""
        self._migrate()
        with self._locked() as connection:
            yield Session(connection)

    def backup(self, folder: Path) -> None:
        """A consistent copy of a SQLite registry, taken while others write."""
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
        except DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            raise LooksealError(
                f"The registry's database failed: {cause}. Nothing is half stored, and it is safe to try again.",
                code="storage",
            ) from error

    @contextmanager
    def _locked(self) -> Iterator[sa.Connection]:
        with self._connection() as connection:
            if self.folder is None:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
            else:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def _migrate(self) -> None:
        if self._current:
            return
        if self.folder is not None:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._connection() as connection:
            found = _revision(connection)
        if found is not None and int(found) > int(REVISION):
            raise BadInput("This registry was written by a newer Lookseal. Upgrade to open it.")
        if found != REVISION:
            from alembic import command
            from alembic.config import Config

            with self._locked() as connection:
                config = Config(attributes={"connection": connection})
                config.set_main_option("script_location", "registry.store:migrations")
                command.upgrade(config, "head")
        self._current = True


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
