"""The web view. It reads through the same checks as the API, and writes only sign-offs and approvers' keys."""

import hashlib
import json
import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qs, quote, urlencode

import anyio
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup, escape

from optstop_engine.outcome import ENDED
from plans import CheckFailed, Refused
from registry.audit import Verification
from registry.ledger import receipts
from registry.ledger.documents import MAX_REMARK
from registry.ledger.status import ExperimentStatus
from registry.proof.keys import PublicKey
from registry.report.blocks import Text, inert
from registry.report.experiment import experiment_page
from registry.report.page import Page, templates
from registry.report.series import series_page
from registry.report.status import changes_command, plain_command, sign_command
from registry.server import failures, retries
from registry.server.access import Authenticator, Caller, bearer
from registry.server.changes import side_by_side
from registry.server.limits import SMALL_BODY_BYTES, Bodies
from registry.server.listing import listing
from registry.server.overview import Overview, Row
from registry.wording.needs import HELD_UP, NEEDS
from registry.wording.phrases import upper_first

COOKIE = "lookseal"
SIGNED_IN_S = 12 * 3600
_FORM_BYTES = 20_000

_TEMPLATES = templates("registry.server")
_TEMPLATES.globals |= {"max_comment": MAX_REMARK, "with_links": True}
_TEMPLATES.filters |= {"upper_first": upper_first, "twice": lambda name: (name, name)}
# Given Markup, `re.sub` would escape the tags that it adds.
_TEMPLATES.filters["code"] = lambda text: Markup(
    re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(inert(text))))
)

Show = Callable[[Caller, Request], Response]


def add_pages(app: FastAPI, authenticator: Authenticator, bodies: Bodies) -> None:
    overview = Overview()
    pages: dict[str, Show] = {
        "/": lambda caller, request: _index(caller, request, overview),
        "/login": lambda caller, request: RedirectResponse(".", 303),
        "/report": lambda caller, request: _experiment(caller, request, overview),
        "/report.html": _report_file,
        "/series": _series,
        "/progress": _progress,
        "/bundle": _bundle,
        "/key": _key,
        "/answers": _answers,
    }

    def add(path: str, show: Show) -> None:
        @app.get(path, include_in_schema=False)
        def route(request: Request) -> Response:
            secret = bearer(request) or request.cookies.get(COOKIE)
            if not secret:
                status = 200 if path == "/login" else 401
                return _render(request, "login.html", status, message=None, target=_target(request))
            try:
                caller = authenticator.admit(request, secret)
                return (
                    RedirectResponse("rate", 303) if caller.token.role == "rater" else show(caller, request)
                )
            except Exception as error:
                return refusal(request, error)

    for path, show in pages.items():
        add(path, show)

    def add_script(name: str) -> None:
        script = files("registry.server").joinpath("static", name).read_bytes()

        @app.get(f"/{name}", include_in_schema=False)
        async def route() -> Response:
            return Response(script, media_type="text/javascript")

    for name in ("web.js", "keys.js"):
        add_script(name)

    async def read_form(request: Request) -> dict[str, str]:
        require_own_page(request)
        async with bodies.reading(request, _FORM_BYTES) as body:
            return {name: values[0] for name, values in parse_qs(body.decode(errors="replace")).items()}

    @app.post("/login", include_in_schema=False)
    async def login(request: Request) -> Response:
        """The cookie is the token itself, so servers share no session. The API does not accept it."""
        target = "."
        try:
            form = await read_form(request)
            # Only one of our own pages can follow, so a link cannot send a person on to another site.
            if form.get("next", "").partition("?")[0][1:] in pages and form["next"].startswith("."):
                target = form["next"]
            secret = form.get("token", "").strip()
            await anyio.to_thread.run_sync(authenticator.admit, request, secret)
        except Exception as error:
            return refusal(request, error, target)
        response = RedirectResponse(target, 303)
        secure = "https" in (request.url.scheme, request.headers.get("origin", "").partition(":")[0])
        # A strict cookie would be left off a link that is followed from a mail or a pull request.
        response.set_cookie(COOKIE, secret, SIGNED_IN_S, secure=secure, httponly=True, samesite="lax")
        return response

    @app.post("/logout", include_in_schema=False)
    def logout(request: Request) -> Response:
        require_own_page(request)
        response = RedirectResponse(".", 303)
        response.delete_cookie(COOKIE)
        return response

    @app.post("/signoff", include_in_schema=False)
    async def signoff(request: Request) -> Response:
        """Log an envelope that the browser signed. It counts by its signature, as any other does."""
        require_own_page(request)
        caller = await anyio.to_thread.run_sync(authenticator.admit, request, request.cookies.get(COOKIE))
        async with bodies.reading(request, SMALL_BODY_BYTES) as body:
            await anyio.to_thread.run_sync(retries.answer, caller, "submit_signoff", body, None)
        return Response(status_code=204)

    @app.post("/key", include_in_schema=False)
    async def confirm_key(request: Request) -> Response:
        """Add the approver whose fingerprint an admin has confirmed."""
        try:
            form = await read_form(request)
            caller = await anyio.to_thread.run_sync(authenticator.admit, request, request.cookies.get(COOKIE))
            fields = {name: form.get(name, "") for name in ("name", "key")}
            await anyio.to_thread.run_sync(
                retries.answer, caller, "add_approver", json.dumps(fields).encode(), None
            )
        except Exception as error:
            return refusal(request, error, ".")
        return RedirectResponse("key?" + urlencode(fields), 303)


