"""Measure "is the rate under 10%?" beside the exact fixed-size binomial test and rpact's one-sample design.

python -m benchmarks.limit [RSCRIPT]

Every rate here is exact: the chance of each count of events is carried from look to look.
"""

import argparse
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.stats import binom

from benchmarks.comparisons import family_of
from optstop_engine.compare import Evidence, FamilyRule
from optstop_engine.decision import Decision
from plans.family import ResolvedFamily

LIMIT, PLANNED, ALPHA, POWER = 0.10, 0.05, 0.05, 0.8
RATES = (0.0, 0.03, PLANNED, LIMIT, 0.2)
RPACT = """
suppressMessages(library(rpact))
design <- getDesignGroupSequential(kMax = 10, alpha = 0.05, beta = 0.2, typeOfDesign = "asKD", gammaA = 1,
    typeBetaSpending = "bsKD", gammaB = 1, bindingFutility = FALSE)
size <- getSampleSizeRates(design, groups = 1, thetaH0 = 0.10, pi1 = 0.05)
cat(jsonlite::toJSON(list(looks = ceiling(c(size$numberOfSubjects)), efficacy = design$criticalValues,
    futility = c(design$futilityBounds, design$criticalValues[10])), digits = 10))
"""

Stops = Sequence[tuple[int, np.ndarray]]
"""Each look has its trials, and a decision for each count of events."""


def operating(stops: Stops, rate: float) -> tuple[float, float, float]:
    """Return the chances of showing the claim and its opposite, and the expected trials."""
    mass, before, shown, opposite, trials = np.ones(1), 0, 0.0, 0.0, 0.0
    for units, decisions in stops:
        trials += mass.sum() * (units - before)
        mass = np.convolve(mass, binom.pmf(np.arange(units - before + 1), units - before, rate))
        shown += mass[decisions == Decision.STOP_EFFICACY].sum()
        opposite += mass[decisions == Decision.STOP_OPPOSITE].sum()
        mass, before = mass * (decisions == Decision.CONTINUE), units
    return shown, opposite, trials


def lookseal(family: ResolvedFamily) -> Stops:
    rule, stops = FamilyRule(family), []
    for look, units in enumerate(family.comparisons[0].looks, 1):
        events = np.arange(units + 1.0)
        evidence = Evidence.from_histogram(
            np.array([events, units - events]), np.tile([-1.0, 1.0], (3, 1)), np.ones(2)
        )
        stops.append((units, rule.step(rule.start(units + 1), look, [evidence]).decision[:, 0]))
    return stops


def fixed_size() -> Stops:
    """Return the smallest exact binomial test that has the power."""
    for units in range(1, 10_000):
        shown = binom.cdf(np.arange(units + 1), units, LIMIT) <= ALPHA
        stops = [(units, np.where(shown, Decision.STOP_EFFICACY, Decision.MAX_SAMPLE))]
        if operating(stops, PLANNED)[0] >= POWER:
            return stops
    raise AssertionError


def rpact(rscript: Path) -> Stops:
    """rpact sizes ten looks, and its one-sample z statistic meets its bounds."""
    design = json.loads(subprocess.run([rscript, "-e", RPACT], capture_output=True, check=True).stdout)
    stops = []
    for units, efficacy, futility in zip(
        design["looks"], design["efficacy"], design["futility"], strict=True
    ):
        z = (LIMIT - np.arange(units + 1) / units) / (LIMIT * (1 - LIMIT) / units) ** 0.5
        stops.append(
            (
                units,
                np.select([z >= efficacy, z < futility], [Decision.STOP_EFFICACY, Decision.STOP_FUTILITY]),
            )
        )
    return stops


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rscript", type=Path, nargs="?")
    rscript = parser.parse_args().rscript
    terms = {"question": "below", "threshold": LIMIT, "min_effect": LIMIT - PLANNED}
    designs = {
        "Lookseal, until either side is shown": lookseal(family_of(2000, 1, **terms)),
        "Lookseal, futility: true": lookseal(family_of(2000, 1, **terms, futility=True)),
        "exact fixed-size binomial": fixed_size(),
    }
    if rscript:
        designs["rpact, 10 looks with futility"] = rpact(rscript)
    print("Chance shown, chance opposite and mean trials at true rates of", *RATES)
    for name, stops in designs.items():
        print(f"{name:38}", *("| {:.3f} {:.3f} {:5.0f}".format(*operating(stops, rate)) for rate in RATES))


if __name__ == "__main__":
    main()
