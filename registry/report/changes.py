"""The items on which a candidate did worse or better than its baseline, with both answers side by side."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from plans.content import is_wording
from registry.collectors.saved import SavedRun, Transcript
from registry.ledger.status import ExperimentStatus
from registry.report.blocks import Block, Fold, Section, Table, Tag, Text, Value, text_of
from registry.wording.phrases import count, folded

if TYPE_CHECKING:
    from registry.api import Registry

Direction = Literal["worse", "better"]

NO_REPLIES = (
    "No replies are stored. `lookseal decide` keeps them from a results file's `output` column, "
    "when its rows are first handed in."
)

_MOST_REPORTED = 500
_PREVIEWED, _PREVIEW_WIDTH = 3, 200
_LONGEST_TEXT = 4000
_SEARCHED_AT_ONCE = 2000
_SAME_TRIAL = ["task", "item", "epoch"]
_OF_BASELINE = "_of_baseline"


class Changes:
    """The used trials whose scores differ. Reading them takes a role that may read item text."""

    def __init__(self, registry: "Registry", status: ExperimentStatus) -> None:
        whole = registry.plan(status.experiment)
        self._plan, self._saved = whole.plan, SavedRun(registry, whole)
        self._items = pl.DataFrame({"task": [""] * whole.plan.item_count} | dict(whole.items))
        self._receipts = registry.receipts(status.experiment)
        if "task" not in whole.items:  # results may name a task that the plan does not
            self._receipts = self._receipts.with_columns(task=pl.lit(""))
        self.pairs = _pairs(status)
        """Each candidate with the model that it was held against."""
        self.has_replies = bool(self._receipts["artifact"].count() or self._receipts["predicted"].count())

    def find(
        self, pair: tuple[str, str], direction: Direction, task: str = "", search: str = ""
    ) -> pl.DataFrame:
        """Return one pair's changes, the largest first. A trial that lost its score counts as worse."""
        rows = self._paired(*pair).filter(pl.col("change") * (-1 if direction == "worse" else 1) > 0)
        rows = rows.filter(task=task) if task else rows
        rows = rows.sort(-pl.col("change").abs(), *_SAME_TRIAL)
        if not (words := folded(search).split()):
            return rows
        texts = (
            folded(" ".join(cell for cell in row.values() if isinstance(cell, str)))
            for part in rows.iter_slices(_SEARCHED_AT_ONCE)
            for row in self._described(pair, part)
        )
        return rows.filter(
            pl.Series([all(word in text for word in words) for text in texts], dtype=pl.Boolean)
        )

    @property
    def tasks(self) -> list[str]:
        return [task for task in self._items["task"].unique().sort() if task]

    def table(self, pair: tuple[str, str], rows: pl.DataFrame) -> Table:
        """Lay out some rows of `find`, with their text."""
        described = self._described(pair, rows)
        shortened = ({name: _shortened(cell) for name, cell in row.items()} for row in described)
        return Table.of(shortened, style="answers", most=len(rows))

    def _paired(self, candidate: str, baseline: str) -> pl.DataFrame:
        scales = {task: self._plan.score_of(task) for task in self._items["task"].unique()}

        def merit(column: str) -> pl.Expr:
            worst = {task: each.min if each.higher_is_better else each.max for task, each in scales.items()}
            spans = {task: each.span for task, each in scales.items()}
            of_task = pl.col("task").replace_strict
            return (pl.col(column) - of_task(worst, default=0.0)).abs() / of_task(spans, default=1.0)

        own = self._receipts.filter(model=candidate)
        if self._plan.score.kind == "verdict":
            return own.filter(baseline=baseline).with_columns(change=merit("score") - 0.5)
        theirs = self._receipts.filter(model=baseline)
        change = merit("score").fill_null(0) - merit(f"score{_OF_BASELINE}").fill_null(0)
        return own.join(theirs, on=_SAME_TRIAL, suffix=_OF_BASELINE).with_columns(change=change)

    def _described(self, pair: tuple[str, str], rows: pl.DataFrame) -> Iterator[dict[str, Value]]:
        candidate, baseline = pair
        sides = {candidate: rows}
        if self._plan.score.kind != "verdict":
            theirs = rows.select(*_SAME_TRIAL, pl.col(f"^.*{_OF_BASELINE}$"))
            sides = {baseline: theirs.rename(lambda name: name.removesuffix(_OF_BASELINE)), **sides}
        read = [
            zip(side.iter_rows(named=True), self._saved.transcripts(side), strict=True)
            for side in sides.values()
        ]
        items = rows.select("task", "item").join(
            self._items, on=["task", "item"], how="left", maintain_order="left"
        )
        for item, *replies in zip(items.iter_rows(named=True), *read, strict=True):
            receipt, asked = replies[-1][0], [found.question for _, found in replies if found]
            wording = "\n".join(cell for name, cell in item.items() if is_wording(name) and cell)
            place = [item["task"], item["item"], f"epoch {receipt['epoch']}" if self._plan.epochs > 1 else ""]
            row: dict[str, Value] = {
                "Item": "\n".join(filter(None, place)),
                "Question": asked[-1] if asked else wording,
                "Expected": item.get("expected") or receipt["label"],
            }
            if len(replies) == 1:
                yield row | {f"A is {baseline}, and B is {candidate}": _answer(*replies[0])}
                continue
            for side, model, (its_receipt, found) in zip(
                ("Baseline", "Candidate"), sides, replies, strict=True
            ):
                row |= {
                    f"{side}: {model}": _answer(its_receipt, found),
                    f"{side}'s score": _score(its_receipt),
                }
            yield row


