import numpy as np
import pytest

from simulations.paper import validate
from simulations.paper.stand_ins import stand_ins

PUBLISHED = [  # the mean, and the standard deviations between and within items
    (0.0515, 0.0112**0.5, 0.0376**0.5),
    (0.5015, 0.1340**0.5, 0.1160**0.5),
    (0.828, 0.1363**0.5, 0.0061**0.5),
    (1.101, 0.22, 0.22),
    (4.21, 1.14, 0.48),
    (6.93, 0.77, 0.40),
    (0.1135, 0.0216, 0.0147),
    (0.4219, 0.1169, 0.0277),
    (0.694, 0.0767, 0.0301),
]


def test_stand_ins_have_the_papers_variance_components():
    for stand_in, expected in zip(stand_ins(), PUBLISHED, strict=True):
        draw = stand_in.source.draw(200, np.random.default_rng(0))
        within = (draw.scores - draw.expected[..., None]).std()
        assert (draw.scores.mean(), draw.expected.std(), within) == pytest.approx(expected, rel=0.04)


def test_the_papers_findings_hold():
    found = validate(runs=40)
    assert "stand-ins" in found.note
    assert found.saved > 0.88
    assert found.pooled_equivalent > 0.9
    assert [ranking.preserved for ranking in found.rankings] == [1, 1]
    lowest_rate = [row.trials for row in found.sweep if row.rate == 0.01]
    assert lowest_rate[1] > 4 * lowest_rate[0]
