"""The command line, the collectors and users' programs all call one class, `Registry`."""

import getpass
import io
import os
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, cast

import polars as pl
from pydantic import TypeAdapter, ValidationError

from optstop_engine.design import Design
from optstop_engine.outcome import ENDED
from plans import BadInput, Items, Refused, digest
from plans.collection import Model
from plans.document import Name
from plans.tabular import Rows
from registry.audit import Verification, open_bundle
from registry.ledger import receipts
from registry.ledger.details import ExperimentDetails, PlanAndItems
from registry.ledger.documents import Alias, Annotation, Incident, IncidentKind, Reused
from registry.ledger.events import Event
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.release_gate import ReleaseGate
from registry.ledger.series import SeriesStatus
from registry.ledger.status import ExperimentStatus
from registry.ledger.trials import Attempt, Trial
from registry.offline.answers import in_pages, require_prepared
from registry.offline.bundles import File, public_key, sign_bundle, small_file
from registry.offline.loading import (
    Loaded,
    PlanSource,
    Results,
    load_whole,
    refuse_other_direction,
    with_plan_faults,
)
from registry.offline.series_power import CreatedSeries, with_power
from registry.proof.envelope import Envelope
from registry.proof.keys import PrivateKey
from registry.protocol import (
    Context,
    aliases,
    amending,
    answers,
    auditing,
    collecting,
    correcting,
    evidence,
    exchange,
    governance,
    looks,
    queries,
    registration,
    series,
    systems,
    transfer,
    verifying,
)
from registry.protocol.answers import StoredAnswers
from registry.protocol.leases import Seconds
from registry.protocol.operation import Role
from registry.protocol.tokens import (
    DEFAULT_DAYS,
    Days,
    NewToken,
    Token,
    create_token,
    digest_of,
    draw_secret,
    revoke_token,
    tokens,
)
from registry.readers import BadRows, ReadOptions, Source, read_with_notes, stated_directions
from registry.readers.draft import Draft

if TYPE_CHECKING:
    from registry.client import Remote

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_LOCATION = ".lookseal"