def changes_section(changes: Changes) -> Section:
    """Lay out every pair's changes for a report, a task at a time. A browser's own search finds text in them."""
    blocks: list[Block] = []
    for pair in changes.pairs:
        most = _MOST_REPORTED // len(changes.pairs) + 1
        for direction in ("worse", "better"):
            rows = changes.find(pair, direction)
            shown = f" The {most} largest changes are shown." if len(rows) > most else ""
            blocks.append(
                Text(f"{pair[0]} did {direction} than {pair[1]} on {count(len(rows), 'trial')}.{shown}")
            )
            by_task = rows.head(most).partition_by("task")
            for part in sorted(by_task, key=len, reverse=True):
                table = changes.table(pair, part)
                in_view = direction == "worse" and len(by_task) == 1
                title = f"{part['task'][0] or 'Those trials'} ({len(part):,})"
                blocks.append(table if in_view else Fold(title, [table]))
    if blocks and not changes.has_replies:
        blocks.insert(0, Text(NO_REPLIES))
    return Section("Answers side by side", blocks or [Text("The plan compares no two models.")])


def preview(section: Section) -> Iterator[str]:
    """Write the start of that section for a terminal: its first sentences, and the first items that got worse."""
    for block in section.blocks:
        if isinstance(block, Text):
            yield block.text
        table = block.blocks[0] if isinstance(block, Fold) else block
        if isinstance(table, Table):
            for row in table.rows[:_PREVIEWED]:
                yield ""
                for name, cell in zip(table.header, row, strict=True):
                    yield f"  {name}: {_shortened_to_a_line(text_of(cell))}"
            return


def _shortened_to_a_line(text: str) -> str:
    line, half = " ".join(text.split()), _PREVIEW_WIDTH // 2
    return line if len(line) <= _PREVIEW_WIDTH else f"{line[:half]} … {line[-half:]}"


def _pairs(status: ExperimentStatus) -> list[tuple[str, str]]:
    """Put the candidates that did worst first. Without a baseline, the best model is held against the next."""
    rows = sorted(status.comparisons, key=lambda each: not each.harm)
    pairs = [(each.candidate, each.baseline) for each in rows if each.baseline]
    if not pairs and status.selection and status.looks:
        pairs = [(status.selection.ranking[0].model, status.selection.ranking[1].model)]
    return list(dict.fromkeys(pairs))


def _answer(receipt: Mapping[str, Any], found: Transcript | None) -> str:
    return found.answer if found else receipt["predicted"] or ""


def _score(receipt: Mapping[str, Any]) -> Value:
    if receipt["status"] == "ok":
        return f"{receipt['score']:g}"
    return Tag((receipt["cause"] or receipt["status"]).replace("_", " "), "warn")


def _shortened(cell: Value) -> Value:
    """Keep both ends of a long text, since a reply's answer comes last."""
    if not isinstance(cell, str) or len(cell) <= _LONGEST_TEXT:
        return cell
    half = _LONGEST_TEXT // 2
    return f"{cell[:half]}\n[… {len(cell) - _LONGEST_TEXT:,} characters left out …]\n{cell[-half:]}"
