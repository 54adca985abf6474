"""Answers, the calls that gave them, and collectors' state. None of them is part of the log."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
import zstandard

from plans import CheckFailed, digest
from registry.ledger.log import tag
from registry.store.session import Session
from registry.store.tables import answers, calls, collector_state

SYSTEMS = "systems"
"""The key of the collectors' state that says what gave the scores. It outlasts the answers."""

_AT_ONCE = 500

_ADD_ANSWER = sa.text("INSERT INTO answers VALUES (:experiment, :digest, :data) ON CONFLICT DO NOTHING")
# A call's first response stands, so that nobody can swap it for a better one.
_ADD_CALL = sa.text(
    "INSERT INTO calls VALUES (:experiment, :scope, :id, :owner, :artifact, :question) "
    "ON CONFLICT (experiment, scope, id) DO UPDATE SET artifact = excluded.artifact, question = excluded.question "
    "WHERE calls.artifact IS NULL"
)
_CALLS = sa.select(calls).where(
    calls.c.experiment == sa.bindparam("tag"), calls.c.scope.in_(sa.bindparam("scopes"))
)
_ANY_ANSWER = sa.select(answers.c.data).where(answers.c.digest == sa.bindparam("digest")).limit(1)
_ANSWER = _ANY_ANSWER.where(answers.c.experiment == sa.bindparam("tag"))
_STATE = sa.select(collector_state).where(collector_state.c.experiment == sa.bindparam("tag"))


def add(session: Session, experiment: str, bodies: Iterable[bytes]) -> None:
    """Store each answer once, compressed, under its digest."""
    compressor, its_tag = zstandard.ZstdCompressor(), tag(experiment)
    rows = [
        {"experiment": its_tag, "digest": digest(each), "data": compressor.compress(each)} for each in bodies
    ]
    if rows:
        session.connection.execute(_ADD_ANSWER, rows)


def find(session: Session, experiment: str | None, artifact: str) -> bytes | None:
    """Return the answer with this digest from one experiment, or from any."""
    query = _ANY_ANSWER if experiment is None else _ANSWER
    data = session.connection.scalar(query, {"tag": tag(experiment or ""), "digest": artifact})
    if data is None:
        return None
    try:
        if digest(body := zstandard.decompress(data)) == artifact:
            return body
    except zstandard.ZstdError:
        pass
    raise CheckFailed(f"The stored answer {artifact} is damaged. Restore it from a backup.", code="damaged")


def totals(session: Session, experiment: str) -> tuple[int, int]:
    """Return the number of an experiment's answers, and the bytes that they take."""
    query = sa.select(sa.func.count(), sa.func.coalesce(sa.func.sum(sa.func.length(answers.c.data)), 0))
    count, size = session.connection.execute(query.where(answers.c.experiment == tag(experiment))).one()
    return count, size


def delete(session: Session, experiment: str) -> None:
    if session.connection.dialect.name == "sqlite":  # or the text would stay in the file's free pages
        session.connection.exec_driver_sql("PRAGMA secure_delete = ON")
    for table in (answers, calls):
        session.connection.execute(table.delete().where(table.c.experiment == tag(experiment)))
    spent = collector_state.delete().where(collector_state.c.key != SYSTEMS)
    session.connection.execute(spent.filter_by(experiment=tag(experiment)))


def add_calls(session: Session, experiment: str, rows: Iterable[Mapping[str, Any]]) -> None:
    its = {"experiment": tag(experiment)}
    if given := [{**row, **its} for row in rows]:
        session.connection.execute(_ADD_CALL, given)


def calls_in(session: Session, experiment: str, scopes: Sequence[str]) -> Iterator[sa.RowMapping]:
    for start in range(0, len(scopes), _AT_ONCE):
        some = {"tag": tag(experiment), "scopes": scopes[start : start + _AT_ONCE]}
        yield from session.connection.execute(_CALLS, some).mappings().all()


def state(session: Session, experiment: str) -> dict[str, str]:
    return {row.key: row.value for row in session.connection.execute(_STATE, {"tag": tag(experiment)}).all()}


def save_state(session: Session, experiment: str, key: str, value: str | None) -> None:
    which = {"experiment": tag(experiment), "key": key}
    session.connection.execute(collector_state.delete().filter_by(**which))
    if value is not None:
        session.connection.execute(collector_state.insert(), which | {"value": value})
