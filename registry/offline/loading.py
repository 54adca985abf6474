"""Load plans and finished results, from files or from memory, in the form that the engine takes."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from optstop_engine.arrays import Flags, Ints
from optstop_engine.design import Design, resolve
from optstop_engine.on_file import OnFile
from optstop_engine.order import candidate_first, epoch_sequences
from optstop_engine.window import FAILED_BY, Status, Window
from plans import BadInput, Items, Plan, digest, validate_plan
from plans.plan import PlanFields
from registry.ledger import proxies, receipts
from registry.ledger.attempts import STATUS_NAMES
from registry.ledger.bind import Binder
from registry.ledger.inheritance import PINNED_COLUMNS
from registry.ledger.receipts import culprit
from registry.offline.answers import answers_in, pin_answers
from registry.offline.pinning import pin_results
from registry.offline.same_items import refuse_other_items
from registry.readers import BadRows, Source, read_items, read_plan, results_in, stated_directions
from registry.readers.draft.infer import refuse_clashes
from registry.readers.schema import SCHEMA

PlanSource = str | os.PathLike[str] | Mapping[str, Any] | Plan
Results = Source | Sequence[Source]


def load_plan(plan: PlanSource, items: Source | Items | None = None) -> tuple[Plan, Items]:
    """Read a plan from its file or its fields. `items` stands in for the item file that it names."""
    if isinstance(plan, str | os.PathLike):
        if items is None:
            return read_plan(plan)
        raise BadInput("A plan's file names its own item file. Pass `items` only with a plan's fields.")
    for field in ("results", "proxy"):
        if isinstance(plan, Mapping) and (given := results_in(plan, field)):
            # A plan holds only the name of such results. `pin_results` takes them from the fields.
            named = {name: {**plan["models"][name], field: "(in memory)"} for name in given}
            plan = {**plan, "models": {**plan["models"], **named}}
    if isinstance(plan, Mapping) and answers_in(plan) is not None:
        plan = {**plan, "people": {**plan["people"], "answers": "(in memory)"}}
    checked = plan if isinstance(plan, Plan) else validate_plan(plan)
    return checked, items if isinstance(items, Items) else read_items(
        checked.items if items is None else items
    )


class Loaded(NamedTuple):
    """A plan, with all that its files hold."""

    plan: Plan
    items: Items
    tables: list[str]
    """The results and proxy scores that it pins."""
    answers: list[bytes]
    """The answers that people are to rate."""


def load_whole(plan: PlanSource, items: Source | Items | None = None) -> Loaded:
    """Read a plan and each file that it names, and put their digests in it."""
    written, its_items = load_plan(plan, items)
    written, tables = pin_results(written, plan, its_items)
    written, answers = pin_answers(written, its_items, plan)
    return Loaded(written, its_items, tables, answers)


def load_design(
    plan: PlanSource, items: Source | Items | None = None, *, exploratory: bool = False
) -> Design:
    """Return a plan with its defaults resolved, and its items, as the simulations take them."""
    return load_pinned(plan, items, exploratory=exploratory)[0]


def load_pinned(
    plan: PlanSource, items: Source | Items | None = None, *, exploratory: bool = False
) -> tuple[Design, list[str]]:
    """Return a plan's design, and the tables of results and proxy scores that it pins."""
    written, its_items, tables, _ = load_whole(plan, items)
    if exploratory:
        written = written.model_copy(update={"exploratory": True})
    return design_of(written, its_items, tables), tables


def design_of(plan: Plan, items: Items, pinned: Sequence[str]) -> Design:
    """Resolve a plan, with those of its proxy scores that are among the `pinned` tables."""
    resolved, tables = resolve(plan, items), _by_digest(pinned)
    at_hand = {name: each for name, each in proxies.digests(resolved).items() if each in tables}
    return Design(resolved, items, proxies.read_proxies(resolved, tables.__getitem__, at_hand))


def _by_digest(tables: Sequence[str]) -> dict[str, bytes]:
    return {digest(each): each for each in map(str.encode, tables)}


def with_plan_faults(error: BadRows, design: Design) -> BadInput:
    """Build one message for the rows that cannot be read and those that are off the plan's scale."""
    try:
        Binder(design).bind(error.readable)
    except BadInput as more:
        if more.code == error.code:
            unreadable = str(error).rpartition("\n")[0]
            return BadInput(f"{unreadable}\n{more}", code=error.code)
    return BadInput(str(error), code=error.code)


