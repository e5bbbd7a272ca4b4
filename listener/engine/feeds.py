"""Fills the queue. A feed is a change stream, and a scan for what the stream did not tell.

A stream is prompt but dear: the server reads every write for it, our own too, and a key costs ten
times what it does from a scan. So in a rush a feed closes its stream and scans often instead.
Opening a stream always asks for a scan, so nothing falls between the two.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any

from listener.engine.queue import ROOM, Lane, Queue
from listener.keys import Key

if TYPE_CHECKING:
    from listener.events import Events
    from listener.store.hints import Changes, Hints

RESCAN_GAP, RESCAN_SHARE = 1.0, 0.02  # seconds apart at least; share of the time at most
RUSH = 500  # keys in a second. The rush is over at half of that
RUSH_GAP, RUSH_SHARE = 0.05, 0.15
CHEAP_SCAN, LONG_SCAN = 0.2, 10.0
# A query costs the server as much as twenty keys in it. So when events come in groups, the stream
# waits this long for each before it asks again, and the batches grow. A lone event never waits.
GATHER, GATHER_MOST = 0.005, 0.05


class Feed:
    def __init__(
        self,
        name: str,
        watch: Callable[[Any], AsyncGenerator["Changes"]],
        scan: Callable[[], AsyncGenerator[list[Key]]],
        lanes: tuple[Lane, Lane],
        hints: "Hints",
        queue: Queue,
        events: "Events",
    ) -> None:
        self.name, self._hints, self._watch, self._scan = name, hints, watch, scan
        self._stream_lane, self._scan_lane = lanes
        self._queue, self._events = queue, events
        self.scan_wanted = asyncio.Event()
        self.scans = 0
        self._rushing = False
        self._advanced = time.monotonic()  # infinite while we keep the stream waiting
        self._scan_began = self._scan_cost = math.inf

    def stalled_for(self) -> float:
        return max(0, time.monotonic() - self._advanced)

    async def follow_stream(self) -> None:
        while True:
            if await self._events.persist(f"{self.name} stream", self._follow):
                self._advanced, self._rushing = math.inf, True
                await self._scan_through_rush()
                self._advanced, self._rushing = time.monotonic(), False

    async def _follow(self) -> bool:
        """Returns when the stream is to start again from the present: True if after a rush."""
        start = await self._hints.mark()
        self.scan_wanted.set()
        lane, second, before = self._stream_lane, time.monotonic(), self._traffic()
        async with aclosing(self._watch(start)) as stream:
            async for changes in stream:
                self._events.recovered(f"{self.name} stream")
                now = time.monotonic()
                if changes.advanced:
                    self._advanced = now
                for key, since in changes.keys:
                    self._queue.add(lane, key, since)
                busy = self._traffic() - before >= RUSH * max(1, now - second)
                if now - second > 1:
                    second, before = now, self._traffic()
                if busy and self._scans_suffice() and await self._buries_none(changes):
                    return True
                behind = self._queue.is_full(lane) or len(changes.keys) >= ROOM // 2
                # A burst becomes backlog, so that the next order does not wait behind it. But
                # once a backlog is long, that would bury new orders in it.
                short = lane is Lane.NEW and now - self._scan_began < LONG_SCAN
                if behind and short and await self._buries_none(changes):
                    self._queue.forget(lane)
                    return False
                if self._queue.is_full(lane):
                    self._advanced = math.inf
                    await self._queue.room(lane)
                    self._advanced = time.monotonic()
                await asyncio.sleep(min(GATHER * (len(changes.keys) - 1), GATHER_MOST))
        return False

    async def _buries_none(self, changes: "Changes") -> bool:
        """A payment among many other writes must not go to the end of a backlog with them."""
        if self._stream_lane is not Lane.NEW or not self._queue.lanes[self._scan_lane]:
            return True
        return await self._hints.mostly_match([key for key, _ in changes.keys])

    def _traffic(self) -> int:
        """Retries can wait for a scan whenever the listener is busy; new orders only when they
        are what it is busy with."""
        added = self._queue.added
        return added[Lane.NEW] if self._stream_lane is Lane.NEW else sum(added)

    def _scans_suffice(self) -> bool:
        if self._stream_lane is Lane.NEW and self._queue.is_full(self._scan_lane):
            return False
        return self._scan_cost < CHEAP_SCAN

    async def _scan_through_rush(self) -> None:
        found = RUSH
        while found >= RUSH // 2:
            before, until = sum(self._queue.added), time.monotonic() + 1
            while time.monotonic() < until:
                if not self._scans_suffice():
                    return
                self.scan_wanted.set()
                await asyncio.sleep(max(RUSH_GAP, self._scan_cost / RUSH_SHARE))
            found = sum(self._queue.added) - before

    async def keep_scanning(self) -> None:
        await self.scan_wanted.wait()
        while True:
            self.scan_wanted.clear()
            await self._events.persist(f"{self.name} scan", self._scan_once)
            while not self.scan_wanted.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(max(RESCAN_GAP, self._scan_cost / RESCAN_SHARE)):
                        await self.scan_wanted.wait()
                if not self._queue.lanes[self._scan_lane]:
                    break

    async def _scan_once(self) -> None:
        self._scan_began = began = time.monotonic()
        since, waited = time.time(), 0.0
        # A key that is being sent is nearly always found only because its outcome is not stored
        # yet. But a retry can have been fired again since, so the scan behind a stream keeps it.
        ignored = self._queue.sent if self._rushing or self._stream_lane is Lane.NEW else ()
        async with aclosing(self._scan()) as scan:
            async for keys in scan:
                self._events.recovered(f"{self.name} scan")
                waited -= time.monotonic()
                await self._queue.room(self._scan_lane)
                waited += time.monotonic()
                for key in keys:
                    if key not in ignored:
                        self._queue.add(self._scan_lane, key, since)
        self._scan_began, self._scan_cost = math.inf, time.monotonic() - began - waited
        self.scans += 1
