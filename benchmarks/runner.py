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

from registry import Registry, run

ITEMS = 2000
CONNECTIONS = 32
LATENCY_S = 0.2
TARGET = 0.85
PLANS = {
    "a comparison in 20 looks": {"family": {"looks": 20, "futility": False}},
    "precision and a comparison": {"precision": {}, "family": {"looks": 20, "futility": False}},
    "precision alone": {"precision": {}},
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
    """A connection for each worker, no scoring and no records."""
    tls = httpx.create_ssl_context()

    async def worker(numbers: Iterator[int]) -> None:
        async with httpx.AsyncClient(verify=tls) as client:
            for number in numbers:
                body = {"model": "a", "messages": [{"role": "user", "content": str(number)}]}
                (await client.post(f"{url}/chat/completions", json=body)).raise_for_status().json()

    shared = iter(range(ITEMS))
    await asyncio.gather(*(worker(shared) for _ in range(CONNECTIONS)))


def main() -> None:
    items = [
        {"item": n, "input": f"{n} is {'odd' if n % 2 else 'even'}", "expected": "yes"} for n in range(ITEMS)
    ]
    with socket.socket(
        proto=socket.IPPROTO_TCP
    ) as listener:  # asyncio turns Nagle's delay off only for this proto
        listener.bind(("127.0.0.1", 0))
        listener.listen(256)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        server = multiprocessing.get_context("spawn").Process(target=serve, args=(listener,), daemon=True)
        server.start()
        httpx.get(f"{url}/models", timeout=60)
        for name, sections in PLANS.items():
            began = time.perf_counter()
            asyncio.run(bare_loop(url))
            bare = ITEMS / (time.perf_counter() - began)
            with tempfile.TemporaryDirectory() as folder, Registry(folder) as registry:
                models = {model: {"endpoint": url} for model in "ab"}
                registry.register(
                    {"experiment": "speed", "models": models, "exploratory": True, **sections}, items
                )
                began, cpu = time.perf_counter(), time.process_time()
                result = run(registry, "speed", concurrency=CONNECTIONS)
                ours = result.run.trials / (time.perf_counter() - began)
            print(
                f"{name}: bare {bare:.1f}/s, run {ours:.1f}/s, ratio {ours / bare:.2f} (target {TARGET}); "
                f"{result.looks} looks used {result.trials:,} of the {result.run.trials:,} trials sent; "
                f"{1000 * (time.process_time() - cpu) / result.run.trials:.1f} ms of CPU a trial"
            )
        server.terminate()


if __name__ == "__main__":
    main()
