"""A sample's interval."""

from dataclasses import dataclass
from functools import cached_property

from optstop_engine.precision.guard import Guard
from optstop_engine.precision.layout import Layout
from optstop_engine.precision.quantiles import Ends
from optstop_engine.precision.sample import Sample
from plans.precision import Estimand, Method, PrecisionTerms


@dataclass(frozen=True)
class Measurement:
    terms: PrecisionTerms
    method: Method
    layout: Layout
    sample: Sample

    @cached_property
    def guard(self) -> Guard:
        return Guard(self.sample, self.layout)

    def interval(self, estimand: Estimand) -> Ends:
        return self.guard.interval(self.terms, estimand)
