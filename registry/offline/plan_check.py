"""A plan's check says what it can show, and what it is likely to cost."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol

from pydantic import BaseModel

from optstop_engine.compare import Sizing
from optstop_engine.compare.known import Obstacle, obstacle, offered
from optstop_engine.design import MAX_TRIALS, Design, resolve
from optstop_engine.pilot import estimate_disagreement, explained_by_known
from optstop_engine.precision import PrecisionForecast
from optstop_engine.rounds import UNMEASURED
from optstop_engine.selection.sizes import SelectionSizing
from plans import BadInput, Items, Plan
from plans.family import Estimand, KnownScore
from plans.governance import Failures
from plans.public import public_form
from plans.tabular import Tabular
from registry.ledger.approval import check_signers
from registry.ledger.documents import Reused
from registry.offline.loading import Finished, PlanSource, Results, design_of, load_plan
from registry.offline.pinning import pin_results
from registry.readers import ReadOptions, Source, read_results
from registry.wording.phrases import Notation
from simulations.calibration import calibration_gate
from simulations.rounds import BatchForecast, forecast_batches

_SUGGESTED_EPOCHS = 10


class HoldsEarlierResults(Protocol):
    def reusable(self, plan: PlanSource, items: Source | Items | None = None) -> list[Reused]: ...


class EstimandReach(BaseModel):
    estimand: Estimand
    epochs: int
    detectable_effect: float


class PlanCheck(BaseModel, Tabular):
    experiment: str
    plan_digest: str
    formal: bool
    notation: Notation = "plain"
    """Where every score is from 0 to 1, screens write effects and widths in points."""
    source: Literal["series", "people", "inspect", "lm-eval", "endpoints", "results"] = "results"
    """Where its trials would come from."""
    items: int
    planned_trials: int
    """The plan could use at most this many trials."""
    trials_reused: int
    """The trials that are on file already. Costs, and the trials in `family`, count only what must be run."""
    planned_cost: float | None
    precision: list[PrecisionForecast]
    family: Sizing | None
    selection: SelectionSizing | None = None
    """Under `question: best` this takes the place of `family`."""
    batch: BatchForecast | None = None
    """What `run --batch` would cost. It is None under a guardrail on time or cost, which a batch cannot measure."""
    pilot_disagreement: float | None
    """The disagreement measured on the pilot, which sizes `family` in place of the plan's guess."""
    known: list[KnownScore] = []
    """The kinds of score that the plan has before its trials. The sizes do not count on what they save."""
    known_unused: Obstacle | None = None
    """What keeps the comparisons from using them, if anything does."""
    pilot_explained: float | None = None
    """The share of the pilot's variance that they explain, in the main comparison where that is least."""
    other_estimands: list[EstimandReach]
    """Where the items may be too few, this says what a claim about them alone could detect."""
    passes_gate: bool
    """False means that `register` would refuse the plan."""
    advice: list[str]
    """Sentences that say why, and give values that would pass."""

    def __bool__(self) -> bool:
        return self.passes_gate


