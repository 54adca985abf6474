"""The web view. It only reads, runs no script, and gets what it shows through the same checks as the API."""

import io
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qs, quote

import anyio
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from plans import BadInput, LooksealError, Refused
from registry.audit import verify
from registry.ledger import receipts
from registry.proof.keys import PublicKey
from registry.report import experiment_html
from registry.report.page import visible
from registry.server import failures
from registry.server.access import Authenticator, Caller, bearer
from registry.server.limits import Bodies

COOKIE = "lookseal"
PAGE_SIZE = 25
SIGNED_IN_S = 12 * 3600
_FORM_BYTES = 2000

_TEMPLATES = Environment(
    loader=ChoiceLoader([PackageLoader("registry.server"), PackageLoader("registry.report")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    finalize=lambda value: visible(value) if type(value) is str else value,
)


def add_pages(app: FastAPI, authenticator: Authenticator, bodies: Bodies) -> None:
    def add(path: str, page: Callable[[Caller, Request], Response]) -> None:
        @app.get(path, include_in_schema=False)
        def route(request: Request) -> Response:
            secret = bearer(request) or request.cookies.get(COOKIE)
            if not secret:
                return _render("login.html", 401, message=None)
            try:
                return page(authenticator.admit(request, secret), request)
            except LooksealError as error:
                return _refusal(error)

    add("/", _index)
    add("/report", _report)
    add("/bundle", _bundle)

    @app.post("/login", include_in_schema=False)
    async def login(request: Request) -> Response:
        """The cookie is the token itself, so servers share no session. Only pages accept it, and they only read."""
        try:
            _require_own_form(request)
            async with bodies.reading(request, _FORM_BYTES) as form:
                secret = parse_qs(form.decode(errors="replace")).get("token", [""])[0].strip()
            await anyio.to_thread.run_sync(authenticator.admit, request, secret)
        except LooksealError as error:
            return _refusal(error)
        response = RedirectResponse(".", 303)
        secure = "https" in (request.url.scheme, request.headers.get("origin", "").partition(":")[0])
        response.set_cookie(COOKIE, secret, SIGNED_IN_S, secure=secure, httponly=True, samesite="strict")
        return response

    @app.post("/logout", include_in_schema=False)
    def logout(request: Request) -> Response:
        _require_own_form(request)
        response = RedirectResponse(".", 303)
        response.delete_cookie(COOKIE)
        return response


def _index(caller: Caller, request: Request) -> Response:
    number = request.query_params.get("page", "1")
    if not (number.isdecimal() and len(number) < 9 and int(number)):
        raise BadInput("`page` is a whole number from 1.")
    results = caller.call("experiments").experiments[::-1]
    start = (int(number) - 1) * PAGE_SIZE
    statuses = [caller.call("status", experiment=each.experiment) for each in results[start:][:PAGE_SIZE]]
    return _render(
        "index.html",
        token=caller.token,
        may_export=caller.may("export"),
        statuses=statuses,
        page=int(number),
        more=len(results) > start + PAGE_SIZE,
    )


def _report(caller: Caller, request: Request) -> Response:
    experiment = request.query_params.get("experiment", "")
    dossier = caller.call("dossier", experiment=experiment)
    counted = verification = None
    if caller.may("counted_receipts"):
        counted = receipts.decode([caller.call("counted_receipts", experiment=experiment)])
    if caller.may("export") and dossier.standing.state in ("SEALED", "ABANDONED"):
        bundle = io.BytesIO(caller.call("export", experiment=experiment))
        verification = verify(bundle, PublicKey.parse(caller.call("keys").public_key))
    return HTMLResponse(experiment_html(dossier, counted, verification))


def _bundle(caller: Caller, request: Request) -> Response:
    experiment = request.query_params.get("experiment", "")
    name = quote(experiment.replace("/", "-").replace("\\", "-"), safe="")
    return Response(
        caller.call("export", experiment=experiment),
        media_type="application/zip",
        headers={"Content-Disposition": f"attachment; filename*=UTF-8''{name}.zip"},
    )


def _require_own_form(request: Request) -> None:
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise Refused("That form was sent from another site.", code="forbidden")


def _refusal(error: LooksealError) -> Response:
    told = failures.public(error)
    status = failures.status_of(told)
    return _render("login.html" if status == 401 else "refusal.html", status, message=str(told))


def _render(template: str, status: int = 200, **values: Any) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status)
