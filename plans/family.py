"""The family section of a plan, as written and as resolved."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from plans.document import Document, Name
from plans.guardrail import MACRO_F1_ADVICE, Guardrail, Kind, Margin, absent, is_macro_f1

MAX_LOOKS = 200
MAX_COMPARISONS = 200
MAX_EFFECT = 0.99

MAX_GUARDRAILS = 200
MAX_GUARDRAIL_COMPARISONS = 1000
"""The most guardrails times candidates."""
MAX_BENCHMARK_EPOCHS = 100
_LEAST_SIMULATED_ALPHA = 0.005

QuestionName = Literal["superiority", "two_sided", "non_inferiority", "equivalence", "below", "above", "best"]
Estimand = Literal["population", "benchmark", "full_run"]
KnownScore = Literal["baseline", "prior_score", "proxy"]

_TASK_WEIGHTS = (1e-3, 1e3)
_MARGINS, _THRESHOLDS = ("non_inferiority", "equivalence"), ("below", "above")
_PARAMETERS = {"power": (2.0, 0.1, 10.0), "hsd": (-4.0, -20.0, 10.0), "log-logistic": (2.0, 0.1, 10.0)}
"""A spending family's parameter has this default, this least value and this greatest value."""


class Spending(Document):
    """A way to share an error rate out over the looks."""

    family: Literal["obrien-fleming", "pocock", "power", "hsd", "log-logistic"] = "power"
    """The choices are Lan-DeMets O'Brien-Fleming or Pocock, Kim-DeMets power, Hwang-Shih-DeCani and an S-curve."""
    parameter: float | None = None
    """The exponent of `power` or `log-logistic` (default 2), or the gamma of `hsd` (default -4)."""
    midpoint: float | None = Field(None, ge=1e-3, le=10)
    """`log-logistic` spends fastest around this share of the planned information (default 0.5)."""

    @model_validator(mode="before")
    @classmethod
    def _with_parameter(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = {"family": given}
        if isinstance(given, dict) and given.get("parameter") is None:
            limits = _PARAMETERS.get(str(given.get("family", "power")))
            return given | {"parameter": limits and limits[0]}
        return given

    @model_validator(mode="after")
    def _check_parameter(self) -> Self:
        if self.midpoint is not None and self.family != "log-logistic":
            raise ValueError(f"{self.family} spending takes no midpoint. Remove it")
        if self.parameter is not None:
            if self.family not in _PARAMETERS:
                raise ValueError(f"{self.family} spending takes no parameter. Remove it")
            _, least, greatest = _PARAMETERS[self.family]
            if not least <= self.parameter <= greatest:
                raise ValueError(f"the parameter of {self.family} spending lies in {least:g}..{greatest:g}")
        return self


class Family(Document):
    id: Name | None = None
    """The family's name. By default it is the experiment's name."""
    baseline: Name | None = None
    """The model to beat. Default: the first that is not a candidate. The questions below, above and best need none."""
    candidates: tuple[Name, ...] | None = Field(None, min_length=1)
    """By default every other model is a candidate."""
    pairs: Literal["baseline", "all"] = "baseline"
    """Compare each candidate with the baseline, or also with every other candidate."""
    tasks: tuple[Name, ...] | None = Field(None, min_length=1)
    """The main question covers these tasks, and by default all of them."""
    task_weights: Literal["items", "equal"] | dict[Name, float] = "items"
    """How much each task counts: by its number of items, equally as on leaderboards, or by the weights given."""
    item_weights: Name | None = Field(None, exclude_if=absent)
    """A column of the item file that weighs each item's score, such as its words for a word error rate."""
    per_task: bool = False
    """True makes one comparison for each pair and task, all sharing alpha. False pools the items."""
    question: QuestionName | None = None
    """What each comparison tries to show. Default: `superiority`, or `two_sided` with `pairs: all`."""
    margin: Margin | None = None
    """For non_inferiority, equivalence and best: smaller differences do not matter. 0.03 is 3% of the scale."""
    threshold: float | None = None
    """For below and above: the limit on a model's mean score, in the score's own units."""
    guardrails: tuple[Guardrail, ...] = ()
    """A candidate passes only if its main claim and each of these are shown."""
    estimand: Estimand = "population"
    """What claims are about: new items like these, the expected score on these items, or what a full run prints."""
    alpha: float = Field(0.05, ge=1e-12, lt=0.5)
    """The chance of any false claim in the family is at most this."""
    power: float = Field(0.8, ge=0.5, le=0.999)
    """The chance of a pass if the candidate truly gains min_effect or, under a margin, equals the baseline."""
    min_effect: float | None = Field(None, ge=1e-4, le=MAX_EFFECT)
    """The smallest gain that matters. 0.05 is 5% of the scale, or for verdicts, 5 more wins than losses in 100."""
    max_units: int | None = Field(None, ge=1)
    """The most items or clusters that a comparison may use. Default: the last of `looks`, or else all of them."""
    looks: int | tuple[int, ...] | None = None
    """The number of looks, or a list of the units at each. Default: about 20, or 45 when there are units to spare."""
    disagreement: float | None = Field(None, ge=1e-6, le=1)
    """A guess at how often the models disagree (a unit's mean squared difference). It only sizes the plan."""
    epochs: int = Field(1, ge=1)
    """How many of each item's epochs a comparison uses. `full_run` uses all, and by default so does `benchmark`."""
    reducer: Literal["mean", "all", "any"] = Field("mean", exclude_if=lambda reducer: reducer == "mean")
    """An item's score in the main question: its epochs' mean, or 1 if all (pass^k) or any (pass@k) succeed."""
    generations: int = Field(1, ge=1, le=100)
    """The number of tries at this question to reserve. Each gets an equal share of alpha."""
    display: Literal["registered", "both", "recorded", "none"] = "registered"
    """Which answer a judge sees first: drawn at registration, both ways, as the results state, or not applicable."""
    method: Literal["group_sequential", "e_process"] = "group_sequential"
    """The test. Simulation checks the default's error rate. A theorem proves e_process's, but it needs more units."""
    spending: Spending | None = None
    """How group_sequential divides alpha among the looks. By default, early looks get more if units are plentiful."""
    futility: bool | None = None
    """Whether to give up on a claim that is unlikely to be shown. Default: true, except for below and above."""
    futility_spending: Spending | None = None
    """How the chance of giving up wrongly, 1 - power, is divided among the looks. It does not affect alpha."""
    multiplicity: Literal["holm", "bonferroni"] = "holm"
    """Holm passes a shown comparison's alpha on to the others. Bonferroni does not."""
    weights: dict[Name, Annotated[float, Field(ge=0.01, le=100)]] | None = None
    """Each candidate has this relative share of alpha, and those left out have 1."""

    @property
    def needs_baseline(self) -> bool:
        return self.question not in _THRESHOLDS and not (self.selects and self.baseline is None)

    @property
    def selects(self) -> bool:
        """The family names the best of its models, and does not decide each comparison on its own."""
        return self.question == "best"

    @property
    def reduces(self) -> bool:
        return self.reducer != "mean"

    @property
    def takes_e_process(self) -> bool:
        """Whether `method: e_process` can serve this question and estimand."""
        return self.estimand == "population" or (self.estimand == "full_run" and not self.selects)

    @property
    def only_order_is_random(self) -> bool:
        """Whether the test takes every score as fixed, so that it holds whatever earlier runs have shown."""
        return self.estimand == "full_run"

    @property
    def gate_alpha(self) -> float:
        """The gate confirms this error rate. An e-process holds by theorem at levels too low to simulate."""
        share = self.alpha / self.generations
        return max(share, _LEAST_SIMULATED_ALPHA) if self.method == "e_process" else share

    @model_validator(mode="before")
    @classmethod
    def _not_macro_f1(cls, given: Any) -> Any:
        if isinstance(given, dict) and any(is_macro_f1(given.get(key)) for key in ("metric", "question")):
            raise ValueError(MACRO_F1_ADVICE)
        return given

    @field_validator("guardrails", mode="before")
    @classmethod
    def _few_enough(cls, given: Any) -> Any:
        if isinstance(given, list | tuple) and len(given) > MAX_GUARDRAILS:
            raise ValueError(
                f"there are {len(given):,}, and a plan may have {MAX_GUARDRAILS}. "
                "Join small tasks under one name in the item file, and give that one guardrail"
            )
        return given

    @field_validator("task_weights")
    @classmethod
    def _check_task_weights(cls, weights: Any) -> Any:
        least, most = _TASK_WEIGHTS
        for task, weight in weights.items() if isinstance(weights, dict) else ():
            if not least <= weight <= most:
                raise ValueError(
                    f"{task} weighs {weight:g}, and a weight lies from {least:g} to {most:g}. "
                    "To leave a task out, remove its weight and list the others in family.tasks"
                )
        return weights

    @field_validator("looks")
    @classmethod
    def _check_looks(cls, looks: int | tuple[int, ...] | None) -> int | tuple[int, ...] | None:
        if looks is not None and not 1 <= (looks if isinstance(looks, int) else len(looks)) <= MAX_LOOKS:
            raise ValueError(f"a comparison takes 1 to {MAX_LOOKS} looks")
        if isinstance(looks, tuple) and any(later <= earlier for earlier, later in pairwise((0, *looks))):
            raise ValueError("list the units at each look in rising order, as in [200, 400, 800]")
        return looks

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.candidates and len({self.baseline, *self.candidates}) <= len(self.candidates):
            raise ValueError("name each model once, as the baseline or as a candidate")
        if self.question in _MARGINS:
            if self.margin is None:
                raise ValueError(f"{self.question} needs a margin, as in margin: 0.05")
            if self.min_effect:
                raise ValueError("under a margin, power is planned for equal models. Remove min_effect")
        elif self.margin is not None and not self.selects:
            raise ValueError("a margin needs question: non_inferiority, equivalence or best")
        if self.question in _THRESHOLDS:
            if self.threshold is None:
                raise ValueError(f"{self.question} needs a threshold, as in threshold: 0.10")
            if self.baseline is not None or self.pairs == "all":
                raise ValueError(
                    f"{self.question} holds each model against a number. Remove baseline and pairs"
                )
        elif self.threshold is not None:
            raise ValueError("a threshold needs question: below or above")
        if self.weights and self.pairs == "all":
            raise ValueError("weights belong to candidates against one baseline. Remove them, or pairs: all")
        if self.estimand == "benchmark" and self.method == "e_process":
            raise ValueError("the e-process cannot use the variance within items. Remove method or estimand")
        if self.estimand == "benchmark" and self.reduces:
            raise ValueError(
                f"reducer: {self.reducer} needs an item's epochs together, and estimand: benchmark takes them one by "
                "one. Set estimand: population or full_run"
            )
        return self

    @model_validator(mode="after")
    def _check_selection(self) -> Self:
        if not self.selects:
            return self
        if self.margin is None:
            raise ValueError("best needs the gap to the very best that you would accept, as in margin: 0.02")
        for name in ("pairs", "per_task", "guardrails", "weights"):
            if getattr(self, name) != Family.model_fields[name].default:
                raise ValueError(
                    f"best ranks all of the models on one pooled score, and takes no {name}. Remove it"
                )
        if self.estimand == "benchmark":
            raise ValueError(
                "best takes estimand: population or full_run. family.epochs averages an item's repeats"
            )
        if (self.estimand, self.method) == ("full_run", "e_process"):
            raise ValueError(
                "best takes the e-process only under estimand: population. Remove method or estimand"
            )
        return self

    @model_validator(mode="after")
    def _check_guardrails(self) -> Self:
        if self.guardrails and (self.pairs == "all" or self.per_task or self.question == "two_sided"):
            raise ValueError(
                "guardrails go with one main claim for each candidate. Remove per_task, pairs: all and two_sided"
            )
        if len(set(self.guardrails)) < len(self.guardrails):
            raise ValueError("a guardrail is listed twice")
        if not self.needs_baseline and any(each.limit is None for each in self.guardrails):
            raise ValueError(
                "a guardrail with a margin or a max_ratio needs a baseline, and a threshold has none"
            )
        return self


class Boundary(Document):
    """The statistic is held against these bounds, on one schedule of looks."""

    levels: tuple[float, ...]
    """Falling one-sided error rates. Bounds between them are interpolated."""
    efficacy: tuple[tuple[float, ...], ...]
    """Each level has a bound for each look, or for each step of `information`."""
    futility: tuple[float, ...]
    """The mirrored statistic has a bound at each look but the last, or each step. It has none without futility."""
    opposite: tuple[tuple[float, ...], ...] = ()
    """The opposite of the claim has these bounds, where they differ from the claim's."""
    information: tuple[float, ...] = ()
    """If there are steps here, a look takes the bounds of the information that it has seen, whatever its number."""
    advancing: bool = Field(False, exclude_if=lambda it: not it)
    """Where known scores add information, a look takes the bounds of the later one that it is worth."""
    reach: float | None = None
    """If this is set, futility rules out the effect that would give this z value with all the units."""


class ResolvedGuardrail(Document):
    """A guardrail's comparison has these terms in place of the family's."""

    rule: Guardrail
    guards: int
    """The place of the candidate's main comparison."""
    question: Kind
    disagreement: float
    """For a class, the share of the trials that planning takes to be relevant to it."""
    graded: bool
    simulated: bool = Field(True, exclude_if=bool)
    """Whether the calibration gate runs it. Of many that differ only in their task, it runs a few for all."""


class ResolvedComparison(Document):
    baseline: str | None
    """A model that is held against a number has no baseline."""
    candidate: str
    task: str | None = None
    """The comparison covers this one task. None pools the family's tasks."""
    guardrail: ResolvedGuardrail | None = None
    looks: tuple[int, ...]
    """Each look takes this many units."""
    boundary: int
    """Its place among the family's boundaries."""
    weight: float
    """Its share of alpha is this over the sum of the main comparisons' weights."""
    scale: float
    """An advantage on the -1..1 scale, times this and plus `origin`, is a figure in the score's own units."""
    origin: float = 0.0
    notation: Literal["plain", "percent"] = "plain"
    limit: float = 0.0
    """A threshold lies here on the -1..1 scale."""
    items: int | None = None
    """The comparison covers this many items."""
    available_units: int
    population: int | None = None
    """The items make this many units, when the estimand is about them alone."""
    largest_unit: int
    """No unit has more items than this."""
    unit_sizes: tuple[tuple[float, float], ...]
    """Simulations use these few typical numbers of items in a unit, each with its share of the units."""
    known: tuple[KnownScore, ...] = Field((), exclude_if=lambda known: not known)
    """The kinds of score, fixed before the trials, that adjust its units."""


class ResolvedFamily(Family):
    """A field that has a default here was added after release 0.1.0, and the default is what that release did."""

    id: Name
    candidates: tuple[Name, ...]
    question: QuestionName
    min_effect: float
    """The least effect, which is zero under a margin."""
    max_units: int
    disagreement: float
    spending: Spending
    futility: bool
    futility_spending: Spending
    design_alpha: float
    """The bounds spend this, which is a little under alpha / generations so that the gate can confirm that rate."""
    graded: bool
    """A unit's difference can be other than a win, a tie or a loss."""
    any_effect: bool = False
    """The plan states no min_effect. The one here is only what the units detect at the planned disagreement."""
    guessed_disagreement: bool = False
    """The plan states no disagreement. The one here is the default, or the most at which the units have power."""
    open_ended_units: int | None = None
    """If this is set, no number of units is planned, and spending is paced by a fixed-size test of this many."""
    futility_error: float | None = None
    """The futility bounds spend this, where they are not solved together with the efficacy bounds."""
    concludes_opposite: bool = False
    """A comparison also stops when its claim is shown to be false."""
    doubts_futility: bool = False
    """Futility must hold with missing data read for the candidate, and within the caps."""
    harm_allowance: float = Field(0.0, exclude_if=lambda it: not it)
    """A candidate is on course to be shown worse if its forecast comes within this many of its standard errors."""
    gate_sample: tuple[int, ...] = ()
    """The calibration gate runs these main comparisons for all, since the others are alike. Empty means each."""
    boundaries: tuple[Boundary, ...]
    comparisons: tuple[ResolvedComparison, ...]

    @property
    def shares(self) -> list[float]:
        """Each comparison starts with this share of alpha. A guardrail has that of its main claim."""
        total = sum(each.weight for each in self.comparisons if not each.guardrail)
        return [each.weight / total for each in self.comparisons]

    def main_of(self, index: int) -> int:
        guardrail = self.comparisons[index].guardrail
        return guardrail.guards if guardrail else index
