"""A user's own system, which is given the trial itself: a service by a POST, or a command on its standard input."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx

from registry.collectors.providers.api import Api, Body, ModelRequest
from registry.collectors.replies import Completion, salted

_OUTPUT = "system_output"
_MARKS = ("answer", "score", "status")
"""A JSON object with one of these reports on the trial. Any other is itself the answer."""


def stored_output(text: str) -> bytes:
    """Return a system's output as it is stored, where it cannot be taken for another API's response."""
    return salted(_OUTPUT, text)


class Service(Api):
    noun = "an answer"
    path = ""
    probe = ("HEAD", "")

    def base(self, url: str) -> str:
        return url

    def body(self, question: ModelRequest) -> Body:
        settings = dict(question.settings)
        body = {**question.trial, "seed": settings.pop("seed", None)}
        # These are sent only where the plan pins them, so that nothing pinned is kept from the system.
        release = None if question.release == body["model"] else question.release
        pinned = {"release": release, "settings": settings, "messages": question.messages}
        return body | {name: value for name, value in pinned.items() if value}

    def tagged(self, body: Body, call_id: str) -> Body:
        return body | {"request_id": call_id}

    def kept(self, reply: httpx.Response) -> bytes:
        is_json = "json" in reply.headers.get("content-type", "")
        value = _value(reply.text) if is_json else None
        return stored_output(value if isinstance(value, str) else reply.text)

    def recognises(self, document: Mapping[str, Any]) -> bool:
        return _OUTPUT in document

    def read(self, response: bytes) -> Completion:
        text = json.loads(response)[_OUTPUT].removeprefix("\ufeff")
        fields = _value(text)
        report: Body | None = None
        if isinstance(fields, dict) and not fields.keys().isdisjoint(_MARKS):
            answer = fields.get("answer")
            text = answer if isinstance(answer, str | None) else json.dumps(answer, ensure_ascii=False)
            report = fields
        elif isinstance(fields, dict):
            report = {}
        choice = {"message": {"content": text}, "finish_reason": "stop"}
        return Completion.model_validate({"choices": [choice]}).with_report(report)


def _value(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None
