"""FastAPI cannot derive the operations' schemas, since the routes parse no body before they know the caller."""

from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from registry.client.codec import RETRY_HEADER, Failed, codec_of
from registry.protocol import OPERATIONS

_FAILURES = {
    400: "Bad input. Nothing was stored.",
    401: "The token is missing, unknown, expired or revoked.",
    403: "The token's role or experiment does not allow it.",
    404: "There is no such experiment or token.",
    409: "The protocol refuses.",
    413: "The body is too large.",
    422: "A check failed.",
    429: "Too many requests.",
    503: "The database is down. Retry under the same key.",
}
_RETRY_KEY = {
    "name": RETRY_HEADER,
    "in": "header",
    "schema": {"type": "string"},
    "description": "Any unique text. For a day, the same request under the same key gets the first answer.",
}


def describe_operations(app: FastAPI) -> None:
    """Have the application add the schemas when its document is first asked for."""
    outline = app.openapi

    def described() -> dict[str, Any]:
        return app.openapi_schema or _filled(outline())

    app.openapi = described  # type: ignore[method-assign]  # FastAPI's documented way to extend it


def _filled(document: dict[str, Any]) -> dict[str, Any]:
    codecs = {name: codec_of(each.function) for name, each in OPERATIONS.items()}
    adapters: dict[str, TypeAdapter[Any]] = {"failed": TypeAdapter(Failed)}
    adapters |= {f"{name} arguments": TypeAdapter(codec.arguments) for name, codec in codecs.items()}
    adapters |= {f"{name} answer": codec.answer for name, codec in codecs.items() if codec.answer}
    mode: JsonSchemaMode = "validation"
    schemas, shared = TypeAdapter.json_schemas(
        [(key, mode, adapter) for key, adapter in adapters.items()],
        ref_template="#/components/schemas/{model}",
    )

    def content(key: str, media_type: str = "application/json") -> dict[str, Any]:
        return {"content": {media_type: {"schema": schemas.get((key, mode), {})}}}

    document["components"] = {
        "schemas": shared["$defs"],
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    failures = {str(status): {"description": text} | content("failed") for status, text in _FAILURES.items()}
    for name, codec in codecs.items():
        answer = {"description": "Done."} | content(f"{name} answer", codec.media_type)
        document["paths"][codec.path]["post"] |= {
            "security": [{"token": []}],
            "x-roles": sorted(OPERATIONS[name].roles),
            "parameters": [_RETRY_KEY],
            "requestBody": content(f"{name} arguments"),
            "responses": {"200": answer, **failures},
        }
    return document
