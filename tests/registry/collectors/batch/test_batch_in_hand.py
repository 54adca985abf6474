"""Futility does not throw away a round that has been paid for."""

import lookseal
from tests.model_server import register
from tests.support import EXP


def test_a_round_is_used_past_an_unlucky_first_look(registry, provider):
    register(registry, provider.url, 80, family={"looks": 2, "min_effect": 0.25})
    first = sorted({int(trial.item[1:]) for trial in registry.next(EXP, lease=0).trials})

    def answer(call):
        number = int(call.prompt.split()[0])
        is_right = number in first[:2] if call.model == "a" else number not in first
        return str(number + is_right)

    provider.script = answer
    found = lookseal.run(registry, EXP, batch=True, rounds=1)
    (first_look, _), (result,) = registry.dossier(EXP).history, found.comparisons
    assert first_look.comparisons[0].statistic < first_look.comparisons[0].futility_bound
    assert (found.provenance, result.conclusion) == ("live", "shown")
    assert registry.verification(EXP).ok
