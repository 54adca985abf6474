from concurrent.futures import ThreadPoolExecutor

import pytest

from registry import Registry
from registry.collectors.function import collect
from tests.support import EXP


@pytest.mark.on("postgresql")
def test_collectors_with_the_least_access_share_an_experiment(site, tmp_path):
    token, calls = site.token("collector", experiment=EXP), []

    def score(model, item, epoch):
        calls.append((model, item, epoch))
        return int(model == "b")

    def run(number):
        with Registry(site.url, token=token) as remote:
            collect(remote, EXP, score, folder=tmp_path / str(number))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))
    standing = site.own.status(EXP)
    assert (standing.state, standing.provenance, standing.discrepancies) == ("SEALED", "live", 0)
    assert len(set(calls)) == len(calls) == standing.receipts
