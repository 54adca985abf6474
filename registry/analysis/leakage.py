"""Signs that a model has seen the items, or that items repeat."""

import datetime
from collections.abc import Iterator
from typing import Literal

import polars as pl

from optstop_engine.measure import Intervals, gap
from plans.content import content_columns, plain, same_content
from registry.analysis.results import Duplicates, Split
from registry.analysis.trials import Cohort, Trials
from registry.ledger import checklist

_EXAMPLES = 10


def splits(trials: Trials, intervals: Intervals) -> Iterator[Split]:
    dates = (
        {text: checklist.day(text) for text in trials.items["date"].drop_nulls().unique()}
        if trials.cutoffs and "date" in trials.items
        else {}
    )
    if unread := [text for text, date in dates.items() if date is None]:
        trials.notes.append(
            f"Dates such as {min(unread)!r} are not YYYY-MM-DD, and their items are not placed."
        )
    for cohort in trials.cohorts:
        items = cohort.items
        if dates and (cutoff := trials.cutoffs.get(cohort.key["model"])):
            dated = items["date"].replace_strict(dates, default=None, return_dtype=pl.Date)
            yield _split(cohort, dated <= cutoff, "date", intervals, cutoff)
        for name in ("split", "slice"):
            if name in items:
                public = (
                    items[name]
                    .str.to_lowercase()
                    .replace_strict({"public": True, "private": False}, default=None)
                )
                if public.drop_nulls().n_unique() == 2:
                    yield _split(cohort, public, "visibility", intervals)
                    break


def _split(
    cohort: Cohort,
    exposed: pl.Series,
    by: Literal["date", "visibility"],
    intervals: Intervals,
    cutoff: datetime.date | None = None,
) -> Split:
    sides = [cohort.items.filter(side) for side in (exposed, ~exposed)]
    seen, unseen = (cohort.mean(intervals, side) for side in sides)
    return Split(
        key=cohort.key,
        notation=cohort.scale.notation,
        by=by,
        cutoff=cutoff,
        exposed_items=len(sides[0]),
        other_items=len(sides[1]),
        exposed=seen,
        other=unseen,
        gap=gap(seen, unseen) if seen and unseen else None,
    )


def fingerprints(texts: pl.Series) -> pl.Series:
    """Return short stand-ins for items' texts, equal where `duplicates` takes the texts for the same."""
    distinct = texts.unique().drop_nulls()
    wordings = pl.Series([plain(text) for text in distinct], dtype=pl.String)
    marks = wordings.hash().cast(pl.String).set(wordings == "", None)
    return texts.replace_strict(distinct, marks, default=None, return_dtype=pl.String)


def duplicates(items: pl.DataFrame) -> Duplicates | None:
    """Return None if no column tells items apart. Items whose text is withheld still carry their marks."""
    columns = (
        items.fill_null("").to_dict(as_series=False)
        if content_columns(dict.fromkeys(items.columns, ()))
        else {}
    )
    if (repeats := same_content(columns)) is not None:
        alike = [[columns["item"][row] for row in rows] for rows in repeats]
    elif "same_as" in items:
        marked = items.filter(pl.col("same_as") != "").group_by("same_as", maintain_order=True).agg("item")
        alike = [[first, *others] for first, others in marked.iter_rows()]
    else:
        return None
    return Duplicates(
        items=sum(map(len, alike)) - len(alike), examples=[ids[:_EXAMPLES] for ids in alike[:_EXAMPLES]]
    )
