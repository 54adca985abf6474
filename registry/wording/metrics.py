"""The names and units of the metrics that guardrails hold in check."""

from optstop_engine.compare import ComparisonResult
from optstop_engine.compare.sizes import GuardrailSize
from registry.wording.phrases import places_for

_NAMES = {"seconds": "time", "cost_per_success": "cost for each success", "f1": "F1"}
_UNITS = {"seconds": " s", "input_tokens": " tokens", "output_tokens": " tokens"}
_SHARES = ("f1", "recall", "precision")
_REDUCERS = {"all": "all {} epochs do", "any": "any of {} epochs does"}


def measure(metric: str | None) -> str:
    return _NAMES.get(str(metric), str(metric).replace("_", " "))


def name(claim: ComparisonResult) -> str:
    """Name a claim's metric in full, as in "p95 time" or "F1 for fraud"."""
    before, after = (
        f"p{claim.percentile:g} " if claim.percentile else "",
        f" for {claim.label}" if claim.label else "",
    )
    return before + measure(claim.metric) + after


def subject(claim: ComparisonResult) -> str:
    """Name it where a figure with its unit follows, as in "p95 is 3.1 s"."""
    return f"p{claim.percentile:g}" if claim.percentile and claim.metric in _UNITS else name(claim)


def needed(claim: ComparisonResult) -> str:
    """Name what a trial must have for the metric to count it."""
    if claim.label:
        return "prediction or label"
    return "cost or score" if claim.metric == "cost_per_success" else measure(claim.metric)


def amount(value: float, metric: str | None) -> str:
    """Write a figure with up to three significant digits, and its unit."""
    value = in_unit(value, metric)
    digits = f"{value:,.{places_for(value / 10) if value else 0}f}"
    return (digits.rstrip("0").removesuffix(".") if "." in digits else digits) + unit(metric)


def in_unit(value: float, metric: str | None) -> float:
    return 100 * value if metric in _SHARES else value


def unit(metric: str | None) -> str:
    return "%" if metric in _SHARES else _UNITS.get(str(metric), "")


def scoring(reducer: str, epochs: int, item_weights: str | None) -> str:
    """Return the clauses that say how items were scored and weighed, unless it was by a plain mean."""
    reduced = f", where an item scores if {_REDUCERS[reducer].format(epochs)}" if reducer in _REDUCERS else ""
    return reduced + (f", weighing each item by its {item_weights}" if item_weights else "")


def assumption(size: GuardrailSize) -> str:
    """Describe the candidate that a guardrail's power is for."""
    if size.assumed is None:
        return f"it equals the baseline, at a disagreement of {size.disagreement:g}"
    return {
        "ratio": f"it uses {size.assumed:.3g} times as much as the baseline",
        "percentile": f"{size.assumed:.2%} of its trials reach the limit",
    }.get(size.kind, f"its true figure is {size.assumed:.3g}")