def refuse_other_direction(plan: PlanFields, items: Items, rows: pl.DataFrame) -> None:
    """Refuse results that state one direction under a plan that has the other, where the worse model would win."""
    tasks = set(items.tasks)
    for task, higher in stated_directions(rows).items():
        # Rows without a task may be of any, and a plan without tasks takes rows of any.
        planned = tasks if task is None or tasks == {""} else tasks & {task}
        if {plan.score_of(each).higher_is_better for each in planned} == {not higher}:
            raise BadInput(
                f"The results say that {'higher' if higher else 'lower'} is better{f' in {task}' if task else ''}, "
                f"and the plan {plan.experiment} says the opposite. Write a plan whose score has higher_is_better: "
                f"{str(higher).lower()} or, if this one is right, add --column higher_is_better="
            )


class Finished:
    """Results that were collected outside the registry, placed on a plan's grid."""

    def __init__(self, design: Design, rows: pl.DataFrame, pinned: Sequence[str] = ()) -> None:
        """`pinned` holds the plan's own tables. As in a registry, their results stand in place of any in `rows`."""
        self.design, tables = design, _by_digest(pinned)
        refuse_other_direction(design.plan, design.items, rows)
        rows, self.ignored = Binder(design).bind(rows)
        refuse_other_items(rows, design.items)
        on_file = [_pinned_rows(design, arm.model, tables) for arm in design.arms if not design.judged]
        self._on_file = np.zeros(design.size, dtype=bool)
        for part in (each for each in on_file if each is not None):
            self._on_file[part["trial"].to_numpy()] = True
            rows = pl.concat([rows.join(part, on="trial", how="anti"), part], how="diagonal_relaxed")
        family = design.plan.family
        # Under a registered display order, results in both orders give each ordering the one that it asks for.
        self._choosing = design.judged and family is not None and family.display == "registered"
        first = (pl.col("shown_first") == "candidate").fill_null(False)
        rows = rows.with_columns(_first=first, _slot=first.cast(pl.Int64) if self._choosing else 0)
        if design.plan.people and "rater" in rows:  # one rating of a trial counts, whatever the file's order
            draw = pl.struct("trial", "rater").hash()
            rows = rows.filter(
                draw == draw.sort_by(pl.col("score").is_null(), draw).first().over("trial", "_slot")
            )
        self.rows = _one_for_each(rows.filter(pl.col("status") != "unknown"))
        self._place = self.rows["_slot"].to_numpy(), self.rows["trial"].to_numpy()
        self._status = self._on_grid(self.rows["status"].cast(STATUS_NAMES).to_physical().cast(pl.UInt8))
        self._score = self._on_grid(self.rows["score"].fill_null(0))
        self._first = self._on_grid(self.rows["_first"])
        self._stated = self._on_grid(self.rows["shown_first"].is_not_null())
        self._retried = self._on_grid(self.rows["_retried"]) if self.rows["_retried"].any() else None
        blamed = (
            culprit(self.rows) if "failed_by" in self.rows else pl.repeat(None, pl.len(), dtype=pl.String)
        )
        codes = blamed.cast(pl.Enum(["", *FAILED_BY])).to_physical().fill_null(0)
        self._failed_by = self._on_grid(self.rows.select(codes).to_series())
        self._usage = {
            name: self._on_grid(self.rows[name].cast(pl.Float64), np.nan) for name in design.metrics
        }

    def _on_grid(self, column: pl.Series, blank: float = 0) -> NDArray[Any]:
        values = column.to_numpy()
        grid = np.full((1 + self._choosing, self.design.size), blank, dtype=values.dtype)
        grid[self._place] = values
        return grid

    @cached_property
    def _lacking(self) -> Flags:
        return np.asarray((self._status == Status.MISSING).all(axis=0)).reshape(self.design.shape)

    def require_complete(self) -> None:
        design, plan = self.design, self.design.plan
        needed = plan.family.epochs if plan.family and not plan.precision else plan.epochs
        missing = np.argwhere(self._lacking[:, :, :needed])
        if len(missing):
            arm, row, epoch, _ = missing[0].tolist()
            left_out = "".join(
                f" {count:,} rows were ignored: {reason}." for reason, count in self.ignored.items()
            )
            raise BadInput(
                f"The results lack {len(missing):,} of the plan's {design.size:,} trials, such as "
                f"{design.arms[arm].model}, item {design.items.ids[row]!r}, epoch {epoch + 1}.{left_out} "
                "Add them (a blank score is a failure), or fit the plan to the results with `lookseal plan new --from`."
            )

    def window(self, nonces: Sequence[bytes] = ()) -> Window:
        """Return a run for each ordering or, with no nonce, the results as they were recorded."""
        slots, trials, asked = self._sources(nonces)
        first = self._first[slots, trials]
        if asked is not None:
            first = np.where(self._stated[slots, trials], first, asked)
        shape = (-1, *self.design.shape)

        def ordered(grid: NDArray[Any]) -> NDArray[Any]:
            return np.reshape(grid[slots, trials], shape)

        status, score, fixed = (
            ordered(self._status),
            ordered(self._score),
            self._on_file[trials].reshape(shape),
        )
        scores = {
            arm: np.where(fixed[:, arm] & (status[:, arm] == Status.OK), score[:, arm], np.nan)[..., 0]
            for arm in np.flatnonzero(fixed.any(axis=(0, 2, 3, 4))).tolist()
        }
        return Window(
            self.design,
            status,
            score,
            first.reshape(shape),
            retried=None if self._retried is None else ordered(self._retried),
            on_file=OnFile(scores, self.design.proxies),
            usage={name: ordered(grid) for name, grid in self._usage.items()},
            failed_by=ordered(self._failed_by),
        )

    def rows_of(self, used: Flags, nonce: bytes) -> pl.DataFrame:
        """Return the rows behind some trials of one ordering."""
        slots, trials, _ = self._sources([nonce])
        kept = np.zeros(self._status.shape, dtype=bool)
        kept[slots, trials] = used
        return self.rows.filter(pl.Series(kept[self._place])).drop("trial", "_first", "_slot", "_retried")

    def _sources(self, nonces: Sequence[bytes]) -> tuple[Ints | int, Ints, Flags | None]:
        """Say for each run and trial which recorded display order and trial fill it, and the order that it asks for.

        Epochs are always shuffled, since a finished file may list an item's repeats sorted by outcome.
        """
        design = self.design
        grid = np.arange(design.size).reshape(1, *design.shape)
        complete = int(np.cumprod(~self._lacking.any(axis=(0, 1, 3))).sum())
        if nonces and complete > 1:
            sequences = np.stack([epoch_sequences(design, nonce, complete) for nonce in nonces])
            grid = np.repeat(grid, len(nonces), axis=0)
            grid[..., :complete, :] += ((sequences - np.arange(complete)) * design.sides)[:, None, :, :, None]
        trials = grid.reshape(len(grid), -1)
        if not self._choosing:
            return 0, trials, None
        asked = np.stack([candidate_first(design, nonce).ravel() for nonce in nonces or [b""]])
        baseline_first, other = (self._status != Status.MISSING)[:, trials]
        return np.where(baseline_first & other, asked, other).astype(int), trials, asked


