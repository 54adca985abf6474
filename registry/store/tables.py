"""The schema. `entries` is the record; the other tables are indexes into it, which `audit` checks."""

from sqlalchemy import BigInteger, Index, Integer, UniqueConstraint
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
