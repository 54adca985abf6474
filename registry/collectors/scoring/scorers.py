"""Turn a reply into a score, by the rule that the plan pins."""

import importlib
import importlib.util
import json
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from plans import BadInput, ResolvedPlan
from plans.classes import class_codes
from plans.collection import Scorer
from plans.errors import require_extra
from plans.score import Score
from registry.collectors.job import Ending
from registry.collectors.scoring import choices, extraction, qualifiers, version2
from registry.collectors.scoring.matching import compare
from registry.collectors.scoring.math_worker import Finding, MathChecker
from registry.collectors.scoring.mathematics import expected_answers, final_answers

Columns = Mapping[str, str]
Grade = Callable[[str, Columns], Ending]
PythonScorer = Callable[[str, Columns], Any]
Measure = Callable[[str, Sequence[str]], float]

OFF_LIST = "off-list answer"

_NO_ANSWER = Ending(score=0, cause="no_answer")
_RIGHT_OR_WRONG = ("exact", "choice", "math", "labels")
_WRAPPING = "\"'`*“”‘’«»「」 "  # noqa: RUF001
_FULL_STOPS = ".!。"
_FACTORIAL = re.compile(r"(?:[\d)]|\b[kmnx])!+")
_PRIME = re.compile(r"\d['\"]+")
_MEGA = re.compile(r"(?:(?<=\d)|(?<=\d ))M(?=(?:W|Wh|V|J|Ω|eV|Pa|N)\b)")
"""Case alone tells 5 MW from 5 mW."""
_MARK = re.compile(r"[$€£¥<>≤≥](?= ?\d)|(?<=\d)[%‰]")
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WHOLE_NUMBER = re.compile(rf"((?<![^\W{_UNSPACED}]){extraction.NUMBER})")


def normalise(text: str, version: int = 2) -> str:
    """Drop case, spacing, wrapping quotes or emphasis, and a closing full stop. What changes a number stays."""
    folded = extraction.plain_symbols(text) if version > 1 else unicodedata.normalize("NFKC", text)
    if version > 2:
        folded = _MEGA.sub("mega", folded)
    plain = " ".join(folded.casefold().split())
    unwrapped = plain.lstrip(_WRAPPING)
    bare = unwrapped.rstrip(_WRAPPING + _FULL_STOPS)
    if version > 2 and unwrapped == plain and (prime := _PRIME.match(plain, max(0, len(bare) - 1))):
        return plain[: prime.end()]
    if version > 1 and (factorial := _FACTORIAL.match(unwrapped, max(0, len(bare) - 1))):
        return unwrapped[: factorial.end()]
    return bare or plain


def words(text: str) -> list[str]:
    """Split text in any script into words. Where a script has no spaces, each character is one."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in plain)
    return re.findall(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+", spaced)


def words_and_numbers(text: str) -> list[str]:
    """Split text as `words` does, but keep each number whole, less its thousands separators."""
    plain = re.sub("-[$€£¥]", "-", extraction.plain_symbols(text).casefold())
    pieces = _WHOLE_NUMBER.split(re.sub(f"(?<=[{_UNSPACED}])-", " -", plain))
    return [word for text in pieces[::2] for word in words(text)] + [n.replace(",", "") for n in pieces[1::2]]


def references(expected: str) -> list[str]:
    """A JSON list of strings holds several right answers."""
    with suppress(ValueError, RecursionError):
        several = json.loads(expected)
        if isinstance(several, list) and several and all(isinstance(each, str) for each in several):
            return several
    return [expected]


def exact(answer: str, expected: Sequence[str], version: int = 2) -> float:
    return float(normalise(answer, version) in [normalise(each, version) for each in expected])


def _exact(version: int, answer: str, columns: Columns) -> Ending:
    """A reply that wraps the expected answer in other words gets no credit, and is the mark of a wrong scorer."""
    expected = references(columns["expected"])
    if exact(answer, expected, version):
        return Ending(score=1)
    given, *wanted = (" ".join(words_and_numbers(each)) for each in (answer, *expected))
    wrapped = any(each and each != given and f" {each} " in f" {given} " for each in wanted)
    return _NO_ANSWER if wrapped else Ending(score=0)


def token_f1(answer: str, expected: Sequence[str], version: int = 2) -> float:
    split = words_and_numbers if version > 1 else words
    # A sign such as % or $ may be left out, but two that differ count as words.
    signs = [frozenset(_MARK.findall(each)) for each in (answer, *expected)]
    marked = version > 2 and all(signs) and signs[0] not in signs[1:]
    given, *wanted = (
        Counter([*split(each), *(_MARK.findall(each) if marked else ())]) for each in (answer, *expected)
    )
    return max(
        2 * (given & each).total() / (given.total() + each.total())
        if each
        else exact(answer, [text], version)
        for text, each in zip(expected, wanted, strict=True)
    )


class _Tokenizer:
    """rouge-score's own tokenizer keeps only a-z and 0-9, which scores other scripts 0. On ASCII the two agree."""

    tokenize = staticmethod(words)


