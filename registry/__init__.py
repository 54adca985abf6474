"""This package holds the registry itself. Programs use `import lookseal`, whose names it also answers to."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lookseal import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        import lookseal

        if name not in lookseal.__all__:
            raise AttributeError(f"module 'registry' has no attribute {name!r}")
        return getattr(lookseal, name)

    def __dir__() -> list[str]:
        import lookseal

        return list(lookseal.__all__)
