"""What a plan pins about how trials are produced: releases, endpoints, prompt, scorer and judge."""

import datetime
from typing import Literal

from pydantic import Field

from plans.document import Document, Name, Settings


class Model(Document):
    release: Name | None = None
    """The exact version under test. Default: the model's name in the plan."""
    endpoint: str | None = None
    """Base URL of an OpenAI-compatible server, for `lookseal run`."""
    settings: Settings = Field(default_factory=dict)
    """Generation settings, such as temperature, top_p, max_tokens and seed."""
    training_cutoff: datetime.date | None = None
    """Items dated before this may have been trained on."""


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


class Dataset(Document):
    name: Name | None = None
    """Tells items with equal ids in different data sets apart."""
    version: Name | None = None
    """The data set's own version label."""
    date: datetime.date | None = None
    """When the items were published."""
    sampled_from: str | None = None
    """Where the items came from, such as production traffic."""
