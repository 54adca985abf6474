"""One OpenAI-compatible server. Every reply is sorted by what it proves about whether the model ran."""

import asyncio
import email.utils
import json
import random
import time
from contextlib import suppress
from typing import Any

import httpx

from plans import BadInput
from registry.collectors.job import Job, Lost, printable
from registry.collectors.keys import origin, without_keys

BACKOFF_S = 0.5
MAX_WAIT_S = 900.0
MAX_REFUSALS = 9
"""In a row, with no success in between. Without Retry-After that is about three minutes."""
CONNECTION_TRIES = 4
LOOKUP_TRIES = 4
MAX_RESPONSE_BYTES = 64 << 20
ID_FIELD = "lookseal_request"

_TURNED_AWAY = (429, 503, 529)
_CUT_OFF = (502, 504, 524)  # a gateway gave up, but the model behind it may not have
_NEVER_LEFT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)


class Failed(Exception):
    """The server confirmed that the call gave no answer."""


class Endpoint:
    def __init__(self, job: Job, url: str, key: str | None, timeout: float, per_minute: float | None) -> None:
        self.job, self.url, self._key, self._timeout = job, url.rstrip("/"), key, timeout
        self._spacing = 60 / per_minute if per_minute else 0.0
        self._next_turn = self._paused_until = 0.0
        self._successes = 0
        self._tls = httpx.create_ssl_context()
        self._clients: list[httpx.AsyncClient] = []

    async def close(self) -> None:
        for client in self._clients:
            await client.aclose()

    async def check(self) -> None:
        """Find a dead server before any trial is logged."""
        for tried in range(CONNECTION_TRIES):
            await self.job.wait(_backoff(tried - 1) if tried else 0)
            try:
                async with asyncio.timeout(min(self._timeout, 15)):
                    reply = await self._exchange("GET", "/models")
            except (httpx.HTTPError, TimeoutError) as error:
                fault = self._named(error)
            else:
                if reply.status_code not in _CUT_OFF:
                    return
                fault = f"HTTP {reply.status_code}"
        raise self._unreachable(fault)

    async def complete(self, call_id: str, owner: str, body: dict[str, Any]) -> bytes:
        """Post a chat completion. It is sent again only after a reply or an error that shows it did not run."""
        if body.get("store") is True:
            body = body | {"metadata": {**(body.get("metadata") or {}), ID_FIELD: call_id}}
        headers = {
            "X-Client-Request-Id": call_id,
            "X-Request-Id": call_id,
            "Content-Type": "application/json",
        }
        journal, content = self.job.journal, json.dumps(body).encode()
        refusals, unconnected, successes = 0, 0, self._successes
        while True:
            await self._turn()
            journal.sending(call_id, owner)
            try:
                reply = await self._exchange("POST", "/chat/completions", content=content, headers=headers)
            except _NEVER_LEFT as error:
                journal.unanswered(call_id)
                if (unconnected := unconnected + 1) == CONNECTION_TRIES:
                    raise self._unreachable(self._named(error)) from None
                await self.job.wait(_backoff(unconnected - 1))
                continue
            except (httpx.HTTPError, TimeoutError) as error:
                raise Lost(
                    f"The request was sent to {origin(self.url)}, and then: {self._named(error)}."
                ) from None
            if reply.is_success:
                self._successes += 1
                return reply.content
            fault = f"HTTP {reply.status_code}: {printable(reply.text)[:300]}"
            if reply.status_code in _CUT_OFF:
                raise Lost(f"A gateway at {origin(self.url)} answered HTTP {reply.status_code}.")
            journal.unanswered(call_id)
            self._require_setup(reply, body["model"], fault)
            if reply.status_code not in _TURNED_AWAY:
                raise Failed(fault)
            refusals, successes = 1 + refusals * (successes == self._successes), self._successes
            delay = retry_after(reply.headers)
            if refusals == MAX_REFUSALS or (delay or 0) > MAX_WAIT_S:
                raise BadInput(
                    f"{self.url} keeps turning requests away ({fault}). Run again later, or with a lower "
                    "--concurrency or --rpm.",
                    code="endpoint",
                )
            if delay is None:
                await self.job.wait(_backoff(refusals - 1))
            else:
                self._paused_until = max(self._paused_until, time.monotonic() + delay)
            self.job.totals.resent += 1

    async def look_up(self, call_id: str) -> bytes | None:
        """A completion that was posted with `store: true`. It can take a while to be listed."""
        for tried in range(LOOKUP_TRIES):
            await self.job.wait(4 * _backoff(tried - 1) if tried else 0)
            with suppress(httpx.HTTPError, TimeoutError, ValueError, LookupError, TypeError, AttributeError):
                reply = await self._exchange(
                    "GET", "/chat/completions", params={f"metadata[{ID_FIELD}]": call_id}
                )
                if reply.status_code in (404, 405, 501):
                    break
                for stored in reply.json()["data"]:
                    # A server that ignores the filter lists other calls' answers.
                    if (stored.get("metadata") or {}).get(ID_FIELD) == call_id:
                        return json.dumps(stored).encode()
        return None

    async def _turn(self) -> None:
        while True:
            now = time.monotonic()
            turn = max(now, self._next_turn, self._paused_until)
            self._next_turn = turn + self._spacing
            await self.job.wait(turn - now)
            if self._paused_until <= turn:
                return

    async def _exchange(self, method: str, path: str, **options: Any) -> httpx.Response:
        # A client for each connection, because the cost of httpx's pool grows with the square of its size.
        client = self._clients.pop() if self._clients else self._new_client()
        try:
            async with (
                asyncio.timeout(self._timeout),
                client.stream(method, self.url + path, **options) as reply,
            ):
                body = bytearray()
                async for chunk in reply.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise httpx.DecodingError(f"the response is over {MAX_RESPONSE_BYTES >> 20} MiB")
        finally:
            self._clients.append(client)
        reply.headers.pop("content-encoding", None)
        return httpx.Response(
            reply.status_code, headers=reply.headers, content=without_keys(bytes(body), [self._key])
        )

    def _new_client(self) -> httpx.AsyncClient:
        """httpx neither retries nor follows redirects."""
        return httpx.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            verify=self._tls,
            timeout=httpx.Timeout(None, connect=min(10, self._timeout / 2)),
            # Servers commonly close after 5 idle seconds, and a request that races that close is lost.
            limits=httpx.Limits(keepalive_expiry=1.5),
        )

    def _require_setup(self, reply: httpx.Response, model: str, fault: str) -> None:
        # Not 403, which some providers give for a single flagged prompt. A run of those stops the loop.
        if reply.status_code == 401:
            advice = (
                "Check the key."
                if self._key
                else f"No key was sent. Add --key-env {origin(self.url)}=VARIABLE."
            )
        elif reply.status_code in (404, 405, 501) or 300 <= reply.status_code < 400:
            advice = "Check the release and the endpoint, which usually ends in /v1."
        elif reply.status_code == 402 or b"insufficient_quota" in reply.content:
            advice = "Add credit, and run again."
        else:
            return
        raise BadInput(
            f"{self.url} refused {model} ({fault}). {advice} No trial was spent on this.", code="endpoint"
        )

    def _unreachable(self, fault: str) -> BadInput:
        return BadInput(
            f"{self.url} cannot be reached ({fault}). Start the server, and run again.", code="endpoint"
        )

    def _named(self, error: Exception) -> str:
        text = without_keys(str(error).encode(errors="replace"), [self._key]).decode()
        return printable(f"{type(error).__name__} {text}").rstrip(".")


def retry_after(headers: httpx.Headers) -> float | None:
    """Seconds to wait: OpenAI's header in milliseconds, or the standard one in seconds or as a date."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _backoff(tried: int) -> float:
    return min(BACKOFF_S * 2.0**tried, 60) * random.uniform(0.75, 1.25)
