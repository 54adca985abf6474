"""A plan's trials under its registered nonce."""

from functools import cached_property

import numpy as np
import polars as pl

from optstop_engine.arrays import Flags, Ints
from optstop_engine.design import Design
from optstop_engine.order import Order, candidate_first, epoch_sequences
from registry.ledger.bind import Binder, Bound


class Grid:
    def __init__(self, design: Design, nonce: bytes) -> None:
        self.design, self.plan, self.nonce = design, design.plan, nonce
        self._binder = Binder(design)

    def bind(self, rows: pl.DataFrame) -> Bound:
        """Place rows of results on the grid."""
        registered = (
            self.design.judged and self.plan.family and self.plan.family.display in ("registered", "none")
        )
        return self._binder.bind(rows, self.candidate_first if registered else None, self._epoch_places)

    @cached_property
    def order(self) -> Order:
        return Order.registered(self.design, [self.nonce])

    @cached_property
    def candidate_first(self) -> Flags:
        return candidate_first(self.design, self.nonce)

    @cached_property
    def epoch_sequences(self) -> Ints:
        """This holds the epoch, from 0, at each (item, slot) of the grid."""
        if self._shuffled:
            return epoch_sequences(self.design, self.nonce, self.design.epochs)
        return np.broadcast_to(np.arange(self.design.epochs), self.design.shape[1:3])

    @property
    def _shuffled(self) -> bool:
        return self.plan.shuffle_epochs and self.plan.epochs > 1

    @cached_property
    def _epoch_places(self) -> Ints | None:
        return np.argsort(self.epoch_sequences) if self._shuffled else None
