"""Plans and finished results, from files or from memory, as the engine takes them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from optstop_engine.arrays import Flags, Ints
from optstop_engine.design import Design, resolve
from optstop_engine.order import candidate_first
from optstop_engine.window import Status, Window
from plans import BadInput, Items, Plan, validate_plan
from registry.ledger.attempts import STATUS_NAMES
from registry.ledger.bind import Binder
from registry.readers import ReadOptions, Source, read_items, read_plan, read_results

PlanSource = str | os.PathLike[str] | Mapping[str, Any] | Plan
Results = Source | Sequence[Source]


def load_plan(plan: PlanSource, items: Source | Items | None = None) -> tuple[Plan, Items]:
    """A plan's file, or its fields. `items` stands in for the item file that it names."""
    if isinstance(plan, str | os.PathLike):
        if items is None:
            return read_plan(plan)
        raise BadInput("A plan's file names its own item file. Pass `items` only with a plan's fields.")
    checked = plan if isinstance(plan, Plan) else validate_plan(plan)
    return checked, items if isinstance(items, Items) else read_items(
        checked.items if items is None else items
    )


def load_design(
    plan: PlanSource, items: Source | Items | None = None, *, exploratory: bool = False
) -> Design:
    written, its_items = load_plan(plan, items)
    if exploratory:
        written = written.model_copy(update={"exploratory": True})
    return Design(resolve(written, its_items), its_items)


def load(plan: PlanSource, files: Results, options: ReadOptions | None = None) -> tuple[Design, Window]:
    """Trials that the files lack have the status MISSING."""
    design = load_design(plan, exploratory=True)
    return design, Finished(design, read_results(files, options or ReadOptions(), counts=True)).window([b""])


class Finished:
    """Results that were collected outside the registry, on a plan's grid."""

    def __init__(self, design: Design, rows: pl.DataFrame) -> None:
        self.design = design
        rows, self.ignored = Binder(design).bind(rows)
        family = design.plan.family
        # Under a registered display order, results in both orders give each ordering the one that it asks for.
        self._choosing = design.judged and family is not None and family.display == "registered"
        first = (pl.col("shown_first") == "candidate").fill_null(False)
        rows = rows.with_columns(_first=first, _slot=first.cast(pl.Int64) if self._choosing else 0)
        self.rows = _one_for_each(rows.filter(pl.col("status") != "unknown"))
        place = self.rows["_slot"].to_numpy(), self.rows["trial"].to_numpy()
        shape = (1 + self._choosing, design.size)
        self._status, self._score = np.zeros(shape, dtype=np.uint8), np.zeros(shape)
        self._first, self._stated = np.zeros(shape, dtype=bool), np.zeros(shape, dtype=bool)
        self._status[place] = self.rows["status"].cast(STATUS_NAMES).to_physical().to_numpy()
        self._score[place] = self.rows["score"].fill_null(0).to_numpy()
        self._first[place] = self.rows["_first"].to_numpy()
        self._stated[place] = self.rows["shown_first"].is_not_null().to_numpy()

    def require_complete(self) -> None:
        missing = np.flatnonzero((self._status == Status.MISSING).all(axis=0))
        if len(missing):
            arm, row, epoch, _ = map(int, np.unravel_index(missing[0], self.design.shape))
            left_out = "".join(
                f" {count:,} rows were ignored: {reason}." for reason, count in self.ignored.items()
            )
            raise BadInput(
                f"The results lack {len(missing):,} of the plan's {self.design.size:,} trials, such as "
                f"{self.design.arms[arm].model}, item {self.design.items.ids[row]!r}, epoch {epoch + 1}.{left_out} "
                "Add them (a blank score is a failure), or fit the plan to the results with `lookseal plan new --from`."
            )

    def window(self, nonces: Sequence[bytes]) -> Window:
        design = self.design
        status, score, first = self._status, self._score, self._first
        if self._choosing:
            slots, asked = self._slots(nonces)
            trials = np.arange(design.size)
            status, score = status[slots, trials], score[slots, trials]
            first = np.where(self._stated[slots, trials], first[slots, trials], asked)
        shape = (-1, *design.shape)
        return Window(design, status.reshape(shape), score.reshape(shape), first.reshape(shape))

    def rows_of(self, trials: Flags, nonce: bytes) -> pl.DataFrame:
        """The rows behind some trials."""
        place = self.rows["trial"].to_numpy()
        kept = trials[place]
        if self._choosing:
            kept &= self.rows["_slot"].to_numpy() == self._slots([nonce])[0][0, place]
        return self.rows.filter(pl.Series(kept)).drop("trial", "_first", "_slot")

    def _slots(self, nonces: Sequence[bytes]) -> tuple[Ints, Flags]:
        asked = np.stack([candidate_first(self.design, nonce).ravel() for nonce in nonces])
        has = self._status != Status.MISSING
        return np.where(has.all(axis=0), asked, has[1]).astype(int), asked


def _one_for_each(rows: pl.DataFrame) -> pl.DataFrame:
    """A trial's last attempt, once."""
    key = pl.col("trial") * 2 + pl.col("_slot")
    if rows.select(key.is_unique().all()).item():
        return rows
    rows = rows.filter(pl.col("attempt") == pl.col("attempt").max().over(key))
    rows = rows.unique(["trial", "_slot", "status", "score"], keep="first", maintain_order=True)
    clashing = rows.filter(key.is_duplicated()).sort(key, maintain_order=True).head(2).to_dicts()
    if clashing:
        one, other = clashing
        raise BadInput(
            f"{one['source']}, row {one['row']} and {other['source']}, row {other['row']} give different results for "
            f"{one['model']}, item {one['item']!r}, epoch {one['epoch']}. Number repeats in an `epoch` column, "
            "or keep one with --where."
        )
    return rows
