"""`run` beside a bare client loop, against a loopback server with 200 ms latency: python -m benchmarks.runner"""

import asyncio
import json
import multiprocessing
import socket
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import httpx
import uvicorn

from benchmarks.timing import report, wall_seconds
from lookseal import Registry, run

ITEMS = 2000
CONNECTIONS = 32
LATENCY_S = 0.2
TARGET = 0.85
PLANS = {
    "A comparison": {"family": {"looks": 20, "futility": False}},
    "Precision and a comparison": {"precision": {}, "family": {"looks": 20, "futility": False}},
}


async def application(scope: dict[str, Any], receive: Any, send: Any) -> None:
    body = (await receive())["body"]
    if scope["method"] == "POST":
        await asyncio.sleep(LATENCY_S)
    answer = "yes" if b"even" in body else "no"
    usage = {"prompt_tokens": 10, "completion_tokens": 1}
    data = json.dumps(
        {"id": time.time_ns(), "choices": [{"message": {"content": answer}}], "usage": usage}
    ).encode()
    await send(
        {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(data))]}
    )
    await send({"type": "http.response.body", "body": data})


def serve(listener: socket.socket) -> None:
    uvicorn.Server(uvicorn.Config(application, log_level="error", lifespan="off")).run([listener])


async def bare_loop(url: str) -> None:
    """The bare loop has a connection for each worker, and neither scores nor records."""
    tls = httpx.create_ssl_context()

    async def worker(numbers: Iterator[int]) -> None:
        async with httpx.AsyncClient(verify=tls) as client:
            for number in numbers:
                body = {"model": "a", "messages": [{"role": "user", "content": str(number)}]}
                (await client.post(f"{url}/chat/completions", json=body)).raise_for_status().json()

    shared = iter(range(ITEMS))
    await asyncio.gather(*(worker(shared) for _ in range(CONNECTIONS)))


def measure(url: str, name: str, sections: dict[str, Any], bare: float, cap: float | None = None) -> None:
    """The time includes opening the run, every look and the seal."""
    items = [
        {"item": n, "input": f"{n} is {'odd' if n % 2 else 'even'}", "expected": "yes"} for n in range(ITEMS)
    ]
    models = {model: {"endpoint": url, "price": {"input": 1, "output": 1}} for model in "ab"}
    with tempfile.TemporaryDirectory() as folder, Registry(folder) as registry:
        registry.register({"experiment": "speed", "models": models, "exploratory": True, **sections}, items)
        cpu = time.process_time()
        seconds = wall_seconds(lambda: run(registry, "speed", concurrency=CONNECTIONS, max_cost=cap))
        cpu, result = time.process_time() - cpu, registry.status("speed")
    sent = result.receipts
    ours = sent / seconds
    report(
        f"{name}: {result.looks} looks used {result.trials:,} of {sent:,} trials",
        f"{ours:.0f}/s, {1000 * cpu / sent:.1f} ms of CPU each",
        f"{bare:.0f}/s",
        ours / bare,
        f"at least {TARGET}x",
        ours >= TARGET * bare,
    )


def main() -> None:
    # asyncio turns Nagle's delay off only for this proto
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen(256)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        server = multiprocessing.get_context("spawn").Process(target=serve, args=(listener,), daemon=True)
        server.start()
        httpx.get(f"{url}/models", timeout=60)
        bare = ITEMS / wall_seconds(lambda: asyncio.run(bare_loop(url)))
        print("| Plan | `run` | Bare loop | Ratio | Target |\n|---|---|---|---|---|")
        for name, sections in PLANS.items():
            measure(url, name, sections, bare)
        measure(url, "A comparison under a spending cap", PLANS["A comparison"], bare, cap=1)
        server.terminate()


if __name__ == "__main__":
    main()
