"""What a calibration found."""

from pydantic import BaseModel, ConfigDict

from plans.tabular import Tabular


class _Finding(BaseModel):
    model_config = ConfigDict(defer_build=True, use_attribute_docstrings=True, frozen=True)


class ScenarioResult(_Finding):
    name: str
    runs: int
    fwer: float
    """The share of runs with any false claim."""
    upper: float
    """Its one-sided 95% Clopper-Pearson bound."""


class Coverage(_Finding):
    """Precision groups under the joint rule, in one simulated world."""

    name: str
    runs: int
    intervals: int
    coverage: float
    """The share of the groups' final intervals that hold the plan's estimand."""
    credibility: float
    tolerance: float = 0.02
    """Coverage may fall this far under `credibility`, since credible intervals promise it only on average."""
    mean_trials: float
    fwer: float | None = None
    """The share of runs with a false claim, when the plan also has a family."""


class Calibration(_Finding, Tabular):
    passed: bool
    alpha: float | None = None
    """What each scenario's `upper` must not exceed: alpha over the generations."""
    power: float | None = None
    """The weakest comparison's, at min_effect and disagreement. None without a family."""
    required_power: float | None = None
    effect: float | None = None
    """`power` is simulated at this true advantage, on the 0..1 scale. It is zero under a margin."""
    scenarios: list[ScenarioResult] = []
    coverage: list[Coverage] = []
    seed: int
    control: str | None = None
    """The safeguard that was taken out on purpose, if any."""
    advice: list[str] = []
    """Why it did not pass, and values that would."""
