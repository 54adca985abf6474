"""The schema. `entries` is the record; `experiments` and `labels` are indexes into it, which `audit` checks."""

from sqlalchemy import BigInteger, Double, Index, Integer, Table, UniqueConstraint
from sqlmodel import Field, SQLModel

# Only a column declared INTEGER becomes SQLite's row id.
Position = BigInteger().with_variant(Integer(), "sqlite")


class EntryRow(SQLModel, table=True):
    __tablename__ = "entries"
    __table_args__ = (
        Index("entries_by_experiment", "experiment", "position"),
        Index("entries_by_kind", "kind", "position"),
        UniqueConstraint("experiment", "kind", "ordinal", name="each_look_once"),
    )

    position: int = Field(primary_key=True, sa_type=Position, sa_column_kwargs={"autoincrement": False})
    kind: str
    experiment: str | None
    ordinal: int | None
    """Set on what can happen only once: a registration, each look, a seal."""
    peak: bytes
    """The hash of the largest complete Merkle subtree that ends at this entry."""
    line: bytes
    document: bytes


class ExperimentRow(SQLModel, table=True):
    __tablename__ = "experiments"

    name: str = Field(primary_key=True)
    position: int = Field(sa_type=BigInteger)
    result: str
    spent: bool
    """Whether it holds a share of its family's alpha."""


class LabelRow(SQLModel, table=True):
    """Finds the experiments of a family, a baseline or a model."""

    __tablename__ = "labels"

    label: str = Field(primary_key=True)
    experiment: str = Field(primary_key=True)


class LeaseRow(SQLModel, table=True):
    """Who is working on which trials. It is no part of the record, and losing it changes no decision."""

    __tablename__ = "leases"

    experiment: str = Field(primary_key=True)
    holder: str = Field(primary_key=True)
    expires: float = Field(sa_type=Double)
    reserved: bytes
    sent: bytes


class TokenRow(SQLModel, table=True):
    __tablename__ = "tokens"

    digest: str = Field(primary_key=True)
    """The SHA-256 of the secret, which is stored nowhere."""
    name: str
    role: str
    experiment: str | None
    expires_at: str | None
    created_at: str
    created_by: str


class RevocationRow(SQLModel, table=True):
    __tablename__ = "revocations"

    digest: str = Field(primary_key=True)
    revoked_at: str
    revoked_by: str


class ReplyRow(SQLModel, table=True):
    """A request that changed the registry, with the answer that a retry of it gets."""

    __tablename__ = "replies"
    __table_args__ = (Index("replies_by_time", "time"),)

    key: str = Field(primary_key=True)
    time: float = Field(sa_type=Double)
    body: bytes | None


def table_of(row: type[SQLModel]) -> Table:
    return SQLModel.metadata.tables[str(row.__tablename__)]
