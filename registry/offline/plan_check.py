"""What a plan can show, and what it is likely to cost."""

from collections.abc import Mapping

from pydantic import BaseModel

from optstop_engine.compare import Sizing, estimate_disagreement, sizing
from optstop_engine.precision import PrecisionForecast, forecast
from plans import BadInput, Items
from plans.public import public_form
from plans.tabular import Tabular
from registry.ledger.approval import check_signers
from registry.offline.loading import Finished, PlanSource, Results, load_design, load_plan
from registry.readers import ReadOptions, Source, read_results
from simulations.calibration.advice import on_power


class PlanCheck(BaseModel, Tabular):
    experiment: str
    plan_digest: str
    formal: bool
    items: int
    planned_trials: int
    planned_cost: float | None
    precision: list[PrecisionForecast]
    family: Sizing | None
    pilot_disagreement: float | None
    """Measured on the pilot, and used for `family` in place of the plan's guess."""
    advice: list[str]
    """Why `register` would refuse the plan for lack of power, and values that would pass."""


def check_plan(
    plan: PlanSource,
    *,
    items: Source | Items | None = None,
    price: float | None = None,
    pilot: Results | None = None,
    where: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
) -> PlanCheck:
    """A plan's sizes, detectable effect, reachable width and cost. `price` is that of one trial."""
    if price is not None and not 0 <= price < 1e12:
        raise BadInput(f"The price of a trial must be zero or more, not {price}.")
    written, its_items = load_plan(plan, items)
    design = sized = load_design(written, its_items)
    check_signers(design.plan)
    disagreement = None
    if pilot is not None:
        rows = read_results(pilot, ReadOptions.of(where, columns), counts=True)
        disagreement = estimate_disagreement(design, Finished(design, rows).window())
        assert written.family is not None
        family = written.family.model_copy(update={"disagreement": disagreement})
        sized = load_design(written.model_copy(update={"family": family}), its_items)
    sizes = sizing(sized.plan, its_items, price) if written.family else None
    advice = []
    if sizes and (resolved := sized.plan.family) and sizes.power < resolved.power and not written.exploratory:
        advice = on_power(resolved, sizes.power)
    return PlanCheck(
        experiment=written.experiment,
        plan_digest=public_form(design.plan, design.items).digest,
        formal=not written.exploratory,
        items=len(its_items),
        planned_trials=design.size,
        planned_cost=None if price is None else price * design.size,
        precision=forecast(design.plan, its_items),
        family=sizes,
        pilot_disagreement=disagreement,
        advice=advice,
    )
