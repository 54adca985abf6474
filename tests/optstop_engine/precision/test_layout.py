import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from optstop_engine.precision.layout import Layout
from plans import Items


def layout_of(size, epochs=3, columns=None, **settings):
    return Layout(
        Items.of({"item": [f"{row:05}" for row in range(size)], **(columns or {})}), epochs, **settings
    )


def keys(size, seed=0):
    return np.random.default_rng(seed).integers(1 << 63, size=(2, size))


@given(st.integers(1, 40), st.integers(1, 4), st.integers(0, 99))
def test_the_schedule_goes_breadth_first_in_key_order(size, epochs, seed):
    layout, item_keys = layout_of(size, epochs), keys(size, seed)
    ranks = layout.ranks(item_keys, item_keys)
    schedule = np.tile(np.argsort(item_keys[0]), epochs)
    for trials in range(size * epochs + 1):
        depth = layout.depth(ranks, np.array([trials, 0]))
        assert depth[0].tolist() == np.bincount(schedule[:trials], minlength=size).tolist()
        assert not depth[1].any()


@given(st.lists(st.integers(0, 6), min_size=1, max_size=40), st.integers(0, 99))
def test_clusters_are_taken_whole_and_no_more_than_needed(clusters, seed):
    layout = layout_of(len(clusters), 2, {"cluster": clusters}, whole_clusters=True)
    cluster_keys = keys(7, seed + 1)[:, clusters]
    ranks = layout.ranks(keys(len(clusters), seed), cluster_keys)[:1]
    turns = [np.equal(cluster_keys[0], key) for key in np.unique(cluster_keys[0])] * 2
    steps = np.cumsum([np.zeros(len(clusters)), *turns], axis=0)
    for trials in range(layout.trials + 1):
        assert (
            layout.depth(ranks, np.array([trials]))[0].tolist()
            == steps[steps.sum(axis=1) >= trials][0].tolist()
        )


@given(st.lists(st.one_of(st.none(), st.integers(0, 12)), min_size=1, max_size=200), st.integers(2, 8))
def test_strata_are_runs_of_prior_score_that_keep_ties_together(scores, most):
    layout = layout_of(len(scores), columns={"prior_score": scores}, most_strata=most)
    pairs = sorted(
        {
            (99 if score is None else score, stratum)
            for score, stratum in zip(scores, layout.stratum_of, strict=True)
        }
    )
    assert len(pairs) == len(set(scores))
    assert [stratum for _, stratum in pairs] == sorted(stratum for _, stratum in pairs)
    assert len(layout.stratum_sizes) <= most
    assert layout.stratum_sizes.min() >= 0.25 * len(scores) / most


def test_interleaved_strata_stay_in_proportion_and_random_within():
    scores = np.repeat([0, 1, 2], [300, 100, 200])
    layout, item_keys = (
        layout_of(600, columns={"prior_score": scores}, most_strata=4, interleaved=True),
        keys(600),
    )
    sequence = np.argsort(layout.ranks(item_keys, item_keys)[0])
    taken = np.cumsum(scores[sequence, None] == np.arange(3), axis=0)
    assert np.abs(taken - np.arange(1, 601)[:, None] * [3 / 6, 1 / 6, 2 / 6]).max() <= 1
    for stratum in range(3):
        assert (np.diff(item_keys[0, sequence[scores[sequence] == stratum]]) > 0).all()
