"""What a reply says, in the form of a chat completion: its answer, how it ended, and what it used."""

import json
import re
import secrets
from contextlib import suppress
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, Field, JsonValue, PrivateAttr, ValidationError

from plans.collection import Price
from registry.ledger.causes import Cause, cause_of_response, error_in

_TAG = r"(?:think|thinking|thought|reasoning|seed:think)"
_REASONING_MARK = re.compile(
    rf"(?P<opens><{_TAG}>|\[THINK\]|◁think▷|<\|channel\|>analysis<\|message\|>)|(?P<fence>```)"
    rf"|</{_TAG}>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>",
    re.IGNORECASE,
)
_BARE_HARMONY = re.compile(r"\A\s*(?:analysis.*?)?assistantfinal", re.DOTALL)
"""gpt-oss's reasoning, from a server that has dropped its special tokens."""
_QUOTES = ("``", "''", '""', "()", "“”", "‘’", "「」", "«»")  # noqa: RUF001
_MID_SENTENCE = re.compile(r"[^.!?\s] \Z")
_SENTENCE_GOES_ON = re.compile(r" +[a-z(]|[.,;:?!)]|\s*\Z")


class _Part(BaseModel):
    type: str = "text"
    text: str = ""
    refusal: str = ""


class _Message(BaseModel):
    """The fields that hold reasoning are never scored. They only show that the model began to think."""

    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: JsonValue = None
    reasoning_content: JsonValue = None
    tool_calls: list[dict[str, Any]] | None = None
    function_call: dict[str, Any] | None = None

    @property
    def calls(self) -> str:
        """The tool calls as JSON, each with its name and its arguments. It is empty if there are none."""
        given = [each.get("function") or each.get("custom") or each for each in self.tool_calls or ()]
        calls = [
            {
                "name": each.get("name"),
                "arguments": parsed_arguments(each.get("arguments", each.get("input"))),
            }
            for each in filter(None, given or [self.function_call])
        ]
        return json.dumps(calls, ensure_ascii=False) if calls else ""

    @property
    def parts(self) -> list[_Part]:
        parts = self.content if isinstance(self.content, list) else [_Part(text=self.content or "")]
        return [*parts, _Part(type="refusal", refusal=self.refusal or "")]


class _Choice(BaseModel):
    message: _Message | None = None
    text: str | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    error: JsonValue = None


class _InputDetails(BaseModel):
    cached_tokens: int | None = Field(None, ge=0)
    cache_write_tokens: int | None = Field(None, ge=0)


class _Usage(BaseModel):
    prompt_tokens: int | None = Field(None, ge=0, lt=10**9)
    completion_tokens: int | None = Field(None, ge=0, lt=10**9)
    total_tokens: int | None = Field(None, ge=0, lt=10**9)
    prompt_tokens_details: _InputDetails | None = None
    prompt_cache_hit_tokens: int | None = Field(None, ge=0)


class Answer(NamedTuple):
    text: str
    cause: Cause | None
    tool_calls: str = ""


