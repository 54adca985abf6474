"""Calls to one server over HTTP, with each reply sorted by what it proves about whether the model ran."""

import asyncio
import email.utils
import json
import random
import re
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import httpx

from plans import BadInput
from plans.providers import ApiName
from registry.collectors.guards import log
from registry.collectors.job import Ending, Job, Lost, printable
from registry.collectors.keys import origin, usual_variables, without_keys
from registry.collectors.providers import APIS
from registry.collectors.providers.chat import ID_FIELD
from registry.collectors.replies import Completion
from registry.ledger import causes
from registry.ledger.causes import Cause

BACKOFF_S = 0.5
MAX_WAIT_S = 900.0
MAX_TURNED_AWAY = 9
"""The run stops at this many in a row with no success. Without Retry-After that is about three minutes."""
MAX_RESENDS = 2
"""A request is sent again this often after a passing error, as openai-python does by default."""
CONNECTION_TRIES = 4
LOOKUP_TRIES = 4
MAX_RESPONSE_BYTES = 64 << 20
_MOST_ERROR_BYTES = 1 << 16

_NEVER_LEFT = re.compile("Connect(Error|Timeout)|ProxyError|NewConnectionError|SSLCertVerificationError")
"""httpx, httpcore and urllib3 give these names to the errors that come before a request is sent."""
_SILENCES = (
    "APIConnectionError",
    "TransportError",
    "ConnectionError",
    "ChunkedEncodingError",
    "Timeout",
    "TimeoutError",
)


class CallFailed(Exception):
    """The call is known to have given no answer. A receipt keeps the message, and never the server's own words."""

    def __init__(
        self,
        note: str,
        cause: Cause = "error",
        detail: str | None = None,
        by: str | None = None,
        *,
        retryable: bool = False,
    ) -> None:
        super().__init__(note)
        self.cause, self.detail, self.by, self.retryable = cause, detail, by, retryable

    @property
    def ending(self) -> Ending:
        return Ending(
            status="failed",
            cause=self.cause,
            failed_by=self.by,
            retryable=self.retryable,
            note=str(self),
            detail=self.detail,
        )


class Rejection(NamedTuple):
    """A reply that holds no answer. Its status may have come inside an HTTP 200."""

    status: int
    note: str
    text: str
    headers: Mapping[str, str]

    @classmethod
    def of(
        cls,
        status: int,
        body: bytes,
        headers: Mapping[str, str],
        read: Callable[[bytes], Completion] = Completion.parse,
    ) -> "Rejection | None":
        """Return None for a reply that is to be kept, since a model that broke off has had its try."""
        note, text = f"HTTP {status}", body[:_MOST_ERROR_BYTES].decode(errors="replace")
        if not 200 <= status < 300:
            return cls(status, note, text, headers)
        completion = read(body)
        if not causes.error_in(completion.ending):
            return None
        status = causes.status_in(completion.ending) or status
        unbegun = not completion.generated and (status == 429 or not completion.choices)
        if unbegun or causes.sequel(status) == "lost":
            return cls(status, f"{note}, with an error inside", text, headers)
        return None

    def without(self, key: str | None) -> "Rejection":
        return self._replace(text=without_keys(self.text.encode(errors="replace"), [key]).decode())

    @property
    def sequel(self) -> causes.Sequel:
        return causes.sequel(self.status, self.text, self.headers)

    @property
    def detail(self) -> str:
        return f"{self.note}: {printable(self.text)[:300]}"

    def error(self, where: str, key_advice: str = "Check the key.") -> Lost | BadInput | CallFailed:
        """Return what becomes of the call if it is not sent again."""
        if self.sequel == "lost":
            return Lost(f"A gateway answered {self.note}.")
        if self.sequel == "turned_away":
            advice = "Run again later, or with a lower --concurrency or --rpm."
            return BadInput(f"{where} keeps turning requests away ({self.detail}). {advice}", code="endpoint")
        if self.sequel != "setup":
            servers_own = self.sequel == "passing" or self.status >= 500
            return CallFailed(self.note, causes.cause_of_error(self.text), self.detail, retryable=servers_own)
        advice = "Check the release, the api and the endpoint, which usually ends in /v1."
        if self.status == 401:
            advice = key_advice
        elif self.status == 402 or causes.NO_CREDIT.search(self.text):
            advice = "Add credit, and run again."
        return BadInput(
            f"{where} refused ({self.detail}). {advice} No trial was spent on this.", code="endpoint"
        )


