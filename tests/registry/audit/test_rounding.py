"""Another processor may put a statistic on the other side of a bound that it almost equals."""

from unittest import mock

import pytest

from lookseal import Registry, verify
from optstop_engine.compare.statistic import LikelihoodRatio
from optstop_engine.design import resolve
from tests.support import EXP, b_wins, collect, fixed_nonce, items, plan


def sealed_elsewhere(folder, first_bound=None, error=0.0):
    """Run the experiment where every statistic comes out higher by `error`."""

    def with_first_bound(*arguments):
        resolved = resolve(*arguments)
        (boundary,) = resolved.family.boundaries
        efficacy = tuple((first_bound or row[0], *row[1:]) for row in boundary.efficacy)
        family = resolved.family.model_copy(
            update={"boundaries": (boundary.model_copy(update={"efficacy": efficacy}),)}
        )
        return resolved.model_copy(update={"family": family})

    value = LikelihoodRatio.value
    with (
        Registry(folder) as registry,
        fixed_nonce(),
        mock.patch("registry.protocol.registration.resolve", with_first_bound),
        mock.patch.object(
            LikelihoodRatio, "value", lambda *arguments: (found := value(*arguments)) + error * (found > 0)
        ),
    ):
        registry.register(plan(exploratory=True), items())
        status = collect(
            registry, lambda trial: (b_wins(trial) and trial.item[-1] not in "12") or trial.item[-1] == "3"
        )
        return status, registry.export(EXP), registry.keys().public_key


@pytest.mark.parametrize(("gap", "ok"), [(1e-10, True), (1e-4, False)])
def test_only_a_gap_within_rounding_is_told_from_forgery(tmp_path, gap, ok):
    status, *_ = sealed_elsewhere(tmp_path / "probe")
    assert status.looks == 1
    status, bundle, key = sealed_elsewhere(tmp_path / "edge", status.comparisons[0].statistic + gap, 2 * gap)
    assert (status.looks, status.comparisons[0].decision) == (1, "STOP_EFFICACY")
    found = verify(bundle, key)
    assert found.ok == ok
    assert ("within rounding" in found.checks[-1].detail) == ok
