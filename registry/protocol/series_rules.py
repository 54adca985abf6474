"""The plan of a series' next run, derived from the log. Registration accepts no other."""

from collections.abc import Mapping
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any

from plans import BadInput, Items, Plan, Refused, ResolvedPlan, validate_plan
from plans.amendment import with_scorer_of
from plans.collection import Model
from plans.series import Run, run_name, with_candidate
from plans.written import as_written, read_written
from registry.audit.series import is_pass
from registry.ledger.documents import Alias, Incident
from registry.ledger.log import tag, unnamed
from registry.ledger.registration import Opening
from registry.ledger.series import baseline_of, is_series, series_tag
from registry.protocol import alias_history
from registry.protocol.context import find_opening, opening_of
from registry.store import Session

_EARLIER_SCORES = ("reuse", "results_digest")
_OF_ONE_RELEASE = ("release", "training_cutoff", "proxy_digest", *_EARLIER_SCORES)
_MISSPELT = 0.8
_SERIES_REMEMBERED = 8
_openings: dict[str, dict[str, Opening]] = {}
"""The runs read so far, by the root of their series' registration. A job asks for them all several times."""


class SeriesLedger:
    """One series, as the log adds up."""

    def __init__(self, session: Session, name: str) -> None:
        opening = find_opening(session, name)
        if opening is None or not is_series(opening.plan):
            raise BadInput(
                f"No series is named {name!r}. `lookseal series show` lists them, and `series create` makes one.",
                code="not_found",
            )
        assert opening.plan.series is not None
        assert opening.plan.family is not None
        self._session, self.name, self.opening = session, name, opening
        self.terms, self.family = opening.plan.series, opening.plan.family

    @cached_property
    def closed(self) -> bool:
        return any(self._session.records(self.name, ("seal",)))

    @property
    def tags(self) -> list[str]:
        return [f"family:{series_tag(self.terms, amended=amended)}" for amended in (False, True)]

    @cached_property
    def experiments(self) -> dict[str, Opening]:
        """The runs and their amendments, oldest first."""
        names = [name for name in self._session.labelled(self.tags) if name != self.name]
        known = _openings.get(key := self.opening.record.entry.root, {})
        if known and not self._session.holds(list(known.values())[-1].record.entry):  # a backup was restored
            known = {}
        found = {name: known.get(name) or opening_of(self._session, name) for name in names}
        if key not in _openings and len(_openings) >= _SERIES_REMEMBERED:
            _openings.clear()
        _openings[key] = found
        return found

    @cached_property
    def runs(self) -> dict[int, Opening]:
        """Each run, or its last amendment, by its number."""
        return {run_of(each.plan).number: each for each in self.experiments.values()}

    @property
    def latest(self) -> Opening:
        """The newest run, or else the series' own registration."""
        return next(reversed(self.experiments.values()), self.opening)

    def tries(self, release: str) -> list[Opening]:
        return [each for each in self.runs.values() if run_of(each.plan).release == release]

    def run_for(self, release: str) -> Opening | None:
        """Return the run that stands for a release, or None if it may have a new one.

        It has one try against each baseline, and none once it has been promoted or has had an incident.
        """
        for run in (tries := self.tries(release)):
            if run.plan.experiment in self.ever_promoted or self._has_failed(run):
                return run
        standing = [run for run in tries if self.baseline_release in (release, baseline_of(run.plan))]
        return standing[-1] if standing else None

    @cached_property
    def ever_promoted(self) -> set[str]:
        changes = alias_history.changes(self._session)
        return {each.alias.experiment for each in changes if each.alias.alias == self.terms.alias}

    def _has_failed(self, run: Opening) -> bool:
        records = self._session.records(run.plan.experiment, ("incident",))
        return any(Incident.model_validate_json(each.line).kind != "baseline" for each in records)

    @cached_property
    def passed(self) -> tuple[str, ...]:
        """The runs whose passes raise the next run's alpha."""
        if self.terms.error == "per_run":
            return ()
        return tuple(
            str(run_of(each.plan).number)  # a name would give away an earlier candidate
            for each in self.runs.values()
            if any(map(is_pass, self._session.records(each.plan.experiment, ("seal",))))
        )

    @cached_property
    def promotions(self) -> list[Alias]:
        return alias_history.in_force(self._session).get(self.terms.alias, [])

    @cached_property
    def baseline(self) -> tuple[str, dict[str, Any]] | None:
        """The current baseline's name and its terms, as they were written."""
        if self.family.baseline is None:
            return None
        first = release = self.opening.plan.release_of(self.family.baseline)
        if self.terms.follows:
            served = alias_history.serving(self._session).get(self.terms.alias)
            release = (served and served.release) or first
        elif self.promotions:
            line = [self.promotions[0].baseline, *(each.release for each in self.promotions)]
            if first in line:  # a win that does not descend from its first baseline moves nothing
                release = line[-1] or first
        if release == first:
            return self.family.baseline, self._written["models"][self.family.baseline]
        source = self.promotions[-1].experiment if self.promotions else self._session.naming([release])[0]
        opening = opening_of(self._session, source)
        name = next(name for name in opening.plan.models if opening.plan.release_of(name) == release)
        if opening.plan.format_version == 1:
            terms = opening.plan.models[name].model_dump(mode="json", exclude_defaults=True)
        else:
            terms = _written(self._session, opening)["models"][name]
        return name, _without(terms, _EARLIER_SCORES)

    @property
    def baseline_release(self) -> str | None:
        return self.baseline and (self.baseline[1].get("release") or self.baseline[0])

    @cached_property
    def pinned(self) -> str | None:
        """The digest of the baseline's pinned results. The first stand, so nobody can offer others when it suits."""
        if self.baseline is None:
            return None
        digests = (model.results_digest for _, model in self._against_baseline)
        return self.baseline[1].get("results_digest") or next(filter(None, digests), None)

    @cached_property
    def _against_baseline(self) -> list[tuple[ResolvedPlan, Model]]:
        """The runs against today's baseline, each with that model's terms."""
        return [
            (plan, plan.models[plan.family.baseline])
            for plan in (each.plan for each in self.experiments.values())
            if plan.family and plan.family.baseline and baseline_of(plan) == self.baseline_release
        ]

    def terms_in(self, run: Opening, model: str) -> Model:
        """Return a model's terms in a run, with their private text."""
        return Model.model_validate(_written(self._session, run)["models"][model])

    def told_apart(self, name: str, model: Model) -> Model:
        """Give a candidate a release of its own if it is another's release under a new prompt."""
        if model.prompt is None:
            return model
        release, (first,) = model.release or name, self._written["models"]
        holders = [(self.opening, first)] if self.opening.plan.release_of(first) == release else []
        holders += [(run, run.plan.family.candidates[0]) for run in self.tries(release) if run.plan.family]
        for opening, holder in holders[:1]:
            theirs, own = self.terms_in(opening, holder).prompt, model.prompt.release_on(release)
            is_new = theirs is None or theirs.release_on(release) != own
            if is_new and (opening is self.opening or holder != name):
                return model.model_copy(update={"release": own})
        return model

    def inherited(self, candidate: Mapping[str, Any]) -> dict[str, Any]:
        """Return a candidate's terms: those that it states, and the first baseline's for the rest."""
        (first,) = self._written["models"].values()
        return _without({**_without(first, _OF_ONE_RELEASE), **candidate}, _EARLIER_SCORES)

    def corrected(self, run: Opening, candidate: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
        """Return a run's fields with these terms for its candidate, and the name of that correction."""
        fields, place = _written(self._session, run), run_of(run.plan)
        corrections = sum(run_of(each.plan).number == place.number for each in self.experiments.values())
        models = fields["models"] | {list(fields["models"])[-1]: self.inherited(candidate)}
        return fields | {"models": models}, f"{run_name(self.name, place.release, place.turn)}+{corrections}"

    def next_plan(self, name: str, candidate: Mapping[str, Any], baseline_results: str | None = None) -> Plan:
        """Return the plan that would try this candidate now.

        `baseline_results` is the digest of results to pin, which counts only if the baseline has none yet.
        """
        release = candidate.get("release") or name
        models, family = {}, _without(self._written["family"], ("baseline",))
        if self.baseline:
            its_name, terms = self.baseline
            its_release = terms.get("release") or its_name
            if its_release == release:
                raise Refused(
                    f"{release} is the baseline of {self.name}. Name a new candidate.", code="tried"
                )
            if its_name == name:  # a team may give each new release the same name
                its_name = its_release
            models = {its_name: self._with_scores(its_release, terms, baseline_results)}
        if name in models:
            raise BadInput(f"The baseline of {self.name} is named {name}. Give the candidate another name.")
        if earlier := self.run_for(release):  # which another job may have begun just now
            raise Refused(f"{release} has its run already, {earlier.plan.experiment}.", code="not_next")
        turn = len(self.tries(release)) + 1
        run = Run(series=self.name, release=release, number=len(self.runs) + 1, turn=turn, passed=self.passed)
        fields = {
            "experiment": run_name(self.name, release, turn),
            "models": with_candidate(models, self.family, name, self.inherited(candidate)),
            "family": family,
            "series": self._written["series"] | {"run": run},
        }
        return validate_plan(self._written | fields, f"The run of {name}")

    @cached_property
    def _written(self) -> dict[str, Any]:
        """The series' plan, with the scorer to which its first run was corrected."""
        fields, first = _written(self._session, self.opening), self.runs.get(1)
        if (
            first is None
            or first.plan.amends is None
            or first.plan.exploratory
            or first.registration.approval
        ):
            return fields
        return with_scorer_of(fields, _written(self._session, first))

    def _with_scores(self, release: str, terms: dict[str, Any], offered: str | None) -> dict[str, Any]:
        """Naming one earlier run is enough, because reuse then takes all that match, oldest first."""
        if self.opening.plan.score.kind == "verdict":
            return terms
        oldest = next(
            (plan.experiment for plan, _ in self._against_baseline if self._is_reusable(plan)), None
        )
        reuse = [
            *terms.get("reuse", ()),
            *(unnamed(tag(name)) for name in (self._winning_run(release), oldest) if name),
        ]
        return terms | {"reuse": reuse, "results_digest": self.pinned or offered}

    @property
    def unreused_win(self) -> Alias | None:
        """The promotion of today's baseline, if that must be run afresh."""
        if not (self.baseline and self.promotions) or self.opening.plan.score.kind == "verdict":
            return None
        last = self.promotions[-1]
        return last if last.release == self.baseline_release and not self._winning_run(last.release) else None

    def _winning_run(self, release: str | None) -> str | None:
        """The scores that promoted a baseline cannot show a regression, so they may fill only half of its trials."""
        if not (run := release and self.run_for(release)) or not self._is_reusable(plan := run.plan):
            return None
        summary = self._session.summary(plan.experiment)
        assert summary is not None
        return plan.experiment if 2 * summary.result.trials <= summary.result.planned_trials else None

    def _is_reusable(self, plan: ResolvedPlan) -> bool:
        """Say whether a run may be named as a source. One that was scored otherwise is then passed over."""
        return any(self._session.records(plan.experiment, ("seal",)))


def admit(session: Session, plan: Plan, items: Items, rivals: Mapping[str, Opening]) -> None:
    """Refuse a series or a run that breaks the rules. `rivals` hold a share of its family's alpha."""
    assert plan.series is not None
    if (run := plan.series.run) is None:
        return _admit_series(session, plan)
    if plan.amends is not None:  # it cannot change the section that was admitted with its predecessor
        return None
    series = SeriesLedger(session, run.series)
    if series.closed:
        raise Refused(f"The series {run.series} was abandoned, and takes no more runs.", code="sealed")
    for name, rival in rivals.items():
        own_turn = name in series.experiments and run_of(rival.plan).release == run.release
        if not (name == run.series or own_turn) and run.release in map(
            rival.plan.release_of, rival.plan.models
        ):
            raise has_had_its_try(run.release, f"on these items, in {name}")
    *baseline, (name, candidate) = plan.models.items()
    derived = series.next_plan(name, terms_of(candidate), baseline[0][1].results_digest if baseline else None)
    if items.root != series.opening.whole_item_root or as_written(derived, items) != as_written(plan, items):
        raise Refused(
            f"That is not the next run of {run.series}. Start it with `lookseal series run`.", code="not_next"
        )
    return None


def planned_at(session: Session, plan: ResolvedPlan) -> str | None:
    """A run's plan was fixed with its series, so results that are newer than the series are not suspect."""
    if plan.series is None or plan.series.run is None:
        return None
    return opening_of(session, plan.series.name).record.entry.time


def run_of(plan: ResolvedPlan) -> Run:
    assert plan.series is not None
    assert plan.series.run is not None
    return plan.series.run


def has_had_its_try(release: str, where: str) -> Refused:
    return Refused(
        f"{release} has had its try, {where}. A second one would raise the chance of a false pass.",
        code="tried",
    )


def terms_of(model: Model) -> dict[str, Any]:
    """Return the fields that a model states. A null states nothing."""
    stated = model.model_dump(mode="json", exclude_unset=True)
    return {name: value for name, value in stated.items() if value is not None}


def _admit_series(session: Session, plan: Plan) -> None:
    assert plan.series is not None
    assert plan.family is not None
    if plan.amends is not None:
        raise Refused(
            f"{plan.amends} is a series, whose terms never change. Amend one of its runs, or create a new series.",
            code="amendment",
        )
    alias = plan.series.follows or plan.experiment
    aliases = alias_history.serving(session)
    served, (first,) = aliases.get(alias), map(plan.release_of, plan.models)
    alike = [
        name for name in aliases if SequenceMatcher(a=name.lower(), b=alias.lower()).ratio() >= _MISSPELT
    ]
    if plan.series.follows and served is None and alike:
        raise BadInput(
            f"series.follows: no alias is named {alias!r}. Did you mean {alike[0]!r}? `lookseal alias list` shows "
            "them. For a new alias, leave out `follows` and give the series that name."
        )
    if served and plan.family.needs_baseline and served.release not in (None, first):
        raise Refused(
            f"The series follows the alias {alias}, which serves {served.release}. Make that its first baseline.",
            code="conflict",
        )


def _written(session: Session, opening: Opening) -> dict[str, Any]:
    return read_written(session.blob(opening.registration.source_digest))


def _without(fields: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