def wants_page(request: Request) -> bool:
    """Tell a person's browser from a program, which gets its errors as JSON."""
    in_api = request.method != "GET" or request.url.path.startswith("/v1/")
    return not in_api or "text/html" in request.headers.get("accept", "")


def refusal(request: Request, error: Exception, target: str | None = None) -> Response:
    """Show an error as a page. Someone who must sign in is then taken to `target`, by default this address."""
    told = failures.public(error)
    status = failures.status_of(told)
    template = "login.html" if status == 401 else "refusal.html"
    return _render(request, template, status, message=str(told), target=target or _target(request))


def _index(caller: Caller, request: Request, overview: Overview) -> Response:
    values = listing(overview.rows(caller), request.query_params, caller.token)
    return _render(request, "index.html", needs=[_need(caller, row) for row in values["rows"]], **values)


def _need(caller: Caller, row: Row) -> Text | None:
    """Say what an open experiment needs, as an alert if a person must step in."""
    try:
        need = caller.call("status", experiment=row.experiment).need if row.started else row.need
    except CheckFailed as error:  # one damaged experiment must not hide the others
        return Text(str(error), "bad")
    if need in HELD_UP:
        return Text(f"Held up: it needs {NEEDS[need]}.", "warn")
    return need and Text(f"It needs {NEEDS[need]}.")


def _experiment(caller: Caller, request: Request, overview: Overview) -> Response:
    page, status, verification = _report(caller, request)
    if not (rows := overview.rows(caller, status.experiment)):
        return RedirectResponse("series?" + urlencode({"name": status.experiment}), 303)
    return _render(
        request,
        "experiment.html",
        page=_without_a_terminal(page, status.experiment, caller),
        row=rows[0],
        closed=status.state in ENDED,
        verified=verification is not None and verification.ok,
        key=PublicKey.parse(caller.call("keys").public_key),
        sealing_key=None if verification is None else verification.sealing_key,
        may=caller.may,
        # A name that begins with a dash would be read as an option.
        argument=("-- " if status.experiment.startswith("-") else "") + shlex.quote(status.experiment),
        **_live(status),
    )


