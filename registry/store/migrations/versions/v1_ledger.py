"""Create the log, its indexes, and the triggers that keep history from changing."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

HISTORY = ("entries", "labels", "tokens", "revocations")
REFUSAL = "Lookseal history is append-only"


def upgrade() -> None:
    op.create_table(
        "entries",
        sa.Column(
            "position",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            primary_key=True,
            autoincrement=False,
        ),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("experiment", sa.String),
        sa.Column("ordinal", sa.Integer),
        sa.Column("peak", sa.LargeBinary, nullable=False),
        sa.Column("line", sa.LargeBinary, nullable=False),
        sa.Column("document", sa.LargeBinary, nullable=False),
        sa.UniqueConstraint("experiment", "kind", "ordinal", name="each_look_once"),
    )
    op.create_index("entries_by_experiment", "entries", ["experiment", "position"])
    op.create_index("entries_by_kind", "entries", ["kind", "position"])
    op.create_table(
        "experiments",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("result", sa.String, nullable=False),
        sa.Column("spent", sa.Boolean, nullable=False),
    )
    op.create_table(
        "labels",
        sa.Column("label", sa.String, primary_key=True),
        sa.Column("experiment", sa.String, primary_key=True),
    )
    op.create_table(
        "leases",
        sa.Column("experiment", sa.String, primary_key=True),
        sa.Column("holder", sa.String, primary_key=True),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("reserved", sa.LargeBinary, nullable=False),
        sa.Column("sent", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "tokens",
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("role", sa.String, nullable=False),
        sa.Column("experiment", sa.String),
        sa.Column("expires_at", sa.String),
        sa.Column("created_at", sa.String, nullable=False),
        sa.Column("created_by", sa.String, nullable=False),
    )
    op.create_table(
        "revocations",
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("revoked_at", sa.String, nullable=False),
        sa.Column("revoked_by", sa.String, nullable=False),
    )
    op.create_table(
        "replies",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("body", sa.LargeBinary),
    )
    op.create_index("replies_by_time", "replies", ["time"])
    if op.get_bind().dialect.name == "sqlite":
        for table in HISTORY:
            for change in ("UPDATE", "DELETE"):
                op.execute(
                    f"CREATE TRIGGER {table}_no_{change.lower()} BEFORE {change} ON {table} "
                    f"BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
                )
        return
    op.execute(
        "CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$ BEGIN RAISE EXCEPTION '{REFUSAL}'; END $$"
    )
    for table in HISTORY:
        op.execute(
            f"CREATE TRIGGER {table}_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
            "FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
        )
