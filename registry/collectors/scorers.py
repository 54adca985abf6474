"""From a response to a score, by the rule that the plan pins."""

import importlib
import importlib.util
import json
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from plans import BadInput, ResolvedPlan
from plans.errors import require_extra
from registry.collectors.job import Outcome

Columns = Mapping[str, str]
Score = Callable[[str, Columns], Outcome]
PythonScorer = Callable[[str, Columns], Any]

OFF_LIST = "off-list answer"

_WRAPPING = "\"'`*“”‘’«»「」 "  # noqa: RUF001
_FULL_STOPS = ".!。"
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"


def normalise(text: str) -> str:
    """Without case, spacing, wrapping quotes or emphasis, and a closing full stop. Signs and decimal points stay."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return plain.lstrip(_WRAPPING).rstrip(_WRAPPING + _FULL_STOPS) or plain


def tokens(text: str) -> list[str]:
    """Words in any script. Where a script has no spaces, each character is one."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in plain)
    return re.findall(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+", spaced)


def references(expected: str) -> list[str]:
    """A JSON list of strings holds several right answers."""
    with suppress(ValueError, RecursionError):
        several = json.loads(expected)
        if isinstance(several, list) and several and all(isinstance(each, str) for each in several):
            return several
    return [expected]


def exact(answer: str, expected: Sequence[str]) -> float:
    return float(normalise(answer) in map(normalise, expected))


def token_f1(answer: str, expected: Sequence[str]) -> float:
    given = Counter(tokens(answer))
    wanted = [Counter(tokens(each)) for each in expected]
    return max(
        2 * (given & each).total() / (given.total() + each.total()) if each else exact(answer, [text])
        for text, each in zip(expected, wanted, strict=True)
    )


class _Tokenizer:
    """rouge-score's own keeps only a-z and 0-9, which would score other scripts 0. On ASCII the two agree."""

    tokenize = staticmethod(tokens)


def _rouge(variant: str) -> Callable[[str, Sequence[str]], float]:
    scorer = require_extra("rouge_score.rouge_scorer", "openai").RougeScorer(
        [variant], tokenizer=_Tokenizer()
    )
    return lambda answer, expected: scorer.score_multi(expected, answer)[variant].fmeasure


def _bleu() -> Callable[[str, Sequence[str]], float]:
    metric = require_extra("sacrebleu", "openai").BLEU(effective_order=True)

    def spaced(text: str) -> str:
        return re.sub(f"[{_UNSPACED}]", r" \g<0> ", text)

    # A perfect match can come out a rounding error above 100.
    return lambda answer, expected: min(
        1.0, metric.sentence_score(spaced(answer), [*map(spaced, expected)]).score / 100
    )


def _labels(plan: ResolvedPlan, expected: Sequence[str]) -> Score:
    allowed = {normalise(label): label for label in sorted(set(plan.scorer.labels or expected))}
    if stray := {each for each in set(expected) if normalise(each) not in allowed}:
        raise BadInput(
            f"An item expects {min(stray)!r}, which is not among scorer.labels. Register a corrected plan."
        )

    def score(answer: str, columns: Columns) -> Outcome:
        label, predicted = allowed[normalise(columns["expected"])], allowed.get(normalise(answer))
        return Outcome(
            score=float(predicted == label),
            label=label,
            predicted=predicted or f"({OFF_LIST})",
            note=None if predicted else OFF_LIST,
        )

    return score


def _python(function: PythonScorer, answer: str, columns: Columns) -> Outcome:
    try:
        score = function(answer, columns)
        return Outcome(status="abstain") if score is None else Outcome(score=float(score))
    except Exception as error:
        raise BadInput(
            f"The scorer failed on item {columns['item']!r}: {error!r}. The response is saved, so correct the "
            "scorer and run again.",
            code="bad_score",
        ) from error


def _load(name: str) -> PythonScorer:
    where, _, attribute = name.rpartition(":")
    try:
        if where.endswith(".py"):
            spec = importlib.util.spec_from_file_location(f"lookseal_scorer_{Path(where).stem}", where)
            assert spec is not None
            assert spec.loader is not None
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(where)
        function: PythonScorer = getattr(module, attribute)
    except Exception as error:
        raise BadInput(f"The scorer {name} cannot be loaded: {error!r}.") from error
    return function


def scorer_for(
    plan: ResolvedPlan, items: Mapping[str, Sequence[str]], allowed: str | PythonScorer | None
) -> Score:
    """`allowed` is the user's own word for a Python scorer: the callable, or the plan's name for it repeated."""
    kind, pattern = plan.scorer.kind, plan.scorer.pattern
    if kind == "python":
        if not callable(allowed) and allowed != plan.scorer.function:
            raise BadInput(
                f"The plan scores with the Python function {plan.scorer.function!r}. A plan cannot run code by "
                "itself: if you trust that code, name it again with --scorer.",
                code="untrusted",
            )
        score: Score = partial(_python, allowed if callable(allowed) else _load(str(allowed)))
    else:
        _check_references(plan, items, allowed)
        score = _labels(plan, items["expected"]) if kind == "labels" else _by_measure(plan)
    return lambda response, columns: score(_extract(pattern, response), columns)


def _by_measure(plan: ResolvedPlan) -> Score:
    kind = plan.scorer.kind
    measure = (
        _rouge(plan.scorer.variant)
        if kind == "rouge"
        else _bleu()
        if kind == "bleu"
        else exact
        if kind == "exact"
        else token_f1
    )
    return lambda answer, columns: Outcome(score=measure(answer, references(columns["expected"])))


def _check_references(plan: ResolvedPlan, items: Mapping[str, Sequence[str]], allowed: object) -> None:
    kind = plan.scorer.kind
    if allowed is not None:
        raise BadInput(f"The plan pins the scorer {kind}, so it cannot be given another.")
    for item, expected in zip(items["item"], items.get("expected", [""] * len(items["item"])), strict=True):
        if not expected.strip():
            raise BadInput(
                f"The scorer {kind} needs `expected`, and item {item!r} has none. Register a corrected plan."
            )
    whole = kind in ("exact", "labels")
    for scale in map(plan.score_of, set(items.get("task", [""]))):
        if (scale.min, scale.max, scale.higher_is_better) != (0, 1, True) or not (
            whole or scale.kind == "continuous"
        ):
            needed = "{kind: binary}" if whole else "{kind: continuous, min: 0, max: 1}"
            raise BadInput(
                f"The scorer {kind} needs score: {needed}, with higher better. Register a corrected plan."
            )


def _extract(pattern: str | None, response: str) -> str:
    if pattern is None:
        return response
    found = list(re.finditer(pattern, response))
    return (found[-1][min(1, found[-1].re.groups)] or "") if found else ""