class Registry:
    """A registry is a folder (made on first write), a PostgreSQL URL or a server's URL. Threads may share one.

    Methods raise BadInput for a wrong argument or file, and Refused where the protocol says no.
    """

    def __init__(
        self,
        location: File | None = None,
        *,
        actor: str | None = None,
        key_file: File | None = None,
        holder: str | None = None,
        token: str | None = None,
        allow_http: bool = False,
    ) -> None:
        """The defaults come from LOOKSEAL_REGISTRY, LOOKSEAL_ACTOR (else the login name) and LOOKSEAL_KEY_FILE.

        `holder` names this object's leases, so that a later one can take them over. By default it is random.
        A server needs a `token` (LOOKSEAL_TOKEN) and logs its name as the actor. Plain http goes only to
        loopback, unless `allow_http` (LOOKSEAL_ALLOW_HTTP=1).
        """
        self._holder = secrets.token_hex(8) if holder is None else _checked(Name, holder, "holder")
        self._leases: dict[str, float] = {}
        self.location = _location(location)
        self._backend: Context | Remote
        if self.location.lower().startswith(("http://", "https://")):
            from registry.client import remote

            self._backend = remote.Remote(
                self.location,
                token or os.environ.get("LOOKSEAL_TOKEN"),
                allow_http=allow_http or os.environ.get("LOOKSEAL_ALLOW_HTTP") == "1",
            )
        else:
            actor = actor or os.environ.get("LOOKSEAL_ACTOR") or _login_name()
            self._backend = open_context(self.location, actor, key_file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close its connections, as leaving a `with` block does."""
        (self._backend.database if isinstance(self._backend, Context) else self._backend).close()

    def on_progress(self, report: Callable[[int, int], None]) -> Self:
        """Have long operations call `report(done, total)`. A server reports no progress."""
        if isinstance(self._backend, Context):
            self._backend.progress = report
        return self

    def _call(self, operation: Callable[Concatenate[Context, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        if isinstance(self._backend, Context):
            return operation(self._backend, *args, **kwargs)
        return cast(T, self._backend.call(operation, *args, **kwargs))

    @property
    def _context(self) -> Context:
        if not isinstance(self._backend, Context):
            raise BadInput("That cannot be done through a server. Do it on the server's own registry.")
        return self._backend

    # Running an experiment

    def register(
        self, plan: PlanSource, items: Source | Items | None = None, *, approval: File | bytes | None = None
    ) -> registration.Registered:
        """Gate, hash and log a plan: its file, or its fields with their items.

        Args:
            plan: This is a plan's file, a dict of its fields, or a `Plan`.
            items: These are a file, a DataFrame or a list of dicts. A plan's file names its own.
            approval: This is an approver's consent, from `sign_plan`, to enter a closed family or to amend.

        Example:
            registry.register({"experiment": "b-vs-a", "models": ["a", "b"], "family": {}}, "items.csv")
        """
        return self._register(load_whole(plan, items), approval)

    def _register(self, loaded: Loaded, approval: File | bytes | None = None) -> registration.Registered:
        written, items, pinned, to_rate = loaded
        require_prepared(written)
        registered = self._call(registration.register, written, items, _consent(approval), pinned)
        for page in in_pages(to_rate) if registered.state not in ENDED else ():
            self.store_answers(written.experiment, page)
        return registered

    def reusable(self, plan: PlanSource, items: Source | Items | None = None) -> list[Reused]:
        """Say which trials a plan would reuse if it were registered now."""
        written, its_items, pinned, _ = load_whole(plan, items)
        return self._call(registration.reusable, written, its_items, pinned)

    def draft_amendment(
        self,
        experiment: str,
        *,
        name: str | None = None,
        drop: Collection[str] = (),
        add_models: Sequence[str] | Mapping[str, Any] = (),
        fields: Mapping[str, Any] | None = None,
    ) -> Draft:
        """Draft the successor of an experiment, for `register` or for an approver to sign.

        Args:
            name: This names the successor. By default it is the experiment's name with `+1`.
            drop: These items are left out, each named by its id or as `task/id`.
            add_models: These are further models, as names or as a plan's mapping of models.
            fields: These replace the plan's `scorer`, `task_scorers`, `author`, `description` or `exploratory`.
        """
        written = self._call(amending.written_plan, experiment)
        added = dict(add_models) if isinstance(add_models, Mapping) else {model: {} for model in add_models}
        return Draft(*written.amended(name, drop, added, fields or {}), ())

    def latest(self, experiment: str, *, amended: bool = False) -> str:
        """Return the name of an experiment's last correction, or its own. `amended` follows early amendments too."""
        return self._call(correcting.latest, experiment, amended)

    def amend(
        self, experiment: str, *, approval: File | bytes | None = None, **changes: Any
    ) -> registration.Registered:
        """Register a successor that keeps an experiment's order and receipts. A sealed one takes only a new scorer.

        `changes` are those of `draft_amendment`, as in `registry.amend("week-3", drop=["q17"])`.
        """
        draft = self.draft_amendment(experiment, **changes)
        return self.register(draft.plan, draft.items, approval=approval)

    def next(
        self,
        experiment: str,
        *,
        limit: int | None = None,
        ahead: int = 0,
        lease: float | None = None,
        through: int | None = None,
    ) -> collecting.Next:
        """Return the trials that the next look lacks, and up to `ahead` more from later looks, less those leased
        to others. None is of a look after the one numbered `through`.

        `lease` reserves them for this object for that many seconds. Asking again (`limit=0` will do) or
        calling `request` renews all that it holds. When the lease runs out, what was not requested is free
        again, and what was requested and has no outcome becomes an unknown.
        """
        if min(limit or 0, ahead) < 0:
            raise BadInput("`limit` and `ahead` cannot be negative.")
        if lease is not None:
            self._leases[experiment] = _checked(Seconds, lease, "lease")
        return self._call(collecting.next_trials, experiment, limit, ahead, lease, self._holder, through)

    def release(self, experiment: str) -> None:
        """Give back the leased trials that this object has not requested."""
        self._call(collecting.release, experiment, self._holder)

    def check_key(self, experiment: str) -> None:
        """Raise BadInput if the registry lacks the private key that it needs to seal this experiment."""
        self._call(collecting.check_key, experiment)

    def note_cost_cap(self, experiment: str) -> None:
        """Log that a collector stopped at its spending cap, which the status then says."""
        self._call(collecting.note_cost_cap, experiment)

    def epoch_order(self, experiment: str) -> list[list[int]]:
        """List each item's epochs in the order in which the looks use them, for a harness that counts its own."""
        return self._call(collecting.epoch_order, experiment)

    def request(
        self, experiment: str, trials: Sequence[Trial], *, claim: str | None = None
    ) -> list[collecting.Request]:
        """Log attempts before sending them. Send those marked `send`, and hand in results with their `request_id`."""
        claim, lease = claim or secrets.token_hex(8), self._leases.get(experiment)
        return self._call(collecting.request, experiment, list(trials), claim, lease, self._holder)

    def ingest(
        self,
        experiment: str,
        results: Results,
        *,
        where: Mapping[str, str] | None = None,
        columns: Mapping[str, str] | None = None,
        timezone: str | None = None,
    ) -> collecting.Ingested:
        """Store results: files, DataFrames or a list of dicts. Conflicts are counted and logged, not raised.

        Args:
            where: Only rows with these values are read, as in `{"metric": "acc"}`.
            columns: This names the source of a column, as in `{"item": "question_id"}`.
            timezone: This is the zone of times that state none, such as "Europe/Paris".

        Example:
            registry.ingest("b-vs-a", [{"model": "a", "item": "q1", "score": 1}]).accepted
        """
        try:
            rows, notes = read_with_notes(results, ReadOptions.of(where, columns, timezone))
        except BadRows as error:
            stored = self.plan(experiment)
            raise with_plan_faults(error, Design(stored.plan, Items(stored.items))) from error
        if stated_directions(rows):
            stored = self.plan(experiment)
            refuse_other_direction(stored.plan, Items(stored.items), rows)
        ingested = self._call(collecting.ingest, experiment, rows)
        return ingested.model_copy(update={"notes": [*notes, *ingested.notes]}) if notes else ingested

    def reconcile(self, experiment: str, *, lost: bool = False) -> list[Attempt]:
        """Start looking up the attempts of unknown outcome. `lost` gives up waiting for those still requested."""
        return self._call(collecting.reconcile, experiment, lost)

    def censor(
        self, experiment: str, evidence: str, *, request_ids: Sequence[str] = (), items: Sequence[str] = ()
    ) -> list[Trial]:
        """End unknown attempts whose outcome is lost for good."""
        return self._call(collecting.censor, experiment, evidence, list(request_ids), list(items))

    def _exchange(self, experiment: str, claim: str, **parts: Any) -> exchange.Exchanged:
        return self._call(exchange.exchange, experiment, claim, **parts)

    def _take_over(self, experiment: str, claim: str, **which: Any) -> exchange.TakenOver:
        return self._call(exchange.take_over, experiment, claim, **which)

    def _collector_state(self, experiment: str) -> dict[str, Any]:
        return self._call(exchange.collector_state, experiment)

    def _save_collector_state(self, experiment: str, key: str, value: Any, expected: Any = None) -> bool:
        return self._call(exchange.save_collector_state, experiment, key, value, expected)

    def _agreed(self, experiment: str, key: str, proposed: str) -> str:
        """Return what the first collector to propose a value has proposed."""
        if self._save_collector_state(experiment, key, proposed):
            return proposed
        return str(self._collector_state(experiment)[key])

    def _new_results(self, experiment: str, rows: pl.DataFrame) -> list[int]:
        return self._call(collecting.new_results, experiment, rows)

    def _name_systems(self, experiment: str, named: dict[str, systems.System], mended: bool = False) -> None:
        self._call(systems.name_systems, experiment, named, mended)

    def store_answers(self, experiment: str, bodies: Sequence[bytes]) -> list[str]:
        """Keep replies of at most 64 MiB each. Returns their digests, for results to name as their `artifact`."""
        self._call(answers.store_answers, experiment, list(bodies))
        return list(map(digest, bodies))

    def commit_look(self, experiment: str, ordinal: int | None = None) -> looks.Commit:
        """Commit one look by compare-and-swap. A writer that loses gets the winner's receipt."""
        return self._call(looks.commit_look, experiment, ordinal)

    def _commit_unless_futile(self, experiment: str) -> looks.Commit:
        return self._call(looks.commit_look, experiment, None, True)

    def look(self, experiment: str) -> ExperimentStatus:
        """Commit every look that is ready. Refused if none is."""
        return self._call(looks.look, experiment)

    def abandon(self, experiment: str, reason: str) -> ExperimentStatus:
        """Seal it as given up."""
        return self._call(looks.abandon, experiment, reason)

    def finish(self, experiment: str, reason: str) -> ExperimentStatus:
        """Seal it now. What its looks have shown stands, and the rest ends undecided."""
        return self._call(looks.finish, experiment, reason)

    # Series

    def create_series(
        self, plan: PlanSource, items: Source | Items | None = None, *, approval: File | bytes | None = None
    ) -> CreatedSeries:
        """Register a plan that has a `series` section and no candidate, and say what power its runs have.

        The arguments are those of `register`.
        """
        written, its_items, pinned, _ = load_whole(plan, items)
        status = self._call(series.create_series, written, its_items, _consent(approval), pinned)
        return with_power(status, written, its_items)

    def start_run(
        self,
        series_name: str,
        candidate: str,
        model: Mapping[str, Any] | None = None,
        *,
        baseline_results: str | None = None,
    ) -> ExperimentStatus:
        """Register a candidate's run in a series, or return the one that it has. `run_series` also collects it.

        `model` holds the candidate's `release`, `endpoint` or `settings`, and the rest are the first baseline's.
        """
        terms = _checked(Model, model or {}, "model")
        name = _checked(Name, candidate, "candidate")
        return self._call(series.start_run, series_name, name, terms, baseline_results)

    def _screen_candidate(self, series_name: str, candidate: str, release: str, rows: pl.DataFrame) -> None:
        self._call(series.screen_candidate, series_name, candidate, release, rows)

    def _screen_baseline(self, series_name: str, release: str, rows: pl.DataFrame) -> list[int]:
        return self._call(series.screen_baseline, series_name, release, rows)

    def series(self, name: str) -> SeriesStatus:
        """Return a series' baseline, what it guarantees, and every run."""
        return self._call(series.series, name)

    def all_series(self) -> list[SeriesStatus]:
        """Return every series, oldest first."""
        return self._call(series.all_series)

    def promote_run(
        self, series_name: str, candidate: str | None = None, *, accept_loss: bool = False
    ) -> Alias:
        """Make a candidate that passed, by default the latest, the baseline of a series.

        It is refused if the promotions would add up to a loss past the margin, unless `accept_loss` is set.
        """
        return self._call(series.promote_run, series_name, candidate, accept_loss)

    # Reading

    def status(self, experiment: str) -> ExperimentStatus:
        """Return the last Result and what is awaited."""
        return self._call(queries.status, experiment)

    def experiments(self) -> list[queries.Listed]:
        """Return every experiment's last Result."""
        return Rows(self._call(queries.experiments).experiments)

    def plan(self, experiment: str) -> PlanAndItems:
        """Return the resolved plan and its items."""
        return self._call(queries.plan, experiment)

    def dossier(self, experiment: str) -> ExperimentDetails:
        """Return the plan, the status and every look's outcome."""
        return self._call(queries.dossier, experiment)

    def receipts(self, experiment: str) -> pl.DataFrame:
        """Return the receipts that the looks have used. An auditor's token gets them without answers and notes."""
        try:
            lines = self._call(queries.counted_receipts_with_answers, experiment)
        except Refused as error:
            if error.code != "forbidden":
                raise
            lines = self._call(queries.counted_receipts, experiment)
        return receipts.decode([lines])

    def answers(self, experiment: str, artifacts: Iterable[str]) -> dict[str, bytes]:
        """Return the stored replies with these digests, if a look has used them. `transcripts` gives their text."""
        wanted = [each for each in dict.fromkeys(artifacts) if each and each.startswith("sha256:")]
        found: dict[str, bytes] = {}
        while wanted:
            page = self._call(answers.counted_answers, experiment, wanted[: answers.PAGE_ANSWERS])
            found |= page.bodies
            del wanted[: page.read]
        return found

    def stored_answers(self, experiment: str) -> StoredAnswers:
        """Count the replies that the registry keeps."""
        return self._call(answers.stored_answers, experiment)

    def delete_answers(self, experiment: str) -> StoredAnswers:
        """Delete the replies of a sealed or abandoned experiment, and say how many. Every seal still verifies."""
        return self._call(answers.delete_answers, experiment)

    def log(self, experiment: str) -> list[Event]:
        """Return what happened to the experiment, when, and at whose hands."""
        return self._call(queries.history, experiment)

    def book(self, experiment: str) -> ExperimentLedger:
        """Return a sealed experiment as the engine sees it, with the scores that no look used."""
        return open_bundle(io.BytesIO(self._bundle(experiment)), public_key(self.keys().public_key)).ledger

    # Proving

    def _bundle(self, experiment: str) -> bytes:
        """Return a bundle for this process's own use, with the private text only if it cannot be left out."""
        try:
            return self.export(experiment)
        except Refused as error:
            if error.code != "has_items":
                raise
        return self.export(experiment, with_items=True)

    def verification(self, experiment: str) -> Verification:
        """Check a sealed experiment from the registry's stored bytes, which takes no private key."""
        return self._call(verifying.verification, experiment)

    def export(self, experiment: str, path: File | None = None, *, with_items: bool = False) -> bytes:
        """Return the bundle of a sealed or abandoned experiment, and write it to `path` if that is given.

        It holds only digests of item text, prompts, endpoints and answers, unless `with_items` is set.
        """
        bundle = self._call(evidence.export_with_items if with_items else evidence.export, experiment)
        if path is not None:
            Path(path).write_bytes(bundle)
        return bundle

    def timestamp(self, experiment: str, *, again: bool = False) -> evidence.Timestamped:
        """Get the RFC 3161 timestamps that it lacks, from the authority at LOOKSEAL_TIMESTAMP_URL."""
        return self._call(evidence.timestamp, experiment, again)

    def checkpoint(self) -> bytes:
        """Return the log's size and root, signed, for an auditor to keep."""
        return self._call(evidence.checkpoint)

    def audit(self, *, checkpoint: File | bytes | None = None, recalibrate: bool = False) -> auditing.Audit:
        """Check the log and recompute every experiment."""
        kept = None if checkpoint is None else small_file(checkpoint).decode(errors="replace")
        return self._call(auditing.audit, kept, recalibrate)

    def backup(self, folder: File) -> bool:
        """Copy a SQLite registry to a new folder, while others write. Returns whether the key was there too."""
        return transfer.backup(self._context, Path(folder))

    # Governing

    def keys(self) -> governance.Keys:
        """Return the registry's public key and its approvers."""
        return self._call(governance.keys)

    def rotate_key(self) -> governance.Keys:
        """Replace the registry's key. Old seals still verify, under either key."""
        return self._call(governance.rotate_key)

    def add_approver(self, name: str, key: File) -> governance.Keys:
        """Name one of the registry's approvers. `key` is a public key's text or file."""
        return self._call(governance.add_approver, _checked(Name, name, "name"), str(public_key(key)))

    def revoke_key(self, key: File) -> governance.Keys:
        """Refuse an approver's key from now on."""
        return self._call(governance.revoke_key, str(public_key(key)))

    def sign(
        self, experiment: str, key: File | PrivateKey, *, approve: bool, comment: str = ""
    ) -> ExperimentStatus:
        """Verify the experiment, sign a verdict on its seal with your private key, and log it."""
        envelope = sign_bundle(
            self._bundle(experiment), self.keys().public_key, key, approve=approve, comment=comment
        )
        return self.submit_signoff(experiment, envelope)

    def submit_signoff(self, experiment: str, signoff: File | bytes) -> ExperimentStatus:
        """Log a sign-off that was made offline."""
        return self._call(governance.submit_signoff, experiment, Envelope.parse(small_file(signoff)))

    def annotate(self, experiment: str, annotation: Annotation) -> ExperimentStatus:
        """Log a descriptive finding."""
        return self._call(governance.annotate, experiment, annotation)

    def gate(self, experiment: str, candidate: str | None = None, *, key: File | None = None) -> ReleaseGate:
        """Say whether it is a verified, formal, approved win. `key` is a public key that the registry must have."""
        experiment = self.latest(experiment)
        return self._call(
            verifying.gate, experiment, candidate, None if key is None else str(public_key(key))
        )

    def promote(
        self, experiment: str, alias: str, candidate: str | None = None, *, accept_loss: bool = False
    ) -> Alias:
        """Point a serving alias at the candidate that passes the gate. `accept_loss` is as for `promote_run`."""
        return self._call(aliases.promote, experiment, _checked(Name, alias, "alias"), candidate, accept_loss)

    def report_incident(self, experiment: str, reason: str, kind: IncidentKind = "guardrail") -> list[Alias]:
        """Log a failure. Returns the aliases that it rolled back to the baseline."""
        incident = _checked(Incident, {"kind": kind, "reason": reason}, "incident")
        return self._call(aliases.report_incident, experiment, incident)

    def aliases(self) -> list[Alias]:
        """Return what each alias serves."""
        return self._call(aliases.aliases)

    # Serving

    def create_token(
        self, name: str, role: Role, *, experiment: str | None = None, days: float | None = DEFAULT_DAYS
    ) -> NewToken:
        """Make a token for this registry's servers. Its `secret` is stored nowhere. With `days=None` it never
        expires.
        """
        secret = draw_secret()
        token = self._call(
            create_token,
            _checked(Name, name, "name"),
            _checked(Role, role, "role"),
            digest_of(secret),
            _checked(Name | None, experiment, "experiment"),
            _checked(Days | None, days, "days"),
        )
        return NewToken(**dict(token), secret=secret)

    def tokens(self) -> list[Token]:
        """Return every token ever made."""
        return self._call(tokens)

    def revoke_token(self, which: str) -> list[Token]:
        """Refuse the token with this id, or all that have this name."""
        return self._call(revoke_token, which)

    def move(self, url: str) -> transfer.Moved:
        """Copy a SQLite registry to an empty PostgreSQL database, and close the folder to writes."""
        return transfer.move(self._context, url)


RegistrySource = Registry | File | None
"""An open registry, its location, or None for the default one."""


def as_registry(registry: RegistrySource) -> Registry:
    return registry if isinstance(registry, Registry) else Registry(registry)


def open_context(location: File | None, actor: str, key_file: File | None) -> Context:
    key_file = key_file or os.environ.get("LOOKSEAL_KEY_FILE")
    return Context(_location(location), actor[:200], Path(key_file).absolute() if key_file else None)


def _consent(approval: File | bytes | None) -> Envelope | None:
    return None if approval is None else Envelope.parse(small_file(approval))


def _location(given: File | None) -> str:
    return str(given or os.environ.get("LOOKSEAL_REGISTRY") or DEFAULT_LOCATION)


def _checked(kind: Any, value: object, name: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        detail = error.errors()[0]
        raise BadInput(f"{'.'.join(map(str, (name, *detail['loc'])))}: {detail['msg']}.") from error


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under an id that has no name
        return "unknown"
