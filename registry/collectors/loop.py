"""The one collecting loop: take trials, log them, run them, store the endings, and look when a look is ready."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice
from typing import TypedDict, TypeVar

from optstop_engine.outcome import ENDED
from plans import BadInput, LooksealError, Refused
from registry.collectors.courier import Courier
from registry.collectors.guards import Budget, Streaks, log
from registry.collectors.job import Ending, Job, Lost, ModelChanged, Totals, Unsent, printable
from registry.collectors.journal import Row, key_of, shows_working
from registry.collectors.pause import Pause
from registry.ledger.status import ExperimentStatus
from registry.ledger.trials import Trial
from registry.protocol.collecting import Next, Request

T = TypeVar("T")
Work = Callable[[Request], Awaitable[Ending]]

LEASE_S = 30.0
"""A collector that has not been heard from for this long is taken for dead."""
GRACE_S = 4.0
"""The wait before a dead one's attempts are taken over. If the registry was down, it is back within this."""
PATIENCE_S = 75.0
"""Other collectors may show no progress for this long."""
TICK_S = 0.5
QUICK_S = 0.5
"""Calls that are quicker than this would spend too much of their time waiting to be logged one by one."""
MAX_BATCH = 1000
MAX_CONCURRENCY = 4096


class Options(TypedDict, total=False):
    concurrency: int
    """The most attempts in flight at once."""
    ahead: int
    """The most trials of later looks that start while a look waits for its last ones. A stop wastes them."""
    max_cost: float | None
    """Start nothing that could take the experiment's total cost past this."""
    max_failures: int
    """Stop after this many failures in a row by one model, without counting them. 0 counts every failure."""
    lost: bool
    """Take over all open attempts now, without waiting to see that their collector is gone."""
    store_answers: bool
    """False leaves the replies out of the registry, and keeps them in the run's folder."""
    progress: Callable[[Totals], None] | None


class Collected(ExperimentStatus):
    run: Totals


