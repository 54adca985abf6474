"""Find the earlier experiments that a new plan may take scores from."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from plans import BadInput, CheckFailed, Items, Refused
from plans.content import content_columns
from plans.public import PublicForm
from registry.ledger.log import Record
from registry.ledger.reuse import SOURCE_KINDS, Source, mismatch
from registry.store import Session


class Sources:
    """These read the log as it stood when they were made, so that a verifier can find the same documents."""

    def __init__(self, session: Session, public: PublicForm, items: Items) -> None:
        self._session, self._plan, self._items = session, public.plan, items
        self.log_size = session.head()[0]
        self._read: dict[str, Source] = {}
        self._other_content: dict[str, str | None] = {items.root: None}

    def read(self, name: str) -> Source:
        if name not in self._read:
            if not (records := documents(self._session, name, self.log_size)):
                raise BadInput(
                    f"No experiment is named {name!r}. `lookseal list` shows them.", code="not_found"
                )
            self._read[name] = Source(records, self._session.blob)
        return self._read[name]

    def of_models(self) -> dict[str, Iterator[Source]]:
        """Refuse a named experiment that does not match. Return each reusing model's sources, to be read as needed."""
        found = {}
        for model, terms in self._plan.models.items():
            for name in terms.reuse:
                if fault := self._fault(model, self.read(name)):
                    raise Refused(
                        f"models.{model}.reuse: {name} cannot be reused. It differs in {fault}.", code="reuse"
                    )
            if terms.reuse:
                found[model] = self._matching(model, terms.reuse)
        return found

    def _matching(self, model: str, named: Sequence[str]) -> Iterator[Source]:
        """Every sealed run of the release counts, oldest first, so that nobody can choose the one that suits them."""
        release = self._plan.release_of(model)
        for name in self._session.naming([release]):
            if name == self._plan.amends or not documents(self._session, name, self.log_size, sealed=True):
                continue
            source = self.read(name)
            if name in named or (
                self._is_same_benchmark(source)
                and not self._fault(model, source)
                and not source.won_by(source.model_of(release))
            ):
                yield source

    def _is_same_benchmark(self, source: Source) -> bool:
        """Bare ids such as 1 to 100 may be those of any benchmark, so more than some equal ids must say so."""
        dataset = self._plan.dataset.name
        return bool(
            content_columns(self._items.columns)
            or source.ledger.opening.whole_item_root == self._items.root
            or (dataset and dataset == source.ledger.plan.dataset.name)
        )

    def _fault(self, model: str, source: Source) -> str | None:
        if not source.ledger.sealed:
            raise Refused(
                f"models.{model}.reuse: {source.name} is still open. Finish or abandon it first.",
                code="reuse",
            )
        return mismatch(self._plan, model, source) or self.other_content(source)

    def other_content(self, source: Source) -> str | None:
        opening = source.ledger.opening
        if opening.whole_item_root not in self._other_content:
            self._other_content[opening.whole_item_root] = self._compare(
                opening.whole_items(self._session.blob)
            )
        return self._other_content[opening.whole_item_root]

    @cached_property
    def _row_of(self) -> dict[tuple[str, str], int]:
        return {key: row for row, key in enumerate(self._items.keys)}

    def _compare(self, other: Items) -> str | None:
        keys = enumerate(other.keys)
        shared = [(self._row_of[key], row) for row, key in keys if key in self._row_of]
        if not shared:
            return "items: it has none of this plan's"
        for column in sorted({*content_columns(self._items.columns), *content_columns(other.columns)}):
            own, theirs = (each.columns.get(column) or [""] * len(each) for each in (self._items, other))
            for mine, row in shared:
                if own[mine] != theirs[row]:
                    return f"content: item {other.ids[row]!r} had another {column}"
        return None


def documents(session: Session, name: str, log_size: int, *, sealed: bool = False) -> list[Record]:
    """Return the documents of an earlier experiment that reuse reads, or only its seal."""
    records = session.records(name, ("seal",) if sealed else SOURCE_KINDS)
    return [record for record in records if record.entry.index < log_size]


def pinned_earlier(session: Session, its_digest: str) -> bytes:
    """Return a table of results that an earlier registration pinned, such as the one that a plan amends."""
    with suppress(CheckFailed):
        if (table := session.blob(its_digest)).startswith((b'{"task":"', b'{"item":"')):
            return table
    raise BadInput(
        f"The registry has no results with the digest {its_digest}. Name their file in the model's `results`."
    )
