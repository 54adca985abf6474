"""Digests of the commands and functions that answer for models, by which the registry tells them apart."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from plans import digest
from registry.collectors.inspect.sources import own_sources
from registry.protocol.systems import System

ENDPOINT, TASK = System(kind="endpoint"), System(kind="task")

_SCRIPTS = {".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".bash", ".rb", ".pl", ".r", ".jl", ".go", ".jar"}
"""Any other file that a command names may be one that it writes, such as a log."""


def of_command(words: Sequence[str]) -> System:
    """Digest a command's words and the scripts among them, alike in every checkout."""
    here = os.getcwd() + os.sep
    named = ["python" if word == sys.executable else word.removeprefix(here) for word in words]
    contents = []
    for place, word in enumerate(words):
        is_source = Path(word).suffix.lower() in _SCRIPTS
        # A program on the PATH belongs to the machine, and so does an interpreter.
        if is_source or (not place and os.sep in word):
            with suppress(OSError), open(word, "rb") as file:
                if is_source or file.peek(2).startswith(b"#!"):
                    contents.append(hashlib.file_digest(file, "sha256").hexdigest())
    return System(kind="command", digest=digest(json.dumps([named, contents]).encode()))


def of_function(function: Callable[..., Any]) -> System:
    """Digest the code that a function reaches, without comments or layout."""
    return System(kind="function", digest=digest(json.dumps(own_sources([function], alone=True)).encode()))
