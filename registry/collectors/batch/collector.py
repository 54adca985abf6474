"""The collecting loop in rounds: log a round's trials, send their calls, wait, score what came back, and look."""

import asyncio
from contextlib import suppress
from typing import Unpack

from optstop_engine.outcome import ENDED
from optstop_engine.rounds import Rounds
from plans import BadInput, LooksealError, Refused
from registry.collectors.batch.desk import CLAIM, Desk, Overtaken
from registry.collectors.job import Ending, Job, Unsent
from registry.collectors.journal import key_of
from registry.collectors.loop import MAX_BATCH, TICK_S, Collector, Options, Work
from registry.ledger.trials import Trial
from registry.protocol.collecting import Request
from registry.protocol.exchange import GivenBack

POLL_S = 2.0
_LONGEST_POLL_S = 60.0
_MOST_TRIALS = 500_000
"""A larger round goes out in parts, one after another."""
_PAGE = 20_000
_FRUITLESS = 3


class BatchCollector(Collector):
    """A collector that runs each attempt again whenever batches have ended, until it has all of its responses."""

    def __init__(
        self, job: Job, work: Work, desk: Desk, rounds: int, wait: bool, **options: Unpack[Options]
    ) -> None:
        super().__init__(job, work, **options)
        self._desk, self._rounds, self._waits, self._sizes = desk, rounds, wait, Rounds(job.plan)
        self._open: list[Request] = []
        """The round's attempts that had no ending when they were last listed."""
        self._priced: set[str] = set()
        self._poll_s = POLL_S
        self._sends: list[object] = []
        """What had come back at each of the latest sends for these attempts."""

    async def _exchange(self) -> None:
        try:
            if self._ready:  # what a live run left
                await self._work_through()
                self._desk.waiting.clear()
                await super()._leave()
                self.job.journal.forget(self.job.journal.held)
            elif await self._desk.poll():
                await self._wait()
            else:
                await self._advance()
        except (Overtaken, Unsent):
            self._desk.waiting.clear()

    async def _wait(self) -> None:
        if not (self._waits or self._desk.settling):
            round_ = self._desk.round
            super()._stop(
                Refused(
                    f"Round {round_.number} of at most {max(self._rounds, round_.number)} is with the provider. "
                    "The same command resumes, on any machine.",
                    code="pending",
                )
            )
        self._report()
        await self.job.wait(self._poll_s)
        self._poll_s = min(1.5 * self._poll_s, _LONGEST_POLL_S / (12 if self._desk.settling else 1))

    async def _advance(self) -> None:
        """Go on from a moment at which every batch has ended and been read."""
        desk = self._desk
        await self._list_attempts()
        self._ready += [each for each in self._open if key_of(each) not in self.job.journal.results]
        await self._work_through()
        if self._ending:
            return
        if desk.waiting and not desk.fault:
            await self._send()
            return
        desk.fault = desk.fault or self._failures.settle(ending=False)
        if not desk.fault:
            await self._store()
            self._open, self._sends = [], []
            await self._log_trials()
        if desk.fault or self._ended:
            await self._close()

    async def _list_attempts(self) -> None:
        journal = self.job.journal
        taken = await self._call(self.registry._take_over, self._courier.claim, earlier_claims=[CLAIM])
        self._courier.receive(taken.recalled)
        for call in taken.recalled.calls:  # the registry may have been told to keep no answers
            if (
                call.artifact
                and call.artifact not in taken.recalled.bodies
                and (body := self._desk.response(call.id))
            ):
                journal.write_response(call.artifact, body)
        journal.proven.update(taken.working)
        self._open = [Request(**dict(each), send=True) for each in taken.attempts]
        self._open.sort(key=lambda each: (each.epoch, each.item))  # or one model would seem to have run first
        for request in self._open:
            journal.logged(request, request.request_id, requested=False)

    async def _work_through(self) -> None:
        """Run the attempts that are ready, and store what they gave."""
        self._start()
        while self._running:
            self._wake.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), TICK_S)
            if max(len(self.job.journal.results), len(self.job.journal.unstored_calls)) >= MAX_BATCH:
                await self._store()
            self._report()
        await self._store()

    async def _store(self) -> None:
        if (rows := self._storable()) or self.job.journal.unstored_calls:
            await self._courier.exchange(rows)
        if self._lost:
            await self._settle_lost()

    async def _send(self) -> None:
        desk = self._desk
        self._sends = [*self._sends[-_FRUITLESS:], (desk.results, desk.round.most, len(self._open))]
        if self._sends.count(self._sends[0]) > _FRUITLESS:
            desk.fault = BadInput(
                f"{_FRUITLESS} batches in a row gave no result. Check the provider's status, and run again.",
                code="endpoint",
            )
            return
        self._poll_s = POLL_S
        await desk.send()

    async def _log_trials(self) -> None:
        """Take the looks that are ready, and log what the round still lacks, or else the next round."""
        desk = self._desk
        if (status := await self._call(self.registry.status)).state == "LOOK_READY":
            await self._look()
            return
        self._catch_up(status)
        if self._ended:
            return
        if status.looks >= desk.round.through:
            through = self._sizes.next_end(status, max(1, self._rounds - desk.round.number))
            await desk.save(number=desk.round.number + 1, through=through, open=True, batches=[])
        terms = {"limit": _MOST_TRIALS, "ahead": _MOST_TRIALS, "through": desk.round.through, "lease": 0}
        found = await self._call(self.registry.next, **terms)
        self._ended |= found.state in ENDED
        trials = self._within_cap(found.trials)
        if found.trials and not trials:
            desk.fault = self._budget.refusal()
        elif trials and not desk.round.open:
            await desk.save(open=True)
        for start in range(0, len(trials), _PAGE):
            await self._call(self.registry.request, trials[start : start + _PAGE], claim=CLAIM)
        await self._watch_others(found)

    def _within_cap(self, trials: list[Trial]) -> list[Trial]:
        firsts = {each.model: each for each in reversed(trials) if each.model not in self._priced}
        if self._budget.cap and firsts and self._budget.may_queue(len(firsts)):
            return list(firsts.values())  # one batch shows what each model costs
        return self._budget.affordable(trials, 0)

    async def _close(self) -> None:
        """Give back what has no ending, and forget the batches, whose answers the registry now has."""
        desk = self._desk
        self._failures.settle(ending=True)
        await self._store()
        await desk.save(batches=[])
        back = [GivenBack(request_id=each.request_id, claim=CLAIM, sent=True) for each in self._open]
        for start in range(0, len(back), _PAGE):
            await self._call(self.registry._exchange, CLAIM, give_back=back[start : start + _PAGE])
        self._open = []
        await desk.save(open=False)
        if desk.fault and not self._ended:
            super()._stop(desk.fault)

    async def _look(self) -> None:
        if not self._open and not self.job.interrupted:  # a seal would leave paid answers out of the record
            await super()._look()

    def _stop(self, error: BaseException) -> None:
        if isinstance(error, LooksealError):  # first store the other answers, which are paid for
            self._desk.fault = self._desk.fault or error
        else:
            super()._stop(error)

    def _count(self, request: Request, ending: Ending, began: float) -> None:
        self._priced.add(request.model)
        super()._count(request, ending, began)

    def _may_start(self) -> bool:
        return not self._ending

    def _when_idle(self) -> None:
        """Leave the reasons to stop to `_advance`."""
