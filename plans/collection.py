"""What a plan pins about how trials are produced: releases, endpoints, prompt, scorer and judge."""

import datetime
import re
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from plans.document import Document, Name, Settings

_SET_BY_THE_RUNNER = ("model", "messages", "stream", "n")


class Price(Document):
    input: float = Field(ge=0)
    """The price of a million input tokens."""
    output: float = Field(ge=0)
    """The price of a million output tokens."""

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


class Model(Document):
    release: Name | None = None
    """The exact version under test. Default: the model's name in the plan."""
    endpoint: str | None = None
    """Base URL of an OpenAI-compatible server, for `lookseal run`."""
    settings: Settings = Field(default_factory=dict)
    """Generation settings, such as temperature, top_p, max_tokens and seed."""
    price: Price | None = None
    """For cost totals and the spending cap, in any one currency."""
    training_cutoff: datetime.date | None = None
    """Items dated before this may have been trained on."""

    @field_validator("endpoint")
    @classmethod
    def _plain_url(cls, endpoint: str | None) -> str | None:
        if endpoint is not None:
            url = urlsplit(endpoint)
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError("write a base URL, such as https://api.openai.com/v1")
            if "@" in url.netloc or url.query or url.fragment:
                raise ValueError("a plan is shared, so its URLs hold no password or query. Use --key-env")
        return endpoint

    @model_validator(mode="after")
    def _only_generation_settings(self) -> Self:
        for name in self.settings:
            if name.lower() in ("api_key", "authorization"):
                raise ValueError(f"settings.{name}: a plan is shared, so it holds no key. Use --key-env")
            if self.endpoint and name in _SET_BY_THE_RUNNER:
                raise ValueError(f"settings.{name}: `lookseal run` decides that. Remove it")
        return self


class Judge(Model):
    rubric: str | None = None
    """The instructions that the judge is given."""


class Prompt(Document):
    version: Name | None = None
    """A label for this wording."""
    system: str | None = None
    """The system message."""
    template: str = "{input}"
    """The user message. `{column}` stands for that column of the item."""


class Scorer(Document):
    kind: Literal["exact", "labels", "token_f1", "rouge", "bleu", "python", "judge"] = "exact"
    """How `lookseal run` turns a response into a score."""
    pattern: str | None = Field(None, max_length=1000)
    """A regular expression. Its last match (or that match's first group) is scored, not the whole response."""
    labels: tuple[Name, ...] = Field((), max_length=1000)
    """For labels: the allowed answers. Default: every value of the items' `expected`."""
    variant: Literal["rouge1", "rouge2", "rougeL"] = "rougeL"
    """For rouge: which F-measure."""
    function: str | None = Field(None, pattern=r"^.+:\w+$", max_length=500)
    """For python: `file.py:name` or `module:name`. It runs only when `run --scorer` names it again."""

    @model_validator(mode="before")
    @classmethod
    def _by_kind(cls, given: object) -> object:
        return {"kind": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.kind == "python") != (self.function is not None):
            raise ValueError(
                "kind: python and function go together, as in {kind: python, function: s.py:score}"
            )
        if self.labels and self.kind != "labels":
            raise ValueError("labels need kind: labels")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise ValueError(f"pattern: {error}") from error
        return self


class Dataset(Document):
    name: Name | None = None
    """Tells items with equal ids in different data sets apart."""
    version: Name | None = None
    """The data set's own version label."""
    date: datetime.date | None = None
    """When the items were published."""
    sampled_from: str | None = None
    """Where the items came from, such as production traffic."""