class Tries:
    """The count of one call's tries. Each method returns the seconds to wait before the next, or raises."""

    def __init__(self, where: str, key: str | None, key_advice: str = "Check the key.") -> None:
        self._where, self._key, self._key_advice = where, key, key_advice
        self.turned_away = self._errors = self._unconnected = 0

    def after_rejection(self, rejection: Rejection) -> float:
        self.turned_away += rejection.sequel == "turned_away"
        self._errors += rejection.sequel == "passing"
        delay = retry_after(rejection.headers)
        worn_out = (
            self._errors > MAX_RESENDS or self.turned_away == MAX_TURNED_AWAY or (delay or 0) > MAX_WAIT_S
        )
        if worn_out or rejection.sequel not in ("turned_away", "passing"):
            raise rejection.without(self._key).error(self._where, self._key_advice)
        return _backoff(self.turned_away + self._errors - 1) if delay is None else delay

    def after_silence(self, error: BaseException) -> float:
        """Go on after an error that came with no reply, which only a request that never left may do."""
        if not never_left(error):
            raise Lost(f"The request was sent, and then came a {type(error).__name__}.") from None
        self._unconnected += 1
        if self._unconnected == CONNECTION_TRIES:
            raise _unreachable(self._where, _described(error, self._key)) from None
        return _backoff(self._unconnected - 1)


