"""Listen, and log as JSON Lines."""

import logging
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from plans import BadInput
from registry.server.middleware import JsonLines

KEEP_ALIVE_S = 75


def serve(
    app: FastAPI,
    host: str = "127.0.0.1",
    port: int = 8750,
    listening: Callable[[str], None] = print,
    stopping: Callable[[], None] = lambda: None,
) -> None:
    """Run until interrupted. Port 0 takes a free one, and `listening` is told the URL.

    `stopping` is called before the server waits for the requests that are under way.
    """

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            stopping()
            await super().shutdown(sockets)

    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise BadInput(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from error
    # Connections inherit this. Without it a reply's body waits 40 ms for the acknowledgement of its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    for name, level in (("lookseal.server", logging.INFO), ("uvicorn", logging.WARNING)):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(level)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        ws="none",
    )
    with listener:
        listening(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        Server(config).run([listener])
