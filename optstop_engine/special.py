"""This module stands in for `scipy.special`, which is slow to import and which `list` and `next` never call."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any


@cache
def _function(name: str) -> Any:
    return getattr(import_module("scipy.special"), name)


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: _function(name)(*args, **kwargs)
