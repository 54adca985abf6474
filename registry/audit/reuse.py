"""Derive an experiment's reused scores again, from the documents of the experiments that they came from."""

from collections.abc import Callable

from registry.audit.findings import require
from registry.ledger import receipts
from registry.ledger.amendment import consent_needed
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.registration import ReadBlob
from registry.ledger.reuse import Source, derive, mismatch, rescored


def check_reuse(ledger: ExperimentLedger, source_named: Callable[[str], Source], read: ReadBlob) -> None:
    plan, registration = ledger.plan, ledger.registration
    require(
        registration.sources_before <= ledger.opening.record.entry.index,
        "It reuses what was logged after it.",
    )
    predecessor = None
    if plan.amends is not None:
        predecessor = source_named(plan.amends)
        _check_amendment(ledger, predecessor)
    sources = {model: list(map(source_named, names)) for model, names in registration.sources.items()}
    for model, its_sources in sources.items():
        require(plan.models[model].reuse, f"The plan does not let {model} reuse scores.")
        for source in its_sources:
            require(source.ledger.sealed, f"{source.name} was not sealed.")
            fault = mismatch(plan, model, source)
            require(fault is None, f"{source.name} differs in {fault}.")
    again = derive(ledger, predecessor, sources, read)
    require(
        tuple(again.reused) == registration.reused
        and receipts.decode([again.blob]).equals(ledger.reused_receipts(read)),
        "The reused scores are not those of the experiments and files that they are said to come from.",
    )


def _check_amendment(ledger: ExperimentLedger, predecessor: Source) -> None:
    earlier, seal = predecessor.ledger, predecessor.ledger.seal
    require(seal and seal.result.state == "ABANDONED", f"{earlier.name} was not closed by the amendment.")
    kept = earlier.successor(ledger.design)
    require(
        (kept.nonce, kept.dropped) == (ledger.nonce, ledger.dropped),
        f"The amendment does not keep the order of {earlier.name}.",
    )
    require(ledger.registration.planned_at == earlier.planned_at, "The amendment misdates its plan.")
    terms = [
        each.family
        and each.family.model_dump(
            include={"baseline", "question", "alpha", "margin", "threshold", "guardrails", "generations"}
        )
        for each in (earlier.plan, ledger.plan)
    ]
    require(terms[0] == terms[1], f"The amendment asks another question than {earlier.name}.")
    pinned = any(model.results_digest for model in ledger.plan.models.values())
    require(
        not (pinned and rescored(ledger.plan, predecessor)), "The amendment keeps results of the old scorer."
    )
    if not (ledger.plan.exploratory or ledger.registration.approval):
        reason = consent_needed(ledger.design, predecessor)
        require(reason is None, f"The amendment lacks an approver's consent, although {reason}.")
