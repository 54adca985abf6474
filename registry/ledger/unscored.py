"""Why trials have no score, and what the scored trials alone would have shown. Neither decides anything."""

from collections import Counter

import numpy as np

from optstop_engine.compare import Evidence
from optstop_engine.compare.missing import FAILED_BY, Status, unknown
from optstop_engine.decision import Conclusion, Decision
from registry.ledger.experiment import ExperimentLedger


def unscored_causes(ledger: ExperimentLedger) -> dict[str, int]:
    """Count the used trials whose score is unknown by their cause, with the commonest first."""
    if not any(each.failed or each.abstained or each.censored for each in ledger.outcome.counts):
        return {}
    window = ledger.window()
    trials = np.flatnonzero(ledger.used & unknown(window.status.ravel(), ledger.plan.failures))
    status, layers = window.status.ravel()[trials], np.zeros(ledger.design.size, dtype=np.uint8)
    layers[list(ledger.retried)] = [attempt - 1 for attempt in ledger.retried.values()]
    stated = ledger.attempts.replies.causes_of(layers[trials], trials)
    by_judge = window.failed_by.ravel()[trials] == 1 + FAILED_BY.index("judge")
    causes = np.select(
        [status == Status.CENSORED, status == Status.ABSTAIN, by_judge, stated == ""],
        ["censored", "abstained", "judge", "unstated"],
        stated,
    )
    return dict(Counter(causes.tolist()).most_common())


def scored_alone(ledger: ExperimentLedger) -> dict[int, Conclusion]:
    """Take the last look again, on the scored trials alone, where a comparison that lacks scores ended undecided."""
    family, state = ledger.design.family, ledger.state.family
    doubtful = [
        index
        for index, each in enumerate(ledger.outcome.comparisons)
        if each.missing and each.conclusion == "undecided" and each.decision not in ("CONTINUE", "INVALID")
    ]
    if not (doubtful and family and family.separable and state):
        return {}
    window, found = ledger.window(), dict[int, Conclusion]()
    for index in doubtful:
        look, decision = int(ledger.state.comparison_looks[0, index]), state.decision.copy()
        seen = family.evidence(ledger.order, window, index, look, np.zeros(1, dtype=int))
        evidence: list[Evidence | None] = [None] * decision.shape[1]
        evidence[index] = seen._replace(against=seen.observed, favouring=seen.observed)
        decision[0, index] = Decision.CONTINUE
        after = family.rule.step(state._replace(decision=decision), look, evidence)
        opposite = after.statistic[0, index] < 0 or after.decision[0, index] == Decision.STOP_OPPOSITE
        shown = after.decision[0, index] == Decision.STOP_EFFICACY
        found[index] = "opposite" if opposite else "shown" if shown else "undecided"
    return found
