"""Real servers on loopback: in a thread, where patches reach them, or in a process, which can be killed."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager

import uvicorn


class _PromptServer(uvicorn.Server):
    """Uvicorn polls for its end and then sleeps, which takes longer than most tests do."""

    def __init__(self, app):
        super().__init__(uvicorn.Config(app, log_config=None, ws="none"))
        self.stop, self.closed = Future(), threading.Event()

    async def main_loop(self):
        await self.on_tick(0)
        await asyncio.wrap_future(self.stop)
        # It runs once the shutdown first waits, by when the listener and the idle connections are closed.
        asyncio.get_running_loop().call_soon(self.closed.set)

    def run(self, sockets):
        try:
            super().run(sockets)
        finally:
            self.closed.set()


@contextmanager
def serving(app):
    """Serve in a thread, and yield the URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = _PromptServer(app)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.stop.set_result(None)
            server.closed.wait()
            if server.server_state.tasks:
                thread.join()


class ServerProcess:
    """A process of `lookseal serve`, which keeps its port when it is started again."""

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


_NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    upstream lookseal {{ {servers} }}
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate site.pem; ssl_certificate_key site.key;
        {location}
    }}
}}
"""


@contextmanager
def behind_nginx(nginx, urls, location, folder):
    """Share requests among the servers in turn, over TLS, and yield the URL. The certificate is `site.pem`."""
    request = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout site.key -out site.pem -subj /CN=site"
    )
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names], cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    servers = " ".join(f"server {url.removeprefix('http://')};" for url in urls)
    (folder / "nginx.conf").write_text(_NGINX.format(servers=servers, port=port, location=location))
    with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"]) as process:
        try:
            while not _is_listening(port):
                assert process.poll() is None, (folder / "nginx.log").read_text()
                time.sleep(0.05)
            yield f"https://127.0.0.1:{port}"
        finally:
            process.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
