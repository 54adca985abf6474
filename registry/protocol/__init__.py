"""The registry's operations. Each takes a Context first, and runs the same embedded or behind a
server.
"""

from registry.protocol import (
    aliases,
    amending,
    answers,
    auditing,
    collecting,
    evidence,
    exchange,
    governance,
    looks,
    queries,
    rating,
    registration,
    series,
    systems,
    verifying,
)
from registry.protocol.context import Context
from registry.protocol.operation import OPERATIONS

__all__ = [
    "OPERATIONS",
    "Context",
    "aliases",
    "amending",
    "answers",
    "auditing",
    "collecting",
    "evidence",
    "exchange",
    "governance",
    "looks",
    "queries",
    "rating",
    "registration",
    "series",
    "systems",
    "verifying",
]
