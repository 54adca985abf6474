"""Every call about an experiment takes `(registry, experiment, ...)`, even one that also works without a registry."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeAlias, TypeVar, cast, overload

if TYPE_CHECKING:
    from registry.api import Registry

P = ParamSpec("P")
T_co = TypeVar("T_co", covariant=True)

RegistrySource: TypeAlias = "Registry | str | os.PathLike[str] | None"
"""This is a registry, its location, or None for the default one."""


def as_registry(source: RegistrySource) -> "Registry":
    """Return the registry itself, or open the one at that location."""
    from registry.api import Registry

    return source if isinstance(source, Registry) else Registry(source)


class OptionalRegistry(Protocol[P, T_co]):
    """Such a call takes a registry before its other arguments, or leaves it out."""

    @overload
    def __call__(self, registry: RegistrySource, /, *args: P.args, **kwargs: P.kwargs) -> T_co: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...


def registry_first(function: Callable[P, T_co]) -> OptionalRegistry[P, T_co]:
    """Let a function's `registry=` keyword also be given first, as one more positional argument."""
    parameters = inspect.signature(function).parameters.values()
    positional = sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> T_co:
        if len(args) > positional:
            return cast(Callable[..., T_co], function)(*args[1:], registry=as_registry(args[0]), **kwargs)
        return function(*args, **kwargs)

    return call
