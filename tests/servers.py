"""Real servers on loopback: in a thread, where patches reach them, or in a process, which can be killed."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import uvicorn


@contextmanager
def serving(app):
    """Yields the URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


class ServerProcess:
    """`lookseal serve`. It keeps its port when it is started again."""

    def __init__(self, location, log, *options):
        self._words, self._log = ["--registry", location, *options], log
        self.url = "http://127.0.0.1:0"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = [sys.executable, "-m", "registry.cli", "serve", "--json", *map(str, self._words)]
        with open(self._log, "ab") as log:
            self.process = subprocess.Popen(
                [*command, "--port", self.url.rpartition(":")[2]], stdout=subprocess.PIPE, stderr=log
            )
        announced = json.loads(self.process.stdout.readline())
        assert "url" in announced, announced
        self.url = announced["url"]

    def kill(self):
        self.process.kill()
        self.process.communicate()