def _without_a_terminal(page: Page, experiment: str, caller: Caller) -> Page:
    """Point to this page's own links, where they do what the next step's command would."""
    step = page.next_step
    for operation, its_command, words in (
        ("submit_signoff", sign_command, "use “Approve or reject” on this page."),
        ("counted_answers", changes_command, "open “Answers side by side” on this page."),
    ):
        if caller.may(operation):
            step = step.replace(its_command(experiment, plain_command), words)
    return replace(page, next_step=step)


def _answers(caller: Caller, request: Request) -> Response:
    return _render(request, "answers.html", **side_by_side(caller, _named(request), request.query_params))


def _key(caller: Caller, request: Request) -> Response:
    """Offer to make a key, or show the one in the address. Nothing is stored until an admin confirms it."""
    approvers: dict[str, str] = caller.call("keys").approvers
    offered = PublicKey.parse(request.query_params["key"]) if "key" in request.query_params else None
    return _render(
        request,
        "key.html",
        offered=offered,
        name=request.query_params.get("name", ""),
        holder=approvers.get(str(offered)),
        own=[PublicKey.parse(key) for key, name in approvers.items() if name == caller.token.name],
        may=caller.may,
    )


def _series(caller: Caller, request: Request) -> Response:
    if "name" not in request.query_params:
        pages = [series_page(each) for each in reversed(caller.call("all_series"))]
        return _render(request, "all_series.html", pages=pages)
    series = caller.call("series", series=request.query_params["name"])
    version = _version(series.model_dump_json())
    if "version" in request.query_params:  # a refresh asks only whether anything has changed
        return _render(request, "series_version.html", name=series.series, version=version)
    return _render(request, "series.html", page=series_page(series), name=series.series, version=version)


def _version(state: str) -> str:
    return hashlib.sha256(state.encode()).hexdigest()[:16]


def _progress(caller: Caller, request: Request) -> Response:
    return _render(request, "progress.html", **_live(caller.call("status", experiment=_named(request))))


def _live(status: ExperimentStatus) -> dict[str, Any]:
    """Return what the progress panel shows. The rest of the page is fetched again only when `version` changes."""
    settled = status.model_dump_json(include={"looks", "formal", "approval", "incidents", "discrepancies"})
    return {"status": status, "version": _version(settled)}


def _report(caller: Caller, request: Request) -> tuple[Page, ExperimentStatus, Verification | None]:
    experiment = _named(request)
    details = caller.call("dossier", experiment=experiment)
    counted = verification = None
    if caller.may("counted_receipts"):
        counted = receipts.decode([caller.call("counted_receipts", experiment=experiment)])
    if details.standing.state in ENDED:
        verification = caller.call("verification", experiment=experiment)
    return experiment_page(details, counted, verification), details.standing, verification


def _report_file(caller: Caller, request: Request) -> Response:
    return HTMLResponse(_report(caller, request)[0].html(), headers=_attachment(f"{_named(request)}.html"))


def _bundle(caller: Caller, request: Request) -> Response:
    operation = "export_with_items" if request.query_params.get("items") == "yes" else "export"
    bundle = caller.call(operation, experiment=_named(request))
    return Response(bundle, media_type="application/zip", headers=_attachment(f"{_named(request)}.zip"))


def _named(request: Request) -> str:
    return request.query_params.get("experiment", "")


def _attachment(name: str) -> dict[str, str]:
    quoted = quote(name.replace("/", "-").replace("\\", "-"), safe="")
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quoted}"}


def _target(request: Request) -> str:
    """Return this address in relative form, which also holds when a proxy serves us under a prefix."""
    return f".{request.url.path}" + (f"?{request.url.query}" if request.url.query else "")


def require_own_page(request: Request) -> None:
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise Refused("That form was sent from another site.", code="forbidden")


def _render(request: Request, template: str, code: int = 200, **values: Any) -> Response:
    shared = {
        "code": code,
        "token": getattr(request.state, "token", None),
        "root": "../" * (request.scope["path"].count("/") - 1) or "./",
        "address": str(request.base_url).rstrip("/"),
    }
    return HTMLResponse(_TEMPLATES.get_template(template).render(shared | values), code)