class Collector:
    def __init__(
        self,
        job: Job,
        work: Work,
        *,
        concurrency: int = 1,
        ahead: int = 0,
        max_cost: float | None = None,
        max_failures: int = 10,
        lost: bool = False,
        store_answers: bool = True,
        progress: Callable[[Totals], None] | None = None,
    ) -> None:
        if not 1 <= concurrency <= MAX_CONCURRENCY:
            raise BadInput(f"concurrency must lie in 1..{MAX_CONCURRENCY}, not {concurrency}.")
        if min(ahead, max_failures) < 0 or not (max_cost is None or max_cost >= 0):
            raise BadInput("ahead, max_cost and max_failures cannot be negative.")
        self.job, self.registry, self.totals, self.work = job, job.registry, job.totals, work
        self.concurrency, self.ahead, self.take_over, self.progress = concurrency, ahead, lost, progress
        self._budget, self._failures = Budget(max_cost), Streaks(job, max_failures)
        self._pause = Pause(job, active=max_failures > 0)
        self._courier = Courier(job, store_answers=store_answers)
        self._queue: deque[Trial] = deque()
        """The trials that are reserved, and not yet logged."""
        self._due = 0
        """How many of those are for the next look. The rest are ahead of it."""
        self._ready: deque[Request] = deque()
        """The attempts that are logged, and about to start."""
        self._budgeted: set[str] = set()
        """The spending cap had room for these attempts when they were logged, so they start."""
        self._unaffordable: str | None = None
        """The spending cap had no room for the next trial, which is this model's."""
        self._running: set[asyncio.Task[None]] = set()
        self._lost: list[tuple[Request, Lost]] = []
        self._error: BaseException | None = None
        self._wake = asyncio.Event()
        self._started = self._renewed = self._reserved = self._last_ending = time.monotonic()
        self._call_s, self._exchange_s = QUICK_S, 0.0
        """Running means of the seconds that an attempt and an exchange with the registry take."""
        self._waiting: tuple[object, float] | None = None
        self._taken_ahead = 0
        self._nothing_to_take = self._ended = self._queue_is_old = False

    async def run(self) -> Collected:
        """Collect until the experiment is sealed or the job is stopped. The job's journal must be open."""
        try:
            await self._resume()
            while self._running or not self._ending:
                self._wake.clear()
                await self._exchange()
                if not self._running and not self._lost:
                    self._when_idle()
                self._report()
                if self._running or self._waiting:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._wake.wait(), TICK_S)
            await self._leave()
            if isinstance(self._error, Refused) and self._error.code == "cost_cap":
                await self._call(self.registry.note_cost_cap)
        except Exception as error:
            self.job.stopping = True  # what is in flight is paid for, so let it reach the journal
            await asyncio.gather(*self._running)
            self._failures.settle(ending=True)
            if getattr(error, "code", None) not in ("unreachable", "storage"):
                with suppress(LooksealError):
                    await self._leave()
            raise
        finally:
            self.job.stopping = True
            for task in self._running:
                task.cancel()
        self._report()
        if self._error:
            raise self._error
        return Collected(**dict(await self._call(self.registry.status)), run=self.totals)

    @property
    def _ending(self) -> bool:
        return self._ended or self.job.stopping

    async def _call(self, method: Callable[..., T], *args: object, **kwargs: object) -> T:
        return await asyncio.to_thread(method, self.job.experiment, *args, **kwargs)

    def _stop(self, error: BaseException) -> None:
        self._error, self.job.stopping = self._error or error, True

    def _report(self) -> None:
        self.totals.seconds, self.totals.in_flight = time.monotonic() - self._started, len(self._running)
        if self.progress:
            self.progress(self.totals)

    # The registry's side

    async def _resume(self) -> None:
        journal = self.job.journal
        self._failures.take_back_unproven()
        self.totals.recovered += len(journal.results)
        await asyncio.to_thread(self._courier.deliver, self._storable())
        status = await self._call(self.registry.status)
        self._catch_up(status)
        if self._ended:
            journal.forget(journal.held)
            return
        if reason := self._pause.at(status):
            self._stop(reason)
        await self._call(self.registry.check_key)
        self.job.learn_served_models(status)
        earlier = sorted({*journal.claims, *journal.held.values()})
        await self._take_over(earlier_claims=earlier, lost=self.take_over)
        journal.forget(journal.held.keys() - set(map(key_of, self._ready)))
        journal.claim(self._courier.claim)

    async def _take_over(self, **which: object) -> None:
        """Take on open attempts. Any call may have been made for one that the journal cannot vouch for."""
        journal = self.job.journal
        taken = await self._call(self.registry._take_over, self._courier.claim, lease=LEASE_S, **which)
        self._courier.receive(taken.recalled)
        journal.proven.update(taken.working)
        answered = {call.owner for call in journal.calls.values() if call.artifact}
        for attempt in taken.attempts:
            if attempt.request_id is None:  # it was handed in by hand, so nothing says how to look it up
                continue
            key = key_of(attempt)
            vouched = (
                key in journal.held and journal.held[key] == attempt.claim and key not in journal.doubted
            )
            if not vouched:
                self.job.doubted.add(attempt.request_id)
            journal.logged(attempt, attempt.request_id, requested=vouched and attempt.status == "requested")
            self.totals.recovered += attempt.request_id in answered
            self._ready.append(Request(**dict(attempt), send=vouched))

    async def _leave(self) -> None:
        """Store what is left, and give back what was refused or never sent, for any collector to run."""
        self._failures.settle(ending=True)
        reply = await self._courier.exchange(self._storable(), list(self.job.journal.requested))
        if self._lost:
            await self._settle_lost()
        if reply.state == "LOOK_READY":
            await self._look()

    def _catch_up(self, status: ExperimentStatus) -> None:
        self._ended |= status.state in ENDED
        self.totals.looks = status.looks
        self._budget.catch_up(status)

    def _storable(self) -> dict[str, Row]:
        withheld = self._failures.withheld
        return {key: row for key, row in self.job.journal.results.items() if key not in withheld}

    async def _exchange(self) -> None:
        """Store the endings, log the trials that take their places, and reserve more, all in one commit."""
        journal, began = self.job.journal, time.monotonic()
        rows, back = self._storable(), self._stalled()
        trials = self._to_log()
        reserve, state = self._to_reserve(), None
        if rows or back or trials or reserve or journal.unstored_calls or began - self._renewed > LEASE_S / 6:
            journal.hold(trials, self._courier.claim)
            ahead = max(0, self.ahead - self._taken_ahead)
            reply = await self._courier.exchange(
                rows, back, trials=trials, reserve=reserve, ahead=ahead, lease=LEASE_S
            )
            self._renewed, state = began, reply.state
            self._exchange_s += (time.monotonic() - began - self._exchange_s) / 4
            self._ended |= state in ENDED
            self._on_logged(trials, reply.requests)
            answered = {call.owner for call in reply.recalled.calls if call.artifact}
            self.totals.recovered += sum(request.request_id in answered for request in reply.requests)
            if reply.next and reserve:
                await self._on_reserved(reply.next, reserve)
        self._start()
        if self._lost:
            await self._settle_lost()
        if state == "LOOK_READY":
            await self._look()

    def _on_logged(self, trials: list[Trial], requests: list[Request]) -> None:
        mine = [request for request in requests if request.send]
        for request in mine:
            self.job.journal.logged(request, request.request_id)
        if len(mine) < len(trials):
            self.job.journal.forget({*map(key_of, trials)} - {*map(key_of, mine)})
        self._ready += mine
        self._budgeted = {request.request_id for request in mine[: self.concurrency - len(self._running)]}

    async def _on_reserved(self, found: Next, wanted: int) -> None:
        self._queue, self._due = deque(found.trials), found.awaited.unsent - found.leased
        self._reserved, self._queue_is_old = time.monotonic(), False
        self._nothing_to_take = len(found.trials) < wanted
        if found.look and found.look > self.totals.looks + 1:  # another collector took a look
            self.totals.looks, self._taken_ahead = found.look - 1, 0
        if self._queue and len(self._running) + len(self._ready) < self.concurrency:
            self._wake.set()
        await self._watch_others(found)

    async def _settle_lost(self) -> None:
        lost, self._lost = self._lost, []
        rows = [self.job.unknown_row(request, str(why)) for request, why in lost]
        self.job.journal.lost(request.request_id for request, why in lost if why.final)
        await self._call(self.registry.ingest, rows)
        still_open = {each.request_id for each in await self._call(self.registry.reconcile)}
        self._ready.extendleft(request for request, why in lost if not why.final)
        by_evidence = defaultdict(list)
        for request, why in lost:
            if why.final and request.request_id in still_open:
                by_evidence[printable(str(why))].append(request.request_id)
        for evidence, ids in by_evidence.items():
            self.totals.censored += len(await self._call(self.registry.censor, evidence, request_ids=ids))
        self.job.journal.forget(key_of(request) for request, why in lost if why.final)
        self._start()
        self._wake.set()

    async def _look(self) -> None:
        watched = self._pause.active and not self.totals.looks
        if watched and (reason := self._pause.at(await self._call(self.registry.status))):
            self._stop(reason)
            return
        with suppress(Refused):  # another collector was quicker
            self._catch_up(await self._call(self.registry.look))
        self._taken_ahead, self._due, self._unaffordable = 0, len(self._queue), None
        self._queue_is_old, self._nothing_to_take = True, False
        self._wake.set()

    @property
    def _spare(self) -> int:
        """The number of attempts to log before they have a place, so that quick calls seldom wait for a commit."""
        call, exchange = max(self._call_s, 1e-4), self._exchange_s
        if call >= QUICK_S:
            return 0
        # More are logged when half are left, which must outlast an exchange. Instant calls get larger batches.
        cover = exchange * (3 if call > exchange else 8)
        spare = min(int(self.concurrency * cover / call), MAX_BATCH)
        return spare if self._budget.may_queue(spare + self.concurrency) else 0

    def _stalled(self) -> list[str]:
        """Return the keys of the spare attempts once calls have ceased to end, so that a kill cannot lose them."""
        if time.monotonic() - self._last_ending < QUICK_S:
            return []
        self._call_s, journal = max(self._call_s, QUICK_S), self.job.journal
        spare = {key_of(each): each for each in self._ready if each.request_id not in journal.senders}
        keys = [key for key in spare if key in journal.requested and len(self._running) == self.concurrency]
        for key in keys:
            self._ready.remove(spare[key])
        self._queue_is_old |= bool(keys)
        return keys

    def _to_log(self) -> list[Trial]:
        busy = len(self._running) + len(self._ready)
        room = 0 if self._ending or self._failures.failing else self.concurrency + self._spare - busy
        first = list(islice(self._queue, max(0, room)))
        trials = self._budget.affordable(first, busy)
        self._unaffordable = first[0].model if first and not trials else None
        for _ in trials:
            self._queue.popleft()
        self._taken_ahead += max(0, len(trials) - self._due)
        self._due = max(0, self._due - len(trials))
        return trials

    def _to_reserve(self) -> int | None:
        """Return how many trials the queue should hold, if it is time to ask."""
        enough = self.concurrency + self._spare
        may_have_more = (
            not (self._nothing_to_take and self._running) or time.monotonic() - self._reserved > TICK_S
        )
        low = len(self._queue) < enough and may_have_more
        return 2 * enough + 8 if (low or self._queue_is_old) and not self._ending else None

    async def _watch_others(self, found: Next) -> None:
        mine = self._running or self._ready or self._lost or self.job.journal.results
        if mine or found.trials or self._ended or found.state == "LOOK_READY":
            self._waiting = None
            return
        awaited = found.awaited
        position = (found.look, awaited.unsent, awaited.requested, awaited.unknown)
        if self._waiting is None:
            log.info("Look %s waits for the attempts of another collector.", found.look)
        if self._waiting is None or self._waiting[0] != position:
            self._waiting = position, time.monotonic()
            return
        waited = time.monotonic() - self._waiting[1]
        if awaited.unknown and waited > GRACE_S:
            await self._take_over(orphans=True)
        if self._ready:
            log.warning(
                "A collector is gone. Its %s open attempts are looked up, or censored.", len(self._ready)
            )
            self._waiting = None
        elif waited > PATIENCE_S:
            self._stop(
                Refused(
                    f"Look {found.look} waits for {sum(position[1:]):,} trials that another collector holds. Run "
                    "again when it has ended. If they were requested by hand and nobody will hand them in, run with "
                    "--lost (lost=True), which looks them up or censors them.",
                    code="not_ready",
                )
            )

    # The attempts' side

    def _start(self) -> None:
        while self._ready and len(self._running) < self.concurrency and self._may_start():
            task = asyncio.create_task(self._attempt(self._ready.popleft()))
            self._running.add(task)
            task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and task.exception():  # as from sys.exit in a user's function
            self.job.stopping = True
        self._start()
        if not self._running or len(self._ready) <= self._spare // 2:
            self._wake.set()

    def _may_start(self) -> bool:
        return not (self._ending or self._failures.failing) and self._affordable

    @property
    def _affordable(self) -> bool:
        request = self._ready[0]
        return request.request_id in self._budgeted or self._budget.allows(request.model, len(self._running))

    async def _attempt(self, request: Request) -> None:
        began = time.monotonic()
        try:
            ending = await self._ending_of(request)
            self.job.journal.finished(request, self.job.row(request, request.request_id, ending))
        except Unsent:
            pass
        except Lost as lost:
            self._lost.append((request, lost))
            if not lost.final:
                self._failures.lost(request.model, str(lost), began)
        except Exception as error:
            self._stop(error)
        else:
            self._count(request, ending, began)

    async def _ending_of(self, request: Request) -> Ending:
        try:
            ending = await self.work(request)
            self.job.require_same_model(request.model, ending.served_model)
        except ModelChanged as changed:
            if changed.model == request.model:
                self.job.journal.unanswered(request.request_id)
            # One receipt records the change. The other trials run again once the registered model is back.
            if not changed.first:
                raise
            self._stop(changed)
            ending = changed.ending(request.model)
        finally:
            resends = self.job.resends.pop(request.request_id, 0)
            self.totals.resent += resends
        return ending.model_copy(update={"resends": resends}) if resends else ending

    def _count(self, request: Request, ending: Ending, began: float) -> None:
        if reason := self._pause.after(request, ending):
            self._stop(reason)
        self._last_ending = time.monotonic()
        took = self._last_ending - began
        self._call_s = took if self._call_s == QUICK_S else self._call_s + (took - self._call_s) / 8
        self.totals.add(ending)
        self._budget.pay(request.model, ending.cost)
        if not shows_working(ending.status, ending.cause):
            self._failures.failed(request, ending.detail or ending.note or "no score")
            return
        self._failures.worked(request.model, began)
        unpriced = ending.cost is None and ending.status != "failed" and not ending.prepaid
        if unpriced and self._budget.cap is not None:
            self._stop(
                BadInput(f"A trial of {request.model} came with no cost, so the spending cap cannot be kept.")
            )

    def _when_idle(self) -> None:
        if self._ending:
            return
        # An ending that is not stored yet may complete a look, after which the next trial is not needed.
        stored = self.job.journal.results.keys() <= self._failures.withheld
        at_cap = stored and self._unaffordable and not self._budget.allows(self._unaffordable, 0)
        if at_cap or (self._ready and not self._affordable):
            self._stop(self._budget.refusal())
        elif (self._failures.failing or (self._nothing_to_take and not self._queue)) and (
            reason := self._failures.settle(ending=False)
        ):
            self._stop(reason)