def _rouge(variant: str) -> Measure:
    scorer = require_extra("rouge_score.rouge_scorer", "openai").RougeScorer(
        [variant], tokenizer=_Tokenizer()
    )
    return lambda answer, expected: scorer.score_multi(expected, answer)[variant].fmeasure


def _bleu() -> Measure:
    metric = require_extra("sacrebleu", "openai").BLEU(effective_order=True)

    def spaced(text: str) -> str:
        return re.sub(f"[{_UNSPACED}]", r" \g<0> ", text)

    # A perfect match can come out a rounding error above 100.
    return lambda answer, expected: min(
        1.0, metric.sentence_score(spaced(answer), [*map(spaced, expected)]).score / 100
    )


def _labels(scorer: Scorer, expected: Sequence[str], version: int) -> Grade:
    plain = partial(normalise, version=version)
    allowed = {plain(label): label for label in sorted(set(scorer.labels or expected))}
    if stray := {each for each in set(expected) if plain(each) not in allowed}:
        raise BadInput(
            f"An item expects {min(stray)!r}, which is not among scorer.labels. Register a corrected plan."
        )

    def grade(answer: str, columns: Columns) -> Ending:
        label, predicted = allowed[plain(columns["expected"])], allowed.get(plain(answer))
        if predicted is None:
            return Ending(score=0, label=label, predicted=f"({OFF_LIST})", note=OFF_LIST, cause="no_answer")
        return Ending(score=float(predicted == label), label=label, predicted=predicted)

    return grade


def _choice(expected: Sequence[str], version: int) -> Grade:
    def key(text: str) -> str | None:
        if version > 2:
            return choices.key(text)
        return letter if re.fullmatch("[A-Z]", letter := normalise(text).strip("()").upper()) else None

    keys = {text: [key(each) or "" for each in references(text)] for text in set(expected)}
    for text in expected:
        if not all(keys[text]):
            raise BadInput(
                f"The scorer choice needs the right option's letter as `expected`, and an item has {text[:80]!r}. "
                "Register a plan with letters, or with the scorer labels."
            )
    several = any(len(each) > 1 for right in keys.values() for each in right)

    def grade(answer: str, columns: Columns) -> Ending:
        right, letters = (
            keys[columns["expected"]],
            (choices.chosen if version > 2 else version2.choice)(answer),
        )
        if letters and len(letters) > 1 and not several:
            letters = None
        return Ending(
            score=float(letters in right),
            label=letters if letters in right else right[0],
            predicted=letters or "(no answer)",
            cause=None if letters else "no_answer",
        )

    return grade


def _math(checker: MathChecker, version: int, answer: str, columns: Columns) -> Ending:
    expected = references(columns["expected"])
    finding: Finding = "unreadable"
    if version > 2:
        question = qualifiers.question_of(columns)
        answer, *expected = (qualifiers.without_asked(each, question) for each in (answer, *expected))
        if numerals := [each.strip() for each in expected if re.fullmatch(r"[\dA-F]+", each.strip())]:
            expected += [
                f"({each})_{{{base}}}" for base in qualifiers.bases_asked(question) for each in numerals
            ]
        if answers := final_answers(answer):
            finding = compare(checker, answers, [*map(expected_answers, expected)])
    elif given := version2.mathematics(answer):
        finding = checker.check(given, [*map(version2.expected_mathematics, expected)], version)
    if finding == "undecided":
        return Ending(status="abstain", note="the answer could not be compared in time")
    return _NO_ANSWER if finding == "unreadable" else Ending(score=float(finding == "right"))


def _python(function: PythonScorer, answer: str, columns: Columns) -> Ending:
    try:
        score = function(answer, columns)
        return Ending(status="abstain") if score is None else Ending(score=float(score))
    except Exception as error:
        raise BadInput(
            f"The scorer failed on item {columns['item']!r}: {error!r}. The response is saved, so correct the "
            "scorer and run again.",
            code="bad_score",
        ) from error


def _import_function(name: str) -> PythonScorer:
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


