"""Which API key may go where. The user decides that, never the plan, which someone else may have written."""

import os
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from plans import BadInput

OPENAI = "https://api.openai.com"

_SHORTEST_SECRET = 8


def origin(url: str) -> str:
    """Return the scheme, host and port, in one spelling. A bare host means https."""
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        port = "" if parts.port in (None, {"http": 80, "https": 443}.get(parts.scheme)) else f":{parts.port}"
    except ValueError as error:
        raise BadInput(f"{url!r} is not a URL: {error}.") from error
    host = parts.hostname or ""
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"


def key_for(endpoint: str, key_env: Mapping[str, str] | None) -> str | None:
    """`key_env` names a variable for each server. OpenAI's own variables go only where its client sends them."""
    named = {origin(url): variable for url, variable in (key_env or {}).items()}
    variable = named.get(origin(endpoint))
    if variable is None:
        usual = {
            "OPENAI_API_KEY": os.environ.get("OPENAI_BASE_URL") or OPENAI,
            "AZURE_OPENAI_API_KEY": os.environ.get("AZURE_OPENAI_ENDPOINT"),
        }
        meant = [
            name
            for name, url in usual.items()
            if url and name in os.environ and origin(url) == origin(endpoint)
        ]
        if not meant:
            return None
        variable = meant[0]
    elif not os.environ.get(variable):
        # The name is not repeated, since a slip would put the key itself there.
        raise BadInput(f"--key-env for {origin(endpoint)} must name an environment variable that is set.")
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise BadInput(f"{variable} holds characters that no API key has. Set it again.")
    return key or None


def key_headers(endpoint: str, key: str | None) -> dict[str, str]:
    """Azure takes an API key in a header of its own, and an Entra token, which is a JWT, as a bearer token."""
    if not key:
        return {}
    url = urlsplit(endpoint)
    azure = "api-version=" in url.query or (url.hostname or "").endswith(".azure.com")
    return {"api-key": key} if azure and not key.startswith("eyJ") else {"Authorization": f"Bearer {key}"}


def without_keys(data: bytes, keys: Iterable[str | None]) -> bytes:
    """Some servers echo the key. A placeholder such as EMPTY is no secret, and may be part of an answer."""
    for key in keys:
        if key and len(key) >= _SHORTEST_SECRET:
            data = data.replace(os.fsencode(key), b"[key]")
    return data