class Endpoint:
    """The carrier that posts each call to a server as it comes."""

    def __init__(
        self, job: Job, url: str, api: ApiName, key: str | None, timeout: float, per_minute: float | None
    ) -> None:
        self.job, self.api, self._key, self._timeout = job, APIS[api], key, timeout
        base, _, self._azure_query = url.partition("?")
        self.url = self.api.base(base)
        if self._azure_query and not urlsplit(self.url).path:
            self.url += "/openai"
        self._headers = self.api.headers(url, key)
        ways = [f"Set {name}." for name in usual_variables(url, api)]
        way = ways[0] if ways else f"Add --key-env {origin(url)}=VARIABLE."
        self._key_advice = "Check the key." if key else f"No key was sent. {way}"
        self._spacing = 60 / per_minute if per_minute else 0.0
        self._next_turn = self._paused_until = 0.0
        self._successes = 0
        self.takes_seeds = self.api.takes_seeds
        # Plain http needs no certificates, and loading them takes longer than many calls.
        plain = urlsplit(self.url).scheme == "http"
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if plain else httpx.create_ssl_context()
        self._clients: list[httpx.AsyncClient] = []

    async def close(self) -> None:
        for client in self._clients:
            await client.aclose()

    async def check(self) -> None:
        """Find a dead server before any trial is logged."""
        log.info("Sending to %s", self.url)
        for tried in range(CONNECTION_TRIES):
            await self.job.wait(_backoff(tried - 1) if tried else 0)
            try:
                async with asyncio.timeout(min(self._timeout, 15)):
                    reply = await self.exchange(*self.api.probe)
            except (httpx.HTTPError, TimeoutError) as error:
                fault = _described(error, self._key)
            else:
                if causes.sequel(reply.status_code) != "lost":
                    return
                fault = f"HTTP {reply.status_code}"
        raise _unreachable(self.url, fault)

    async def complete(self, call_id: str, owner: str, body: dict[str, Any]) -> bytes:
        """Post a call. It is sent again only after a reply or an error that shows it gave no answer."""
        headers = {
            "X-Client-Request-Id": call_id,
            "X-Request-Id": call_id,
            "Content-Type": "application/json",
        }
        journal, content = self.job.journal, json.dumps(self.api.tagged(body, call_id)).encode()
        path = self.api.path
        if self._azure_query and self.url.endswith("/openai") and self.api is APIS["chat"]:
            path = f"/deployments/{quote(body['model'], safe='')}{path}"
        tries, successes = (
            Tries(f"{body['model']} at {self.url}", self._key, self._key_advice),
            self._successes,
        )
        while True:
            await self._wait_for_turn()
            journal.sending(call_id, owner)
            try:
                reply = await self.exchange("POST", path, content=content, headers=headers)
            except (httpx.HTTPError, TimeoutError) as error:
                if never_left(error):
                    journal.unanswered(call_id)
                await self.job.wait(tries.after_silence(error))
                continue
            response = self.api.kept(reply) if reply.is_success else reply.content
            rejection = Rejection.of(reply.status_code, response, reply.headers, self.api.read)
            if rejection is None and self.api.read(response).choices:
                self._successes += 1
                return response
            rejection = rejection or Rejection(
                200, f"HTTP 200, but not {self.api.noun}", reply.text, reply.headers
            )
            if rejection.sequel != "lost":
                journal.unanswered(call_id)
            if self.api is APIS["service"] and rejection.status == 500 and rejection.sequel != "setup":
                # A web framework answers so when the program crashes, perhaps on what it cannot solve.
                raise CallFailed(rejection.note, causes.cause_of_error(rejection.text), rejection.detail)
            if successes != self._successes:  # others are being served, so this call's turn will come
                tries.turned_away, successes = 0, self._successes
            delay = tries.after_rejection(rejection)
            if retry_after(reply.headers) is None:
                await self.job.wait(delay)
            else:
                self._paused_until = max(self._paused_until, time.monotonic() + delay)
            self.job.resends[owner] += 1

    async def look_up(self, call_id: str) -> bytes | None:
        """Find a completion that was posted with `store: true`. It can take a while to be listed."""
        for tried in range(LOOKUP_TRIES):
            await self.job.wait(4 * _backoff(tried - 1) if tried else 0)
            with suppress(httpx.HTTPError, TimeoutError, ValueError, LookupError, TypeError, AttributeError):
                reply = await self.exchange(
                    "GET", "/chat/completions", params={f"metadata[{ID_FIELD}]": call_id}
                )
                if reply.status_code in (404, 405, 501):
                    break
                for stored in reply.json()["data"]:
                    # A server that ignores the filter lists other calls' answers.
                    if (stored.get("metadata") or {}).get(ID_FIELD) == call_id:
                        return json.dumps(stored).encode()
        return None

    async def _wait_for_turn(self) -> None:
        while True:
            now = time.monotonic()
            turn = max(now, self._next_turn, self._paused_until)
            self._next_turn = turn + self._spacing
            await self.job.wait(turn - now)
            if self._paused_until <= turn:
                return

    async def exchange(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Make one request with the key, never again, and return the reply without the key."""
        url = httpx.URL(
            self.url + path, params=httpx.QueryParams(self._azure_query).merge(options.pop("params", {}))
        )
        # A client for each connection, because the cost of httpx's pool grows with the square of its size.
        client = self._clients.pop() if self._clients else self._new_client()
        try:
            async with (
                asyncio.timeout(self._timeout),
                client.stream(method, url, **options) as reply,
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
        """Return a client, which neither retries nor follows redirects."""
        return httpx.AsyncClient(
            headers=self._headers,
            verify=self._tls,
            timeout=httpx.Timeout(None, connect=min(10, self._timeout / 2)),
            # Servers commonly close after 5 idle seconds, and a request that races that close is lost.
            limits=httpx.Limits(keepalive_expiry=1.5),
        )


def rejection_in(error: BaseException) -> Rejection | None:
    """Return the reply behind an SDK's or requests' error, or None if none came."""
    for each in _chain(error):
        response: Any = getattr(each, "response", None)
        if isinstance(status := getattr(response, "status_code", None), int) and status >= 300:
            return Rejection(status, f"HTTP {status}", _text_of(response, each), response.headers)
    return None


def _text_of(response: Any, error: BaseException) -> str:
    with suppress(RuntimeError, AttributeError):  # a streamed reply that was never read
        return str(response.text or error)[:_MOST_ERROR_BYTES]
    return str(error)


def is_silence(error: BaseException) -> bool:
    """Say whether an error is of the connection or of the clock, and not of the program."""
    kinds = {kind.__name__ for each in _chain(error) for kind in type(each).__mro__}
    return not kinds.isdisjoint(_SILENCES)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and those that led to it, since each client wraps those of the one below."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def never_left(error: BaseException) -> bool:
    return any(_NEVER_LEFT.fullmatch(type(each).__name__) for each in _chain(error))


def _unreachable(where: str, fault: str) -> BadInput:
    return BadInput(f"{where} cannot be reached ({fault}). Start the server, and run again.", code="endpoint")


def _described(error: BaseException, key: str | None) -> str:
    text = without_keys(str(error).encode(errors="replace"), [key]).decode()
    return printable(f"{type(error).__name__} {text}").rstrip(".")


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds to wait, from OpenAI's header in milliseconds, or the standard one in seconds or as a date."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _backoff(tried: int) -> float:
    return min(BACKOFF_S * 2.0**tried, 60) * random.uniform(0.75, 1.25)
