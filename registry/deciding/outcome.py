"""What a run came to, by the release gate."""

import re
from dataclasses import replace
from typing import Self

from pydantic import BaseModel, ConfigDict

from optstop_engine.outcome import ENDED
from plans.tabular import Tabular
from registry.api import Registry
from registry.ledger.series import GateOutcome
from registry.ledger.status import ExperimentStatus
from registry.report.page import Page
from registry.report.standing import main_claims
from registry.report.status import Command, plain_command, status_page
from registry.wording.phrases import joined, upper_first

_EXIT_STATUS = {"pass": 0, "regressed": 1, "undecided": 5, "unapproved": 5}
_MOST_IN_ASSERT = 238


class RunOutcome(BaseModel, Tabular):
    """How an experiment, or one candidate of a series, fared. It is false unless it passed."""

    model_config = ConfigDict(defer_build=True, use_attribute_docstrings=True)

    series: str | None = None
    experiment: str
    outcome: GateOutcome
    lacking: list[str]
    """Why it is not a pass."""
    result: ExperimentStatus
    change_from_first: float | None = None
    """The change from the series' first baseline, over all the promotions since."""
    notes: list[str] = []
    """Sentences on what was not run, or was corrected."""

    @classmethod
    def of(cls, registry: Registry, experiment: str, unfinished: str | None, notes: list[str]) -> Self:
        """Ask the release gate. `unfinished` says why the trials ran out before the seal, if they did."""
        gate, status = registry.gate(experiment), registry.status(experiment)
        return cls(
            series=status.series,
            experiment=experiment,
            outcome=gate.outcome,
            lacking=[unfinished] if unfinished else gate.lacking,
            result=status,
            notes=notes,
        )

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS[self.outcome]

    def page(self, command: Command = plain_command) -> Page:
        """Lay out the outcome, its size and what to do next."""
        page, claims = status_page(self.result, command), main_claims(self.result.comparisons)
        change = claims[-1].format_estimate(self.change_from_first) if claims else ""
        unfinished = [] if self.result.state in ENDED else self.lacking[:1]
        return replace(
            page,
            lead=joined(page.lead, change and f"Since the series' first baseline, the change is {change}."),
            alerts=[*unfinished, *self.notes, *page.alerts],
        )

    def __bool__(self) -> bool:
        return self.outcome == "pass"

    def __repr__(self) -> str:
        """Return what a failed `assert` shows, in as many whole sentences as pytest leaves uncut."""
        page = self.page()
        if self.result.state not in ENDED:
            return f"<{joined(page.headline, self.lacking[0])}>"
        why = f"{upper_first(self.lacking[0]).rstrip('.')}." if self.outcome == "unapproved" else ""
        text = joined(page.headline, "" if why[1:-1] in page.headline else why)
        for sentence in re.split(r"(?<=\.) (?=\D)", page.lead):
            if len(longer := joined(text, sentence)) > _MOST_IN_ASSERT:
                break
            text = longer
        return f"<{text}>"

    def __str__(self) -> str:
        return "\n".join(self.page().lines())

    def _repr_html_(self) -> str:
        return self.page()._repr_html_()
