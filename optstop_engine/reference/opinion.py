"""A second opinion on each group's latest look."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtr

from optstop_engine.arrays import Floats
from optstop_engine.design import Design
from optstop_engine.order import Order
from optstop_engine.precision.measure import Measurement
from optstop_engine.precision.quantiles import Ends, shortest, tail_scores
from optstop_engine.precision.result import Figures, Interval
from optstop_engine.precision.sample import Sample
from optstop_engine.state import State
from optstop_engine.window import Window
from plans.errors import BadInput, require_extra
from plans.precision import PrecisionTerms

if TYPE_CHECKING:
    from optstop_engine.reference.draws import Sampler, SummedSampler

MAX_ITEMS = 25_000
"""For graded scores, where the cost grows with the seen items. This many take minutes."""
_MAX_DRAWN = 6_000_000
"""Steps x items: larger groups get shorter runs, which their narrow intervals allow."""
TOLERANCE = 0.002
RELATIVE_TOLERANCE = 0.1
"""Of the interval's width. The ends of a NUTS run of this length move by a few hundredths of it between seeds."""


class Opinion(Figures):
    """Both intervals are the hierarchical model's own, for the mean score, before the guard widens them."""

    key: dict[str, str]
    model: str
    sampled: Interval
    """By NumPyro."""
    integrated: Interval
    """By Lookseal."""
    tolerance: float
    agrees: bool


def sampler(measurement: Measurement, every_item: bool = False) -> "Sampler | SummedSampler":
    """NumPyro's side of a measurement of one run. Binary item effects are summed out, unless `every_item`."""
    require_extra("numpyro", "mcmc")
    from optstop_engine.reference.draws import Sampler, SummedSampler

    kind = SummedSampler if measurement.method.model == "logit_normal" and not every_item else Sampler
    return kind(measurement.method, measurement.layout, measurement.sample)


def interval_of(draws: Floats, terms: PrecisionTerms) -> Ends:
    """The interval that the plan asks for, from draws on the 0..1 scale."""
    lows, highs = (np.quantile(draws, ndtr(scores))[None].clip(0, 1) for scores in tail_scores(terms))
    return shortest(draws.mean()[None], lows, highs)


def second_opinion(
    design: Design, order: Order, state: State, window: Window, steps: int = 2_000
) -> list[Opinion]:
    """Sample the model of each group that has had a look, in the first run. Figures are in the score's units."""
    opinions, first = [], np.arange(1)
    for index, group in enumerate(design.groups):
        if not state.group_looks[0, index]:
            continue
        rule, score = group.rule, group.rule.method.score
        depth = rule.depth(order.group_ranks[index], state.groups[index], state.group_looks[:, index])
        measurement = rule.measure(Sample(depth[:1], window.group_scores(index, first)))
        seen = int(measurement.sample.items_seen[0])
        graded = rule.method.model != "logit_normal"
        if graded and seen > MAX_ITEMS:
            raise BadInput(
                f"{' / '.join(rule.key.values())} has seen {seen:,} items; "
                f"with graded scores, MCMC takes at most {MAX_ITEMS:,}. Verify without it."
            )
        draws = sampler(measurement).draws(min(steps, _MAX_DRAWN // seen) if graded else steps)
        (integrated,) = measurement.model_intervals(rule.terms.estimand)
        sampled = interval_of(draws.means[rule.terms.estimand], rule.terms)
        tolerance = max(TOLERANCE, RELATIVE_TOLERANCE * float(sampled.width[0]))
        if rule.terms.estimand == "full_run":  # its draws move in whole trials
            tolerance += 1 / rule.layout.trials
        theirs, ours = (
            Interval(**{name: score.min + score.span * each[0] for name, each in ends._asdict().items()})
            for ends in (sampled, integrated)
        )
        opinions.append(
            Opinion(
                key=rule.key,
                model=rule.method.model,
                sampled=theirs,
                integrated=ours,
                tolerance=tolerance * score.span,
                agrees=bool(np.abs(np.subtract(sampled, integrated)).max() <= tolerance),
            )
        )
    return opinions
