"""The HTTP server keeps nothing but caches, so any number of them can share one database."""

from registry.server.app import create_app
from registry.server.serve import serve

__all__ = ["create_app", "serve"]
