"""The family section of a plan, as written and as resolved."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from plans.document import Document, Name

MAX_LOOKS = 200
MAX_COMPARISONS = 200
MAX_EFFECT = 0.99

Question = Literal["superiority", "two_sided", "non_inferiority", "equivalence"]
_PARAMETERS = {"power": (2.0, 0.1, 10.0), "hsd": (-4.0, -20.0, 10.0)}
"""Default, least and greatest."""


class Spending(Document):
    """How an error rate is shared out over the looks."""

    family: Literal["obrien-fleming", "pocock", "power", "hsd"] = "power"
    """Lan-DeMets O'Brien-Fleming or Pocock, Kim-DeMets power, or Hwang-Shih-DeCani."""
    parameter: float | None = None
    """The exponent of `power` (default 2) or the gamma of `hsd` (default -4)."""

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
        if self.parameter is not None:
            if self.family not in _PARAMETERS:
                raise ValueError(f"{self.family} spending takes no parameter. Remove it")
            _, least, greatest = _PARAMETERS[self.family]
            if not least <= self.parameter <= greatest:
                raise ValueError(f"the parameter of {self.family} spending lies in {least:g}..{greatest:g}")
        return self


class Family(Document):
    id: Name | None = None
    """The family's name. Default: the experiment's."""
    baseline: Name | None = None
    """The model to beat. Default: the first model that is not a candidate."""
    candidates: tuple[Name, ...] | None = Field(None, min_length=1)
    """Default: every other model."""
    pairs: Literal["baseline", "all"] = "baseline"
    """Compare each candidate with the baseline, or also with every other candidate."""
    per_task: bool = False
    """True: one comparison for each pair and task, all sharing alpha. False: the items are pooled."""
    question: Question | None = None
    """What each comparison tries to show. Default: superiority, or two_sided among all pairs."""
    margin: float | None = Field(None, ge=1e-4, le=0.5)
    """For non_inferiority and equivalence: the difference that is too much, on min_effect's scale."""
    alpha: float = Field(0.05, ge=1e-6, lt=0.5)
    """The family-wise error rate."""
    power: float = Field(0.8, ge=0.5, le=0.999)
    """The chance of showing a true difference of min_effect or, under a margin, that equal models meet it."""
    min_effect: float | None = Field(None, ge=1e-4, le=MAX_EFFECT)
    """On the 0..1 scale; verdicts count +1, 0, -1. Default: the smallest that max_units detects."""
    max_units: int | None = Field(None, ge=1)
    """Default: the last look, or what min_effect needs, or else all units."""
    looks: int | tuple[int, ...] = 20
    """The units at each look, or the number of looks."""
    disagreement: float | None = Field(None, ge=1e-6, le=1)
    """A planning guess of a unit's mean squared difference. It affects power, never the error rate."""
    epochs: int = Field(1, ge=1)
    """Epochs averaged into a unit."""
    generations: int = Field(1, ge=1, le=100)
    """Experiments that share this alpha equally."""
    display: Literal["registered", "both", "recorded", "none"] = "registered"
    """Verdicts count in the registered display order, in both, as recorded, or with `none` if there is no order."""
    method: Literal["group_sequential", "e_process"] = "group_sequential"
    """Spending boundaries, or a betting e-process, which needs more units and is valid by theorem."""
    spending: Spending | None = None
    """How group_sequential spends alpha. Default: the power family, earlier when there are units to spare."""
    futility: bool = True
    """Stop when min_effect is ruled out. These stops are non-binding: alpha does not count on them."""
    futility_spending: Spending | None = None
    """How futility stops spend 1 - power. Default: as for `spending`."""
    multiplicity: Literal["holm", "bonferroni"] = "holm"
    """Holm passes a shown comparison's alpha on to the others. Bonferroni does not."""
    weights: dict[Name, Annotated[float, Field(ge=0.01, le=100)]] | None = None
    """Each candidate's relative share of alpha; 1 for those left out."""

    @field_validator("looks")
    @classmethod
    def _check_looks(cls, looks: int | tuple[int, ...]) -> int | tuple[int, ...]:
        if not 1 <= (looks if isinstance(looks, int) else len(looks)) <= MAX_LOOKS:
            raise ValueError(f"a comparison takes 1 to {MAX_LOOKS} looks")
        if isinstance(looks, tuple) and any(later <= earlier for earlier, later in pairwise((0, *looks))):
            raise ValueError("list the units at each look in rising order, as in [200, 400, 800]")
        return looks

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.candidates and len({self.baseline, *self.candidates}) <= len(self.candidates):
            raise ValueError("name each model once, as the baseline or as a candidate")
        if self.question in ("non_inferiority", "equivalence"):
            if self.margin is None:
                raise ValueError(f"{self.question} needs a margin, as in margin: 0.05")
            if self.min_effect:
                raise ValueError("under a margin, power is planned for equal models. Remove min_effect")
        elif self.margin is not None:
            raise ValueError("a margin needs question: non_inferiority or equivalence")
        if self.weights and self.pairs == "all":
            raise ValueError("weights belong to candidates against one baseline. Remove them, or pairs: all")
        return self


class Boundary(Document):
    """The bounds that the statistic is held against, for one schedule of looks."""

    levels: tuple[float, ...]
    """One-sided error rates, falling. Bounds between them are interpolated."""
    efficacy: tuple[tuple[float, ...], ...]
    """For each level, the bound at each look."""
    futility: tuple[float, ...]
    """The bound of the mirrored statistic at each look but the last. Empty without futility stops."""


class ResolvedComparison(Document):
    baseline: str
    candidate: str
    task: str | None = None
    """The one task that it covers; None pools all items."""
    looks: tuple[int, ...]
    """Units at each look."""
    boundary: int
    """Its place among the family's boundaries."""
    weight: float
    """Its share of alpha is this over the sum of the weights."""
    scale: float
    """Turns an advantage on the -1..1 scale into candidate minus baseline, in the score's own units."""
    available_units: int
    largest_unit: int
    """The most items in a unit."""
    unit_sizes: tuple[tuple[float, float], ...]
    """For simulations: a few typical numbers of items in a unit, each with its share of the units."""


class ResolvedFamily(Family):
    id: Name
    baseline: Name
    candidates: tuple[Name, ...]
    question: Question
    min_effect: float
    """Zero under a margin."""
    max_units: int
    disagreement: float
    spending: Spending
    futility_spending: Spending
    design_alpha: float
    """What the bounds spend: a little under alpha / generations, so that the gate can confirm that rate."""
    graded: bool
    """Whether a unit's difference can be other than a win, a tie or a loss."""
    boundaries: tuple[Boundary, ...]
    comparisons: tuple[ResolvedComparison, ...]
