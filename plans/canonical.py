"""This module holds the canonical bytes (RFC 8785) and their digests."""

import hashlib
from typing import Any

import rfc8785
from pydantic import BaseModel


def canonical(value: Any) -> bytes:
    """Return the one byte string that stands for a document or a JSON value."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json", round_trip=True)
    return rfc8785.dumps(value)


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()
