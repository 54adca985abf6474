"""Derive the scores that an experiment takes from earlier ones or a pinned file. The verifier does it again."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from plans import BadInput, ResolvedPlan
from plans.collection import Model
from registry.ledger import receipts
from registry.ledger.documents import Reused
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.grid import Grid
from registry.ledger.log import Kind, Record
from registry.ledger.registration import ReadBlob
from registry.ledger.storing import result_of

SOURCE_KINDS: tuple[Kind, ...] = ("registration", "receipts", "seal")
"""These are the documents of an earlier experiment that reuse reads, and that a bundle carries."""
PINNED_COLUMNS = (
    "task",
    "item",
    "epoch",
    "status",
    "score",
    "input_tokens",
    "output_tokens",
    "cost",
    "seconds",
    "release",
    "cause",
)
_MOST_ERRORS = 0.01
"""A run in which more of a model's calls than this went wrong is not reused, since running them again costs less."""
_SHARED_FIELDS = (
    "score",
    "task_scores",
    "prompt",
    "task_prompts",
    "scorer",
    "task_scorers",
    "seeds",
    "fixtures",
)


class Source:
    """This is an earlier experiment, as far as reuse needs it. Its looks are not recomputed."""

    def __init__(self, records: Sequence[Record], read: ReadBlob) -> None:
        self.ledger, self._records, self._read = ExperimentLedger(records[0], read), records, read
        self.name = self.ledger.name
        for record in records[1:]:
            self.ledger.note(record)

    @cached_property
    def public_plan(self) -> ResolvedPlan:
        return self.ledger.opening.public(self.ledger.design.items).plan

    @cached_property
    def own(self) -> pl.DataFrame:
        """These are its receipts, with `live` set where the attempt was logged before it was sent."""
        rows = receipts.decode(each.body for each in self._records if each.entry.kind == "receipts")
        return rows.with_columns(live=(pl.col("status") == "requested").any().over("trial", "attempt"))

    def model_of(self, release: str) -> str | None:
        plan = self.ledger.plan
        return next((name for name in plan.models if plan.release_of(name) == release), None)

    def won_by(self, model: str | None) -> bool:
        """A candidate of an abandoned experiment counts as a winner, since an amendment may have won on its scores."""
        seal = self.ledger.seal
        assert seal is not None
        outcome = result_of(self.ledger.design, seal)
        return (outcome.selection is not None and outcome.selection.best == model) or any(
            each.winner == model
            or (each.candidate == model and (each.promotable or outcome.state == "ABANDONED"))
            for each in outcome.comparisons
        )

    def first_attempts(self, model: str) -> pl.DataFrame:
        """A retry is left out, since it follows a failure and so is no fair draw."""
        own = self.own.filter((pl.col("model") == model) & (pl.col("attempt") == 1))
        return self._named(own)

    def everything(self) -> pl.DataFrame:
        """Return all that an amendment carries over, with what the experiment itself had reused."""
        inherited = self.ledger.reused_receipts(self._read)
        live = [(each.model, each.source) for each in self.ledger.registration.reused if each.live]
        flags = [pair in live for pair in inherited["model", "reused_from"].iter_rows()]
        inherited = inherited.with_columns(live=pl.Series(flags, dtype=pl.Boolean))
        return self._named(pl.concat([inherited, self.own]))

    def _named(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Keep the ended attempts, in the order of their slots, and name each item as the plan does."""
        rows, design = (
            rows.filter(pl.col("status").is_in(receipts.ENDED)).sort("attempt", "trial"),
            self.ledger.design,
        )
        places = np.unravel_index(rows["trial"].to_numpy(), design.shape)[1]
        return rows.with_columns(
            task=pl.Series(design.items.tasks).gather(places).replace("", None),
            status=pl.col("status").replace("censored", "failed"),  # both leave the score unknown
            reused_from=pl.col("reused_from").fill_null(self.name),
        )


def require_reusable(plan: ResolvedPlan) -> None:
    """A candidate's scores that its author has seen cannot support a formal claim about it."""
    for name, model in plan.models.items():
        if not (model.reuse or model.results_digest):
            continue
        if plan.score.kind == "verdict":
            raise BadInput(
                f"models.{name}: a verdict belongs to a pair of models, so one model's cannot be reused."
            )
        if plan.family and name != plan.family.baseline and not plan.exploratory:
            raise BadInput(
                f"models.{name}: only the baseline of a formal comparison may reuse scores, since a candidate could be "
                "chosen for them. Run it again, or set exploratory: true."
            )


def mismatch(plan: ResolvedPlan, model: str, source: Source) -> str | None:
    """Name the first way in which a source's trials were made differently. `plan` is in its public form."""
    other, release = source.public_plan, plan.release_of(model)
    if (theirs := source.model_of(release)) is None:
        return f"release: it ran {', '.join(map(other.release_of, other.models))}, and not {release}"
    if "verdict" in (plan.score.kind, other.score.kind):
        return "score: a verdict belongs to a pair, and not to one model"
    if _settings(plan, f"models.{model}", plan.models[model]) != _settings(
        other, f"models.{theirs}", other.models[theirs]
    ):
        return "settings: the two plans differ there"
    costed = plan.family and any(each.metric == "cost" for each in plan.family.guardrails)
    if costed and plan.models[model].price != other.models[theirs].price:
        return "price: a guardrail on cost needs the same prices"
    for field in _SHARED_FIELDS:
        if _differs(plan, other, field):
            pins = set(plan.fixtures.items()) ^ set(other.fixtures.items())
            return f"{field}: the two plans differ {f'at {min(pins)[0]}' if field == 'fixtures' else 'there'}"
    if _judge(plan) != _judge(other):
        return "judge: the two plans differ there"
    scoring = [(each.methods.scorer, each.failures.cut_off) for each in (plan, other)]
    if f"models.{theirs}.endpoint" in other.withheld and scoring[0] != scoring[1]:
        return "scorer: it scored replies under another version or another failures.cut_off"
    for field in ("name", "version"):
        if len({getattr(each.dataset, field) for each in (plan, other)} - {None}) > 1:
            return f"dataset.{field}: it used {getattr(other.dataset, field)}"
    return None


def rescored(plan: ResolvedPlan, predecessor: Source) -> bool:
    return any(_differs(plan, predecessor.public_plan, field) for field in ("scorer", "task_scorers"))


class Reuse:
    """This fills a new experiment's trials. The first offer of a trial stands."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._taken = np.zeros(grid.design.shape, dtype=bool)
        self.sources: dict[str, list[str]] = {}
        """These are the experiments that gave each model some trials, apart from the predecessor."""
        self._parts: list[pl.DataFrame] = []
        self.reused: list[Reused] = []

    @property
    def blob(self) -> bytes:
        return receipts.encode(pl.concat([receipts.decode([]), *self._parts]))

    def is_complete(self, model: str) -> bool:
        return bool(self._taken[self._arm(model)].all())

    def carry_over(self, predecessor: Source) -> None:
        """An amendment keeps the order, so each receipt keeps its epoch and its attempt."""
        if rescored(self._grid.plan, predecessor):
            return
        rows = predecessor.everything()
        earlier = {(each.model, each.source): each for each in predecessor.ledger.registration.reused}
        for (model, name), part in self._bound(rows).group_by("model", "reused_from", maintain_order=True):
            inherited = earlier.get((model, name))
            sealed_at = inherited.sealed_at if inherited else predecessor.ledger.records("seal")[0].entry.time
            self._take(part, sealed_at, won=bool(inherited and inherited.won))

    def take_from(self, model: str, source: Source) -> None:
        theirs = source.model_of(self._grid.plan.release_of(model))
        assert theirs is not None
        rows = source.first_attempts(theirs).with_columns(model=pl.lit(model))
        if self._had_an_outage(rows) or not self._is_of_release(model, rows):
            return
        # Epochs are interchangeable unless each has its seed, so they fill the first slots that are free.
        placed = (
            self._bound(rows)
            if self._grid.plan.seeds
            else self._in_free_slots(self._bound(rows.with_columns(epoch=1)))
        )
        if len(free := self._free(placed)):
            self._take(free, source.ledger.records("seal")[0].entry.time, won=source.won_by(theirs))
            self.sources.setdefault(model, []).append(source.name)

    def take_pinned(self, model: str, table: bytes) -> None:
        name = self._grid.plan.models[model].results_digest
        fault = BadInput(
            f"models.{model}.results: give one ended result for each trial. Number repeats in an epoch column."
        )
        try:
            given = receipts.decode([table]).select(PINNED_COLUMNS)
        except pl.exceptions.PolarsError as error:
            raise fault from error
        ended = (
            pl.col("status").is_in(receipts.ANSWERED)
            & pl.col("item").is_not_null()
            & pl.col("epoch").is_not_null()
        )
        if given.select("task", "item", "epoch").is_duplicated().any() or len(given.filter(ended)) < len(
            given
        ):
            raise fault
        rows = receipts.as_receipts(given).with_columns(
            model=pl.lit(model), attempt=1, live=False, reused_from=pl.lit(name)
        )
        if (bound := self._bound(rows)).is_empty():
            raise BadInput(f"models.{model}.results: none of its rows is for an item of the plan.")
        stated = self._grid.plan.models[model].release
        if not self._is_of_release(model, bound) or (
            stated != model and len(bound.filter(pl.col("release") != stated))
        ):
            raise BadInput(
                f"models.{model}.results: they differ in release from the plan, or from the scores that it reuses."
            )
        self._take(self._free(bound), None, won=False)

    def _arm(self, model: str) -> int:
        return [arm.model for arm in self._grid.design.arms].index(model)

    def _had_an_outage(self, rows: pl.DataFrame) -> bool:
        """Old failures would weigh on every later comparison. This goes by their number, and never by a score."""
        failures, status = self._grid.plan.failures, pl.col("status")
        failed = rows.filter(status == "failed") if failures.counts_as == "unknown" else rows.clear()
        passing = failed.filter(pl.col("cause").fill_null("error") == "error")
        return (
            len(failed) > failures.max_failed * len(rows)
            or len(passing) > _MOST_ERRORS * len(rows)
            or len(rows.filter(status == "abstain")) > failures.max_abstained * len(rows)
        )

    def _is_of_release(self, model: str, rows: pl.DataFrame) -> bool:
        """Receipts may name a release that the plan does not. The first that is named stands."""
        named = {each.release for each in self.reused if each.model == model} | set(rows["release"].unique())
        return len(named - {None}) <= 1

    def _bound(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The plans have been matched by release already, so binding does not go by what the receipts name."""
        named = rows.with_columns(
            source="reused_from",
            row=pl.int_range(1, pl.len() + 1),
            stated="release",
            release=pl.lit(None, pl.String),
        )
        try:
            bound = self._grid.bind(named).rows if len(rows) else named
        except BadInput as error:
            if error.code != "no_rows":
                raise
            bound = named.clear()
        return bound.with_columns(release="stated")

    def _free(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(pl.Series(~self._taken.reshape(-1)[rows["trial"].to_numpy()]))

    def _in_free_slots(self, rows: pl.DataFrame) -> pl.DataFrame:
        design = self._grid.design
        arms, items, _, _ = np.unravel_index(rows["trial"].to_numpy(), design.shape)
        turn = (
            pl.DataFrame({"item": items}).select(pl.int_range(pl.len()).over("item")).to_series().to_numpy()
        )
        slots = self._taken[arms, items, :, 0].sum(axis=1) + turn
        fits = slots < design.epochs
        arms, items, slots = arms[fits], items[fits], slots[fits]
        return rows.filter(pl.Series(fits)).with_columns(
            trial=pl.Series(np.ravel_multi_index((arms, items, slots, 0), design.shape)),
            epoch=pl.Series(self._grid.epoch_sequences[items, slots] + 1),
        )

    def _take(self, rows: pl.DataFrame, sealed_at: str | None, *, won: bool) -> None:
        if rows.is_empty():
            return
        self._taken.reshape(-1)[rows["trial"].to_numpy()] = True
        kept = rows.drop("time", "request_id", "note", "predicted", "label")
        self._parts.append(receipts.as_receipts(kept).with_columns(rows["reused_from"]).cast(receipts.FIELDS))
        self.reused.append(
            Reused(
                model=rows["model"][0],
                source=rows["reused_from"][0],
                trials=rows["trial"].n_unique(),
                sealed_at=sealed_at,
                live=bool(rows["live"].all()),
                won=won,
                release=rows["release"].drop_nulls().first(),
            )
        )


def derive(
    grid: Grid, predecessor: Source | None, sources: Mapping[str, Iterable[Source]], read: ReadBlob
) -> Reuse:
    """Take the predecessor's receipts first, then each model's sources, oldest first, and then its pinned file."""
    reuse = Reuse(grid)
    if predecessor:
        reuse.carry_over(predecessor)
    for name in (arm.model for arm in grid.design.arms if not grid.design.judged):
        for source in sources.get(name, ()):
            reuse.take_from(name, source)
            if reuse.is_complete(name):
                break
        if digest := grid.plan.models[name].results_digest:
            reuse.take_pinned(name, read(digest))
    return reuse


def _differs(plan: ResolvedPlan, other: ResolvedPlan, field: str) -> bool:
    return (getattr(plan, field), _withheld(plan, field)) != (getattr(other, field), _withheld(other, field))


def _withheld(plan: ResolvedPlan, field: str) -> dict[str, str]:
    return {path: digest for path, digest in plan.withheld.items() if path.startswith(f"{field}.")}


def _settings(plan: ResolvedPlan, path: str, model: Model) -> dict[str, object]:
    return {
        name: plan.withheld.get(f"{path}.settings.{name}", value) for name, value in model.settings.items()
    }


def _judge(plan: ResolvedPlan) -> object:
    return plan.judge and (
        plan.judge.release,
        _settings(plan, "judge", plan.judge),
        plan.withheld.get("judge.rubric"),
    )
