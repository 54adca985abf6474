"""This module holds the faults of older methods that may touch a result. It still verifies, since it follows its
registered rule.
"""

from collections.abc import Callable

from pydantic import BaseModel

from registry.ledger.checklist import count_repeats
from registry.ledger.experiment import ExperimentLedger


class Advisory(BaseModel):
    name: str
    text: str


def advisories(ledger: ExperimentLedger) -> list[Advisory]:
    if ledger.plan.format_version > 1 or not ledger.outcome.looks:
        return []
    return [Advisory(name=name, text=text) for name, (touches, text) in _FORMAT_1.items() if touches(ledger)]


def _has_unscored(ledger: ExperimentLedger) -> bool:
    return any(each.failed or each.abstained or each.censored for each in ledger.outcome.counts)


def _stopped(ledger: ExperimentLedger, decision: str) -> bool:
    return any(each.decision == decision for each in ledger.outcome.comparisons)


def _has_strata(ledger: ExperimentLedger) -> bool:
    precision = ledger.plan.precision
    return precision is not None and any(method.strata > 1 for method in precision.methods)


def _imported_epochs_in_order(ledger: ExperimentLedger) -> bool:
    in_order = ledger.plan.epochs > 1 and not ledger.plan.shuffle_epochs
    return in_order and ledger.provenance != "live" and not ledger.used.all()


def _pooled_tasks(ledger: ExperimentLedger) -> bool:
    pooled = any(each.task is None and each.promotable for each in ledger.outcome.comparisons)
    return pooled and len(ledger.design.tasks) > 1


def _ran_on_endpoints(ledger: ExperimentLedger) -> bool:
    return bool(ledger.attempts.requested) and any(model.endpoint for model in ledger.plan.models.values())


_FORMAT_1: dict[str, tuple[Callable[[ExperimentLedger], bool], str]] = {
    "unscored-in-groups": (
        lambda ledger: bool(ledger.outcome.groups) and _has_unscored(ledger),
        "Trials without a score were given a fixed one, so a group's interval may miss its true score.",
    ),
    "unscored-in-futility": (
        lambda ledger: _stopped(ledger, "STOP_FUTILITY") and _has_unscored(ledger),
        "Trials without a score may have caused a stop for futility, so a real gain may have been missed.",
    ),
    "abstentions-as-ties": (
        lambda ledger: (
            ledger.design.judged
            and _stopped(ledger, "STOP_EFFICACY")
            and any(each.abstained for each in ledger.outcome.counts)
        ),
        "The judge's abstentions counted as ties. If they fell on the winner's losses, the win may be false.",
    ),
    "retries": (
        lambda ledger: bool(ledger.retried),
        "Retried trials did not count toward the caps. If a model failed where it was wrong, its score is too good.",
    ),
    "unknown-display-or-judge": (
        lambda ledger: bool(ledger.attempts.unattributed),
        "Some verdicts do not state their display order or the pinned judge, so bias may have decided the result.",
    ),
    "repeated-items": (
        lambda ledger: bool(count_repeats(ledger.design.items.columns)),
        "Items with the same content counted as separate evidence, so intervals may be too narrow and a win false.",
    ),
    "strata": (
        _has_strata,
        "If prior_score came from the measured model's own earlier run, the intervals may be too narrow.",
    ),
    "epochs-in-order": (
        _imported_epochs_in_order,
        "Imported epochs were taken in their listed order. If the repeats were sorted, the figures are biased.",
    ),
    "pooled-tasks": (
        _pooled_tasks,
        "The comparison pooled several tasks, and its seal does not show whether one of them got worse.",
    ),
    "cut-off-replies": (
        _ran_on_endpoints,
        "Replies that were cut off or reported an error were scored as answers, which can make equal models differ.",
    ),
}
