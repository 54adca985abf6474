"""A plan resolves to the same bytes from release to release, unless a change of default is meant.

After such a change, pin the new digests with: python -m tests.formats.test_plan_digests
"""

import json
from pathlib import Path
from unittest import mock

import pytest

from lookseal import load_design
from plans.public import public_form
from tests.formats.branches import BRANCHES, plan_and_items

PINNED = Path(__file__).with_name("plan_digests.json")


def plan_digest(name):
    design = load_design(*plan_and_items(name))
    return public_form(design.plan, design.items).digest


@pytest.mark.parametrize("name", BRANCHES)
def test_a_plan_has_its_pinned_digest_without_any_of_numpys_random_streams(name):
    with mock.patch("numpy.random.default_rng", side_effect=AssertionError("NumPy may change its streams.")):
        assert plan_digest(name) == json.loads(PINNED.read_text())[name]


if __name__ == "__main__":
    PINNED.write_text(json.dumps({name: plan_digest(name) for name in BRANCHES}, indent=1) + "\n")
