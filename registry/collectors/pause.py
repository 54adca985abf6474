"""The pause before the first look, when the set-up looks broken."""

import shlex
from collections import Counter, defaultdict
from functools import cached_property

from optstop_engine.outcome import ENDED
from plans import Refused
from registry.collectors.job import Ending, Job, printable
from registry.collectors.journal import shows_working
from registry.collectors.saved import SavedRun
from registry.ledger.setup import is_many, is_unusable
from registry.ledger.status import ExperimentStatus
from registry.ledger.trials import Trial

_ENOUGH_REPLIES = 20
"""Bad replies may come back first, so a run waits for this many replies, half as many bad ones, or its look."""
_EXAMPLES, _EXAMPLE_WIDTH = 3, 240
_FAULTS = {"no_answer": "hold no answer that the scorer could find", "cut_off": "were cut off"}


class Pause:
    """A watch on each model's replies, until the first look."""

    def __init__(self, job: Job, *, active: bool) -> None:
        self._job, self.active = job, active
        self._replies: Counter[str] = Counter()
        self._unusable: defaultdict[str, list[tuple[Trial, Ending]]] = defaultdict(list)
        self._reason: Refused | None = None

    def after(self, trial: Trial, ending: Ending) -> Refused | None:
        """Count a reply, and return why to pause, if it is time to."""
        if not self.active or self._job.totals.looks or trial.attempt > 1:
            return None
        failures, unusable = self._job.plan.failures, self._unusable[trial.model]
        self._replies[trial.model] += 1
        if is_unusable(ending.status, ending.cause, failures):
            unusable.append((trial, ending))
        replies = self._replies[trial.model]
        # A streak of errors is an outage, which stops the run without storing them.
        if (
            self._reason is None
            and shows_working(ending.status, ending.cause)
            and (replies >= _ENOUGH_REPLIES or 2 * len(unusable) >= _ENOUGH_REPLIES)
            and is_many(len(unusable), replies, failures)
        ):
            ((cause, _),) = Counter(each.cause for _, each in unusable).most_common(1)
            self._reason = self._refusal(trial.model, cause)
        return self._reason

    def at(self, status: ExperimentStatus) -> Refused | None:
        """Return why to pause by the registry's record, which has the replies of earlier runs too."""
        if self.active and self._reason is None and status.broken and status.state not in ENDED:
            self._reason = self._refusal(*next(iter(status.broken.items())))
        return self._reason

    def _refusal(self, model: str, cause: str | None) -> Refused:
        name, unusable = self._job.experiment, self._unusable[model]
        many = f"{len(unusable):,} of {self._replies[model]:,}" if unusable else "many"
        if cause == "no_answer":
            mend = (
                f"If the scorer is wrong, run `lookseal amend {shlex.quote(name)} --scorer KIND`, and go on.\n"
                "  KIND is `math` for a final number, `choice` for a letter, or another that docs/scorers.md lists."
            )
        else:
            mend = (
                "If the set-up is wrong, mend it or the model's settings, such as max_tokens. Then repeat "
                "`register` and `run`, `decide` or `series run`."
            )
        lines = [
            f"{name} is paused before its first look: {many} replies of {model} "
            f"{_FAULTS.get(cause or '', 'failed')}.",
            *(f"  Item {trial.item!r}: {self._words(trial, each)}" for trial, each in unusable[:_EXAMPLES]),
            f"- {mend}",
            "  A first correction stays formal by leaving out the items seen so far, if they are at most half.",
            "- If these replies are the model's own, go on with --max-failures 0 (max_failures=0).",
        ]
        return Refused("\n".join(lines), code="paused")

    @cached_property
    def _saved(self) -> SavedRun:
        job = self._job
        return SavedRun(job.registry, job.registry.plan(job.experiment), job.given_folder)

    def _words(self, trial: Trial, ending: Ending) -> str:
        receipt = dict(trial) | {"artifact": ending.artifact}
        found = self._saved.read(receipt, {}) if ending.artifact else None
        said = (found and found.answer) or ending.detail or ending.note or ending.predicted
        text = " ".join((said or "(no text)").split())
        # An answer is usually at the end of its reply.
        return printable(text if len(text) <= _EXAMPLE_WIDTH else f"{text[:80]} ... {text[-155:]}")