def _pinned_rows(design: Design, model: str, tables: Mapping[str, bytes]) -> pl.DataFrame | None:
    """Return a model's pinned results as rows on the plan's grid, or None if it has none at hand."""
    if (table := tables.get(str(design.plan.models[model].results_digest))) is None:
        return None
    given = receipts.decode([table]).select(PINNED_COLUMNS).drop("release")
    rows = pl.concat([SCHEMA.to_frame(), given], how="diagonal_relaxed").with_columns(
        model=pl.lit(model),
        attempt=pl.lit(1, pl.Int64),
        source=pl.lit(f"models.{model}.results"),
        row=pl.int_range(1, pl.len() + 1),
    )
    return Binder(design).bind(rows).rows


def _one_for_each(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep each trial's last attempt, once, and mark it if an earlier one failed.

    Only an error earns another attempt. A reply that was cut off or filtered stands.
    """
    key = pl.col("trial") * 2 + pl.col("_slot")
    if rows.select(key.is_unique().all()).item():
        return rows.with_columns(_retried=False)
    stands = pl.col("cause").fill_null("error") != "error"
    rows = rows.filter(
        pl.col("attempt") <= pl.col("attempt").filter(stands).min().over(key).fill_null(pl.col("attempt"))
    )
    earlier = pl.col("attempt") < pl.col("attempt").max()
    rows = rows.with_columns(_retried=(earlier & (pl.col("status") == "failed")).any().over(key))
    rows = rows.filter(pl.col("attempt") == pl.col("attempt").max().over(key))
    refuse_clashes(rows, ["trial", "_slot"])
    return rows.unique(["trial", "_slot"], keep="first", maintain_order=True)
