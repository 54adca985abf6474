"""This module holds the schema. `entries` and `blobs` are the record; `audit` checks the indexes into them."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    UniqueConstraint,
)

# The metadata is private, so a program that imports Lookseal may have tables of the same names.
metadata = MetaData()


def _required(name: str, kind: Any = String) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _key(name: str) -> Column[str]:
    return Column(name, String, primary_key=True)


entries = Table(
    "entries",
    metadata,
    # Only a column declared INTEGER becomes SQLite's row id.
    Column("position", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True, autoincrement=False),
    _required("kind"),
    Column("experiment", String),
    Column("ordinal", Integer),  # set on what can happen only once: a registration, each look, a seal
    _required("peak", LargeBinary),  # the hash of the largest complete Merkle subtree that ends here
    _required("line", LargeBinary),
    _required("document", LargeBinary),
    Index("entries_by_experiment", "experiment", "position"),
    Index("entries_by_kind", "kind", "position"),
    UniqueConstraint("experiment", "kind", "ordinal", name="each_look_once"),
)

blobs = Table(
    "blobs",
    metadata,
    _key("digest"),
    Column("part", Integer, primary_key=True, autoincrement=False),
    _required("data", LargeBinary),
)
"""Documents name these by digest, so an item set is stored once and private text stays out of the log."""

experiments = Table(
    "experiments",
    metadata,
    _key("name"),
    _required("position", BigInteger),
    _required("result"),
    _required("spent", Boolean),  # whether it holds a share of its family's alpha
)

labels = Table("labels", metadata, _key("label"), _key("experiment"))
"""These find the experiments of a family or a baseline, and those that are similar to another."""

releases = Table("releases", metadata, _key("release"), _key("experiment"))

leases = Table(
    "leases",
    metadata,
    _key("experiment"),
    _key("holder"),
    _required("expires", Double),
    _required("reserved", LargeBinary),
    _required("sent", LargeBinary),
)
"""These say who is working on which trials. They are no part of the record, and losing them changes no decision."""

tokens = Table(
    "tokens",
    metadata,
    _key("digest"),  # the SHA-256 of the secret, which is stored nowhere
    _required("name"),
    _required("role"),
    Column("experiment", String),
    Column("expires_at", String),
    _required("created_at"),
    _required("created_by"),
)

revocations = Table("revocations", metadata, _key("digest"), _required("revoked_at"), _required("revoked_by"))

replies = Table(
    "replies",
    metadata,
    _key("key"),
    _required("time", Double),
    Column("body", LargeBinary),
    Index("replies_by_time", "time"),
)
"""Each is a request that changed the registry, with the answer that a retry of it gets."""