class Scorers:
    """The scorers of a plan's tasks, other than the judge. Each is checked against its items before any call."""

    def __init__(
        self, plan: ResolvedPlan, items: Mapping[str, Sequence[str]], allowed: str | PythonScorer | None
    ) -> None:
        """`allowed` is the user's own word for Python scorers: a callable, or the plan's names with commas between."""
        self._plan, self._allowed, self._version = plan, allowed, plan.methods.scorer
        self._math = MathChecker()
        self._classes = {normalise(name, self._version): name for name in class_codes(plan.family)}
        self._functions: dict[str, PythonScorer] = {}
        ids = items["item"]
        by_task: defaultdict[str, dict[str, str]] = defaultdict(dict)
        tasks, expected = (items.get(name, [""] * len(ids)) for name in ("task", "expected"))
        for task, item, its_expected in zip(tasks, ids, expected, strict=True):
            if plan.score.kind != "verdict" and plan.scorer_of(task).kind != "judge":
                by_task[task][item] = its_expected
        if allowed is not None and all(plan.scorer_of(task).kind != "python" for task in by_task):
            raise BadInput(
                "The plan pins a scorer that is no Python function, so it cannot be given another."
            )
        # Tasks that share the plan's scorer share its default labels.
        shared = [
            each for task in by_task.keys() - plan.task_scorers.keys() for each in by_task[task].values()
        ]
        self._grades: dict[str, Grade] = {}
        by_scorer: dict[str | None, Grade] = {}
        for task, its_items in by_task.items():
            _check_references(plan.scorer_of(task), plan.score_of(task), its_items)
            own = task if task in plan.task_scorers else None
            if own not in by_scorer:
                by_scorer[own] = self._build(plan.scorer_of(task), [*its_items.values()] if own else shared)
            self._grades[task] = by_scorer[own]

    def score(self, reply: str, columns: Columns) -> Ending:
        """Score a reply to the item with these columns. One in which no answer is found has that as its cause."""
        task = columns.get("task", "")
        pattern = self._plan.scorer_of(task).pattern
        answer = reply
        if pattern is not None:
            answer = extraction.last_match(pattern, reply, self._version, qualifiers.question_of(columns))
        outcome = self._grades[task](answer, columns)
        if self._classes and self._plan.scorer_of(task).kind == "exact":
            predicted = self._classes.get(normalise(answer, self._version), "(no guarded class)")
            outcome = outcome.model_copy(update={"predicted": predicted})
        return outcome if answer.strip() else outcome.model_copy(update={"cause": "no_answer"})

    def close(self) -> None:
        self._math.close()

    def _build(self, scorer: Scorer, expected: Sequence[str]) -> Grade:
        measure: Measure
        match scorer.kind:
            case "python":
                return partial(_python, self._function(str(scorer.function)))
            case "labels":
                return _labels(scorer, expected, self._version)
            case "choice":
                return _choice(expected, self._version)
            case "math":
                require_extra("math_verify", "math")
                return partial(_math, self._math, self._version)
            case "rouge":
                measure = _rouge(scorer.variant)
            case "bleu":
                measure = _bleu()
            case "exact" if self._version > 2:
                return partial(_exact, self._version)
            case _:
                measure = partial(exact if scorer.kind == "exact" else token_f1, version=self._version)
        return lambda answer, columns: Ending(score=measure(answer, references(columns["expected"])))

    def _function(self, name: str) -> PythonScorer:
        if callable(self._allowed):
            return self._allowed
        if f",{name}," not in f",{self._allowed},":
            raise BadInput(
                f"The plan scores with the Python function {name!r}. A plan cannot run code by itself: "
                "if you trust that code, name it again with --scorer, with commas between several.",
                code="untrusted",
            )
        if name not in self._functions:
            self._functions[name] = _import_function(name)
        return self._functions[name]


def require_predictions(plan: ResolvedPlan, tasks: Collection[str]) -> None:
    """Refuse a guardrail on a class that the scorer could never serve, before any call is paid for."""
    if (family := plan.family) is None:
        return
    for rule in (each for each in family.guardrails if each.label):
        for task in [rule.task] if rule.task else family.tasks or tasks:
            if (kind := plan.scorer_of(task).kind) not in ("exact", "labels", "choice"):
                raise BadInput(
                    f"The guardrail on the {rule.metric} of {rule.label!r} needs each reply's class, and the scorer "
                    f"{kind} names none. Register a corrected plan with the scorer labels, exact or choice."
                )


def _check_references(scorer: Scorer, scale: Score, expected_of: Mapping[str, str]) -> None:
    if (kind := scorer.kind) == "python":
        return
    for item, expected in expected_of.items():
        if not expected.strip():
            raise BadInput(
                f"The scorer {kind} needs `expected`, and item {item!r} has none. Register a corrected plan."
            )
    whole = kind in _RIGHT_OR_WRONG
    if (scale.min, scale.max, scale.higher_is_better) != (0, 1, True) or not (
        whole or scale.kind == "continuous"
    ):
        needed = "{kind: binary}" if whole else "{kind: continuous, min: 0, max: 1}"
        raise BadInput(
            f"The scorer {kind} needs score: {needed}, with higher better. Register a corrected plan."
        )