class Completion(BaseModel):
    """The body of a reply, which holds choices, an error or both."""

    model: str | None = None
    choices: list[_Choice] | None = None
    error: JsonValue = None
    usage: _Usage | None = None
    _report: dict[str, Any] | None = PrivateAttr(None)

    @property
    def report(self) -> dict[str, Any] | None:
        """The fields of a service's or a command's JSON object. They are empty if the object is itself the answer."""
        return self._report

    def with_report(self, report: dict[str, Any] | None) -> Self:
        self._report = report
        return self

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """Read a body. Anything that is no chat completion has no choices."""
        try:
            return cls.model_validate_json(body)
        except ValidationError:
            return cls()

    @property
    def ending(self) -> dict[str, Any]:
        """The fields that say how the reply ended, as the table of causes reads them."""
        choice = self.choices[0] if self.choices else _Choice()
        return {"error": self.error, "choices": [dict(choice)]}

    @property
    def generated(self) -> bool:
        """Whether the model began a reply, so that asking again would give it a second try."""
        choice = self.choices[0] if self.choices else _Choice()
        return bool(choice.text or any(dict(choice.message or ()).values()))

    def answer(self, version: int = 3) -> Answer:
        """Return the text to score, under this version of the scorer method, and the cause if it is no answer."""
        choice = self.choices[0] if self.choices else _Choice()
        cause, message = cause_of_response(self.ending, version), choice.message
        # OpenRouter gives a call that failed neither a reason nor a text.
        blank = not (choice.finish_reason or choice.native_finish_reason or self.generated)
        if message is None or error_in(self.ending) or (blank and version > 1):
            return Answer("", "error" if cause in (None, "unfinished") else cause)
        text = "".join(part.text for part in message.parts if part.type in ("text", "output_text"))
        if refusal := "".join(part.refusal for part in message.parts):
            text, cause = text or refusal, cause or "refusal"
        if version == 1:
            return Answer(text, cause)
        reasoned = bool(message.reasoning or message.reasoning_content)
        if reasoned and not (cause or text.strip() or message.calls):
            return Answer("", "cut_off")  # The server has parsed a think block that never closed.
        text, still_thinking = without_reasoning(text, version, reasoned=reasoned)
        calls = message.calls if version > 2 else ""
        return Answer(text or calls, cause or ("cut_off" if still_thinking else None), calls)

    def amounts(self, price: Price | None) -> dict[str, float]:
        """Return the receipt's fields for tokens and cost, or none if the server gave no counts."""
        usage = self.usage
        if usage is None or usage.prompt_tokens is None:
            return {}
        if usage.completion_tokens is None and usage.total_tokens is None:
            return {}
        # Gemini and xAI count reasoning in the total alone, and bill it as output.
        output = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - usage.prompt_tokens)
        amounts: dict[str, float] = {"input_tokens": usage.prompt_tokens, "output_tokens": output}
        if price:
            details = usage.prompt_tokens_details or _InputDetails()
            cached = details.cached_tokens or usage.prompt_cache_hit_tokens or 0
            amounts["cost"] = price.of(usage.prompt_tokens, output, cached, details.cache_write_tokens or 0)
        return amounts


def shown_answer(text: str, tool_calls: str) -> str:
    """Return an answer as a judge or a person reads it, with its tool calls after its text."""
    return "\n\n".join(filter(None, dict.fromkeys([text, tool_calls])))


def without_reasoning(text: str, version: int = 3, *, reasoned: bool = False) -> tuple[str, bool]:
    """Return the text outside think blocks, and whether it ends inside one.

    `reasoned` says that the server has already taken reasoning out of the text.
    """
    if version > 2:
        text = _BARE_HARMONY.sub("", text)
    kept: list[str] = []
    start, opened, fenced = 0, None, False
    for mark in _REASONING_MARK.finditer(text):
        if mark["fence"]:
            fenced = not (fenced or opened) and text.find("```", mark.end()) >= 0
        elif version > 2 and (fenced or _is_mentioned(mark, bool(opened), reasoned or start > 0)):
            continue
        elif mark["opens"]:
            opened = opened or mark
        else:  # Where the chat template opens the block, the reply only closes it.
            kept = [*kept, text[start : opened.start()]] if opened else []
            start, opened = mark.end(), None
    unfinished = opened is not None and not text[start : opened.start()].rpartition("\n")[2].strip()
    kept.append(text[start : opened.start() if opened and unfinished else None])
    return "".join(kept).strip(), unfinished


def _is_mentioned(mark: re.Match[str], in_block: bool, after_reasoning: bool) -> bool:
    """Say whether a tag is one of the text's own words: quoted, or in the middle of a sentence."""
    before, after = (
        mark.string[max(0, mark.start() - 2) : mark.start()],
        mark.string[mark.end() : mark.end() + 1],
    )
    if before[-1:] + after in _QUOTES:
        return True
    if in_block or mark["opens"]:
        return not in_block and bool(_MID_SENTENCE.search(before))
    if after_reasoning:
        return not before.endswith("\n")
    return bool(
        (not before or _MID_SENTENCE.search(before)) and _SENTENCE_GOES_ON.match(mark.string, mark.end())
    )


def parsed_arguments(arguments: Any) -> Any:
    """Return a call's arguments as values, or as the model wrote them if they are no JSON."""
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(arguments)
    return arguments


def salted(name: str, text: str) -> bytes:
    """Return a bare reply's body. Receipts show its digest, against which a short one could be guessed."""
    return json.dumps({name: text, "salt": secrets.token_hex(16)}).encode()