def check_plan(
    plan: PlanSource,
    *,
    items: Source | Items | None = None,
    price: float | None = None,
    pilot: Results | None = None,
    where: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    registry: Callable[[], HoldsEarlierResults] | HoldsEarlierResults | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> PlanCheck:
    """Return a plan's sizes, detectable effect, reachable width and cost, and whether it would pass the gate.

    Args:
        plan: The plan's file, or its fields.
        items: The items, when the plan is not a file.
        price: One trial costs this much.
        pilot: Results that give the disagreement. `where` and `columns` apply to them.
        registry: A registry, or a function that opens one, to say which trials the plan would reuse.
        progress: Called with the gate's work done and its total.

    Example:
        lookseal.check_plan("plan.yaml", price=0.002).family.expected_cost
    """
    if price is not None and not 0 <= price < 1e12:
        raise BadInput(f"The price of a trial must be zero or more, not {price}.")
    written, its_items = load_plan(plan, items)
    written, pinned = pin_results(written, plan, its_items)
    design = sized = design_of(written, its_items, pinned)
    check_signers(design.plan)
    disagreement = explained = None
    if pilot is not None:
        rows = read_results(pilot, ReadOptions.of(where, columns), counts=True)
        window = Finished(design, rows, pinned).window()
        window = design.family.pairwise(window) if design.family else window
        disagreement, explained = estimate_disagreement(window), explained_by_known(window)
        assert written.family is not None
        family = written.family.model_copy(update={"disagreement": disagreement})
        sized = Design(resolve(written.model_copy(update={"family": family}), its_items), its_items)
    reused = Counter[str]()
    if registry is not None and any(model.reuse or model.results for model in written.models.values()):
        for source in (registry() if callable(registry) else registry).reusable(plan, items):
            reused[source.model] += source.trials
    # Reused trials lie anywhere among a model's items and epochs, so a run finds about this share of its own there.
    known = {model: min(1.0, count * len(design.arms) / design.size) for model, count in reused.items()}
    sizes: dict[str, Any] = {"precision": [], "family": None}
    for procedure in sized.procedures:
        sizes |= procedure.sizing(price, known)
    may_be_few = sizes["family"] and sizes["family"].by_disagreement
    gated = written.family and not written.exploratory
    gate = calibration_gate(design.plan, its_items, progress) if gated else None
    resolved = design.plan.family
    offers = (
        [offered(written, resolved, its_items, each) for each in resolved.comparisons] if resolved else []
    )
    kinds = sorted({kind for each in offers for kind in each})
    return PlanCheck(
        experiment=written.experiment,
        plan_digest=public_form(design.plan, design.items).digest,
        formal=not written.exploratory,
        notation="percent"
        if all(written.score_of(task).notation == "percent" for task in design.tasks)
        else "plain",
        source=_source(written),
        items=len(its_items),
        planned_trials=design.planned_trials,
        trials_reused=reused.total(),
        planned_cost=None
        if price is None
        else price * design.planned_trials * (1 - sum(known.values()) / len(design.arms)),
        **sizes,
        batch=None
        if UNMEASURED.intersection(design.metrics)
        else forecast_batches(sized.plan, sizes["family"] and sizes["family"].expected_cost),
        pilot_disagreement=disagreement,
        known=kinds,
        known_unused=obstacle(written, written.family) if kinds and written.family else None,
        pilot_explained=explained,
        other_estimands=_other_estimands(written, sized) if may_be_few else [],
        passes_gate=gate is None or gate.passed,
        advice=[] if gate is None else gate.advice,
    )


def _source(plan: Plan) -> Any:
    called = [model for model in plan.models.values() if not (model.results or model.reuse)]
    sources = {
        "series": plan.series,
        "people": plan.people,
        "inspect": any(name.startswith("inspect/task/") for name in plan.fixtures),
        "lm-eval": any(name.startswith("lm-eval/tasks") for name in plan.fixtures),
        "endpoints": all(model.endpoint for model in called),
    }
    return next((name for name, holds in sources.items() if holds), "results")


def _other_estimands(written: Plan, design: Design) -> list[EstimandReach]:
    """Return the least effect that the same items detect, for each claim that is about them alone."""
    assert written.family is not None
    sized_by = {"min_effect": None, "max_units": None, "looks": None, "disagreement": None, "guardrails": ()}
    as_superiority = {"question": "superiority", "margin": None} if written.family.margin else {}
    many = min(
        written.epochs if written.epochs > 1 else _SUGGESTED_EPOCHS,
        MAX_TRIALS // (design.size // design.epochs),
    )
    betting = written.series is not None and written.series.error == "online_fdr"
    found = []
    for estimand, epochs in (("benchmark", many), ("full_run", written.epochs)):
        terms = {**sized_by, **as_superiority, "estimand": estimand, "method": "group_sequential"}
        other = written.family.model_copy(update=terms)
        if estimand != written.family.estimand and (other.takes_e_process or not betting):
            changes = {"family": other, "precision": None, "failures": Failures()}
            family = resolve(written.model_copy(update=changes | {"epochs": epochs}), design.items).family
            assert family is not None
            found.append(
                EstimandReach(estimand=estimand, epochs=family.epochs, detectable_effect=family.min_effect)
            )
    return found
