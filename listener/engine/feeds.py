"""Fills the queue. A feed is a change stream, and a scan for what the stream did not tell."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from listener.engine.queue import Lane, Queue
from listener.keys import Key

if TYPE_CHECKING:
    from listener.events import Events
    from listener.store.hints import Changes

RESCAN_GAP = 1.0  # seconds, at least
RESCAN_SHARE = 0.02  # of the time, at most
LONG_SCAN = 10.0


@dataclass
class Feed:
    name: str
    mark: Callable[[], Awaitable[Any]]
    watch: Callable[[Any], AsyncGenerator["Changes"]]
    scan: Callable[[], AsyncGenerator[list[Key]]]
    stream_lane: Lane
    scan_lane: Lane
    queue: Queue
    events: "Events"

    scan_wanted: asyncio.Event = field(default_factory=asyncio.Event)
    scans: int = 0
    _advanced: float = field(default_factory=time.monotonic)
    _scan_began: float = math.inf

    def stalled_for(self) -> float:
        """Seconds since the stream last moved. Waiting for room is not a stall."""
        return max(0, time.monotonic() - self._advanced)

    async def follow_stream(self) -> None:
        while True:
            await self.events.persist(f"{self.name} stream", self._follow)

    async def _follow(self) -> None:
        start = await self.mark()
        self.scan_wanted.set()
        async with aclosing(self.watch(start)) as stream:
            async for changes in stream:
                self.events.recovered(f"{self.name} stream")
                for key, since in changes.keys:
                    self.queue.add(self.stream_lane, key, since)
                if changes.advanced:
                    self._advanced = time.monotonic()
                if not self.queue.is_full(self.stream_lane):
                    continue
                # A key costs a tenth as much from a scan, so a burst is left to one, and the
                # stream skips to the present. But not if that would put it behind a long backlog.
                long_scan = time.monotonic() - self._scan_began > LONG_SCAN
                if self.stream_lane is not self.scan_lane and not long_scan:
                    self.queue.forget(self.stream_lane)
                    return
                self._advanced = math.inf
                await self.queue.room(self.stream_lane)
                self._advanced = time.monotonic()

    async def keep_scanning(self) -> None:
        await self.scan_wanted.wait()
        while True:
            self.scan_wanted.clear()
            cost = await self.events.persist(f"{self.name} scan", self._scan)
            while not self.scan_wanted.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(max(RESCAN_GAP, cost / RESCAN_SHARE)):
                        await self.scan_wanted.wait()
                if not self.queue.lanes[self.scan_lane]:
                    break

    async def _scan(self) -> float:
        """Returns the seconds that it kept MongoDB busy."""
        self._scan_began = began = time.monotonic()
        since, waited = time.time(), 0.0
        async with aclosing(self.scan()) as scan:
            async for keys in scan:
                self.events.recovered(f"{self.name} scan")
                waited -= time.monotonic()
                await self.queue.room(self.scan_lane)
                waited += time.monotonic()
                for key in keys:
                    self.queue.add(self.scan_lane, key, since)
        self._scan_began = math.inf
        self.scans += 1
        return time.monotonic() - began - waited
