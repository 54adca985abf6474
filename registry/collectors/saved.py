"""The questions and answers of an experiment's trials, whichever collector ran them."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from plans import BadInput, asking
from plans.conversation import conversation, readable
from registry.api import RegistrySource, as_registry
from registry.collectors import providers
from registry.collectors.job import Job, run_folder
from registry.collectors.journal import saved_questions, saved_response
from registry.collectors.replies import shown_answer, without_reasoning
from registry.ledger.details import PlanAndItems
from registry.ledger.trials import Trial
from registry.protocol.answers import PAGE_ANSWERS, parts_of

_TRIAL = [name for name in Trial.model_fields if name != "candidate"]


class Transcript(NamedTuple):
    """What a person needs to label a trial."""

    question: str
    answer: str
    """The answer has no reasoning. For a verdict it holds both answers, the baseline's as A."""


def transcripts(
    registry: RegistrySource, experiment: str, receipts: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Return the trials that the looks used, reused ones too, each with its `question` and `answer`.

    Both are null where no answer is stored.

    Args:
        registry: The registry, its location, or None for the default one.
        experiment: The experiment's name.
        receipts: Some rows of `Registry.receipts`, to read only those. They keep their columns.

    Example:
        lookseal.transcripts(registry, "b-vs-a").filter(model="b", score=0)["answer"]
    """
    registry = as_registry(registry)
    rows = registry.receipts(experiment) if receipts is None else receipts
    found = SavedRun(registry, registry.plan(experiment)).transcripts(rows)
    if receipts is None:
        kept = [*_TRIAL, "status", "score", "cause"]
        rows = rows.select(
            name for name in kept if name in ("task", "score") or rows[name].count() or not len(rows)
        )
    texts = [each or (None, None) for each in found]
    return rows.hstack(pl.DataFrame(texts, dict.fromkeys(Transcript._fields, pl.String), orient="row"))


class SavedRun:
    """An experiment's responses, from the registry or else from the folder of a run that left them out."""

    def __init__(
        self, registry: RegistrySource, experiment: PlanAndItems, folder: str | os.PathLike[str] | None = None
    ) -> None:
        """`experiment` comes from `Registry.plan`, which alone holds the items' text and the prompts."""
        self._registry = as_registry(registry)
        self.folder = run_folder(self._registry.location, experiment.plan_digest, folder)
        self._plan, self._items = experiment.plan, experiment.items
        ids = self._items["item"]
        self._rows = {
            key: row
            for row, key in enumerate(zip(self._items.get("task", [""] * len(ids)), ids, strict=True))
        }

    def transcripts(self, receipts: pl.DataFrame) -> list[Transcript | None]:
        """Return each receipt's question and answer, or None where its response is not kept."""
        found = []
        for page in receipts.iter_slices(PAGE_ANSWERS):
            stored = self._registry.answers(self._plan.experiment, page["artifact"])
            found += [self.read(receipt, stored) for receipt in page.iter_rows(named=True)]
        return found

    def transcript(self, receipt: Mapping[str, Any]) -> Transcript | None:
        return self.read(
            receipt, self._registry.answers(self._plan.experiment, [receipt.get("artifact") or ""])
        )

    def read(self, receipt: Mapping[str, Any], stored: Mapping[str, bytes]) -> Transcript | None:
        """Return a receipt's transcript from these responses, which are keyed by digest."""

        def response(artifact: str) -> bytes | None:
            return stored[artifact] if artifact in stored else saved_response(self.folder, artifact)

        if (body := response(receipt.get("artifact") or "")) is None:
            return None
        task = receipt.get("task") or ""
        row = self._rows.get((task, receipt["item"]), self._rows.get(("", receipt["item"])))
        columns = {name: cells[row] for name, cells in self._items.items() if row is not None}
        if given := _imported(body):
            question, expected, answer = given
            key = f"\n\nExpected: {expected}" if expected and "expected" not in columns else ""
            asked = question or asking.question(self._plan, task, columns)
            return Transcript((asked + key).strip(), without_reasoning(answer)[0])
        if found := question_and_answer(_fields(body)):
            return Transcript(found[0], without_reasoning(found[1])[0])
        parts = parts_of(body)
        if (report := providers.read(body).report) and report.get("answer") is None:
            return None  # a service or a command gave only its score
        answers = [self._text(each or b"") for each in (map(response, parts) if parts else [body])]
        if receipt.get("baseline") and parts:
            pair = [*answers, ""][:2]
            baseline, candidate = pair[::-1] if receipt.get("shown_first") == "candidate" else pair
            answers = [f"A: {baseline}\n\nB: {candidate}"]
        return Transcript(asking.question(self._plan, task, columns), answers[0])

    def _text(self, body: bytes) -> str:
        fields = _fields(body)
        if (api := providers.api_of(body)) is None:
            text = fields.get("answer")
            return without_reasoning(text if isinstance(text, str) else body.decode(errors="replace"))[0]
        read = api.read(body).answer(self._plan.methods.scorer)
        return shown_answer(read.text, read.tool_calls)


def imported_reply(texts: Sequence[str], salt: str) -> bytes:
    """Return the body that stores a question, its expected answer and a reply from finished results."""
    return json.dumps({"imported": texts, "salt": salt}).encode()


def _imported(body: bytes) -> list[str] | None:
    texts = _fields(body).get("imported") if body.startswith(b'{"imported": [') else None
    return list(map(str, texts)) if isinstance(texts, list) and len(texts) == 3 else None


def _fields(body: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


class EarlierReplies:
    """An amendment finds here the responses that the experiments before it have paid for."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._saved: dict[str, tuple[Path, str]] = {}
        """The responses that are in the folders of earlier runs, and perhaps not in the registry."""
        name, scorers = job.plan.amends, (job.plan.scorer, job.plan.task_scorers)
        to_rescore, found = None, False
        while name is not None:
            earlier = job.registry.plan(name)
            folder = run_folder(job.registry.location, earlier.plan_digest, job.given_folder)
            found |= any(folder.glob("*.jsonl")) or bool(job.registry.stored_answers(name).answers)
            rescored = (earlier.plan.scorer, earlier.plan.task_scorers) != scorers
            status = job.registry.status(name)
            if rescored and status.provenance == "live" and status.receipts:
                to_rescore = name
            reused = (each for model in status.models for each in model.reused if each.sealed_at)
            for source in dict.fromkeys([name, *(each.source for each in reused if rescored)]):
                folder = run_folder(
                    job.registry.location, job.registry.status(source).plan_digest, job.given_folder
                )
                self._saved = {
                    asked: (folder, each) for asked, each in saved_questions(folder).items()
                } | self._saved
            name = earlier.plan.amends
        if to_rescore and not found:
            raise BadInput(
                f"The scorer has changed, and the responses of {to_rescore} are not here to score again. "
                "They were deleted or left out of the registry. Pass the --folder that it ran in. Nothing was sent."
            )

    def response(self, question: str) -> bytes | None:
        """Return the saved response to the request with this digest, if there is one."""
        if question in self._job.earlier:
            return saved_response(self._job.folder, self._job.earlier[question])
        return saved_response(*self._saved[question]) if question in self._saved else None


def question_and_answer(saved: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return the question and the answer, or None if this JSON is no sample of Inspect's or of lm-eval's."""
    if "filtered_resps" in saved and "arguments" in saved:
        return _from_lm_eval(saved["arguments"], saved["resps"])
    if "epoch" in saved and "input" in saved:
        return _from_inspect(saved)
    return None


def _from_inspect(sample: Mapping[str, Any]) -> tuple[str, str]:
    """The question is what the user said before the first reply, so it shows the solver's template and choices."""

    def text(content: str | Sequence[Mapping[str, Any]]) -> str:
        if not isinstance(content, str):
            return "\n".join(text(piece.get("text", f"[{piece['type']}]")) for piece in content)
        return str(sample.get("attachments", {}).get(content.removeprefix("attachment://"), content))

    given, asked = sample["input"], []
    opening = [{"role": "user", "content": given}] if isinstance(given, str) else given
    for message in sample.get("messages") or opening:
        if message.get("source") == "generate":
            break
        if message["role"] != "system":
            asked.append({"role": message["role"], "content": text(message["content"])})
    return readable(asked), text(sample.get("output", {}).get("completion", ""))


def _from_lm_eval(arguments: Sequence[Sequence[Any]], responses: Sequence[Sequence[Any]]) -> tuple[str, str]:
    """Where the model only weighed continuations, its answer is each of them with its log-likelihood."""
    if isinstance(responses[0][0], str):
        prompt = arguments[0][0]
        if not isinstance(prompt, str):  # an API back end keeps a chat as messages, or as their JSON
            prompt = readable(conversation(prompt[0]) or [] if isinstance(prompt[0], str) else prompt)
        return prompt, "\n\n".join(responses[0])
    if len(arguments[0]) == 1:
        return arguments[0][0], f"log-likelihood {responses[0][0]:.2f}"
    weighed = sorted(zip(arguments, responses, strict=True), key=lambda pair: -pair[1][0][0])
    lines = [f"{asked[1].strip()} (log-likelihood {given[0][0]:.2f})" for asked, given in weighed]
    return weighed[0][0][0], "\n".join(lines)
