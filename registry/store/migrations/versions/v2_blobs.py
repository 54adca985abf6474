"""Add the table of blobs, and index every experiment by its releases. No logged byte changes."""

import json

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

REFUSAL = "Lookseal history is append-only"


def upgrade() -> None:
    op.create_table(
        "blobs",
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":
        for change in ("UPDATE", "DELETE"):
            op.execute(
                f"CREATE TRIGGER blobs_no_{change.lower()} BEFORE {change} ON blobs "
                f"BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
            )
    else:
        op.execute(
            "CREATE TRIGGER blobs_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON blobs "
            "FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
        )
    op.create_table(
        "releases",
        sa.Column("release", sa.String, primary_key=True),
        sa.Column("experiment", sa.String, primary_key=True),
    )
    registration = sa.text("SELECT document FROM entries WHERE position = :position")
    for name, position in connection.execute(sa.text("SELECT name, position FROM experiments")).all():
        document = bytes(connection.scalar(registration, {"position": position}) or b"")
        try:
            releases = {
                model["release"] for model in json.loads(document.split(b"\n", 3)[2])["models"].values()
            }
        except (ValueError, LookupError, TypeError):
            continue  # `audit` reports a damaged registration, and the others must still open
        connection.execute(
            sa.text("INSERT INTO releases VALUES (:release, :name)"),
            [{"release": release, "name": name} for release in releases],
        )
