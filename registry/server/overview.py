"""Every experiment at once, for the web view's list. A row seldom needs its items or receipts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from optstop_engine.outcome import Result
from plans import LooksealError, digest
from registry.ledger.approval import Approval, yet_to_sign
from registry.ledger.status import STARTED, need_of
from registry.ledger.trust import Trust
from registry.protocol.head import Head
from registry.report.standing import Standing, standing, standing_of
from registry.server import failures
from registry.server.access import Caller
from registry.store import heads
from registry.wording.needs import Need
from registry.wording.results import WordedResult, scoring_judge

SignoffState = Literal["Waiting", "Approved", "Rejected", "Not due"]


@dataclass(frozen=True)
class Row:
    """One experiment. If its records cannot be read, the row has only its name and its standing."""

    experiment: str
    standing: Standing
    registered_at: str = ""
    registered_by: str = ""
    searched: str = ""
    """The words that a search looks through, besides the name."""
    progress: str = ""
    started: bool = False
    need: Need | None = None
    """What it needs next, unless it has started, when only its full status can say."""
    unchecked: bool = False
    """Its standing is not known until its full status has been read."""
    approval: Approval | None = None
    yet_to_sign: Sequence[str] = ()
    approvers: Sequence[str] = ()
    series: str | None = None
    """The series that it is a run of. A series' own registration is named as its series is."""
    seal_digest: str | None = None
    """The digest that an approver's signature is over."""

    @property
    def signoff(self) -> SignoffState:
        if self.approval is None:
            return "Not due"
        if any(not each.approve for each in self.approval.signatures):
            return "Rejected"
        if self.approval.approved:
            return "Approved" if self.approval.approvals else "Not due"
        return "Waiting" if self.standing.name == "Needs sign-off" else "Not due"


class Overview:
    """The rows, each read again only when its experiment has changed, so that a list of thousands stays quick."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[object, Row]] = {}

    def rows(self, caller: Caller, only: str | None = None) -> list[Row]:
        """Return the experiments that the caller may see, newest first."""
        caller.require("experiments")
        with caller.context.database.reading() as session:
            changes = list(session.records(kinds=("key", "approver")))
            trust, rows = Trust(changes), []
            for name, revision in heads.revisions(session, only).items():
                if caller.token.experiment in (None, name):
                    state, known = (revision, changes[-1].entry), self._known.get(name)
                    if known is None or known[0] != state:
                        try:
                            known = (
                                state,
                                _row(Head(caller.context, session, name, revision.position), trust),
                            )
                            self._known[name] = known
                        except Exception as error:
                            known = state, _damaged(name, error)
                    if known[1].series != name:
                        rows.append(known[1])
        return [self._rechecked(caller, row) if row.unchecked else row for row in rows]

    def _rechecked(self, caller: Caller, row: Row) -> Row:
        try:
            row = replace(
                row, unchecked=False, standing=standing_of(caller.call("status", experiment=row.experiment))
            )
        except Exception as error:
            return _damaged(row.experiment, error)
        self._known[row.experiment] = self._known[row.experiment][0], row
        return row


def _row(head: Head, trust: Trust) -> Row:
    plan, registrant = head.plan, head.registrant
    result = WordedResult(**dict(head.result()), judge=scoring_judge(plan))
    signed = head.approval(trust)
    releases = (plan.release_of(model) for model in plan.models)
    return Row(
        experiment=head.name,
        standing=standing(result)
        if signed is None
        else standing(result, signed.blockers, signed_off=signed.approved),
        registered_at=head.registered_at,
        registered_by=registrant,
        searched=" ".join([*plan.models, *releases, registrant, plan.description or ""]),
        progress=_progress(result),
        started=result.state in STARTED,
        need=need_of(plan, result.state),
        unchecked=head.unchecked,
        approval=signed,
        yet_to_sign=yet_to_sign(head, trust, signed.signatures) if signed is not None else (),
        approvers=yet_to_sign(head, trust, ()),
        series=plan.series.name if plan.series else None,
        seal_digest=digest(head.records("seal")[0].line) if head.sealed else None,
    )


def _progress(result: Result) -> str:
    stage = {
        "REGISTERED": "No result has come in. ",
        "COLLECTING": f"Collecting for look {result.looks + 1}. ",
        "LOOK_READY": f"Look {result.looks + 1} is ready to commit. ",
    }
    return f"{stage.get(result.state, '')}{result.trials:,} of {result.planned_trials:,} trials used."


def _damaged(name: str, error: Exception) -> Row:
    """Keep one unreadable experiment from hiding the others. An outage is no damage, and is passed on."""
    if isinstance(error, LooksealError) and error.code == "storage":
        raise error
    failures.log.error("damaged experiment", exc_info=error, extra={"fields": {"experiment": name}})
    text = "Its records cannot be read. The registry's admin can run an audit to learn why."
    return Row(name, Standing("Damaged", text, "bad"))
