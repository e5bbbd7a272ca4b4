"""The right to send for one trigger.

The server's clock says when a lease has run out. The holder counts from before it asked, by its
own monotonic clock, so it always gives up first. It starts a request only if the request's whole
timeout fits in what is left, so no request of the old holder overlaps one of the new.

A holder that cannot reach MongoDB stops sending but keeps what it has to record. If its next
renewal succeeds, nobody held the lease in between and it carries on.
"""

import asyncio
import math
import os
import secrets
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from listener.errors import Problem

if TYPE_CHECKING:
    from listener.events import Events
    from listener.store.leases import Leases, Take

POLL = 0.4


class Lease:
    def __init__(self, leases: "Leases", seconds: float, timeout: float, events: "Events") -> None:
        self._leases, self._seconds, self._timeout, self._events = leases, seconds, timeout, events
        self._owner = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
        self._until = -math.inf
        self._patient_until = -math.inf
        self._rival_seen = -math.inf
        self.mine = False  # as far as we know; it may have run out
        self.asked = False

    def is_valid(self) -> bool:
        return time.monotonic() < self._until

    def covers_a_request(self) -> bool:
        return time.monotonic() + self._timeout < self._until

    async def acquire(self) -> None:
        while not await self._events.persist("lease", self._try_to_acquire):
            await asyncio.sleep(POLL)

    async def _try_to_acquire(self) -> bool:
        start = time.monotonic()
        try:
            # If the document vanished, its holder is still at work and will write it again.
            create = start > self._rival_seen + self._seconds
            take: Take = "expired" if start > self._patient_until else "released"
            owner = await self._claim(take, create, {})
        except Problem:
            self._patient_until = math.inf
            raise
        now = time.monotonic()
        # After an election the holder needs time to record its mails, though its lease ran out.
        # The driver can sit out an election without an error, so a slow answer counts as one.
        if self._patient_until == math.inf or now - start > 2:
            self._patient_until = now + self._seconds
        if owner and not self.mine:
            self._rival_seen = now
            self._events.standing_by(owner)
        self.asked = True
        return self.mine

    async def keep(self, note: Callable[[], dict[str, Any]]) -> None:
        """Renews the lease, and returns when it is lost."""
        while self.mine:
            await asyncio.sleep(min(1, (self._seconds - self._timeout) / 4))
            await self._events.persist("lease", lambda: self._claim(None, True, note()))

    async def release(self) -> None:
        self.mine, self._until = False, -math.inf
        await self._leases.release(self._owner)

    async def _claim(self, take: "Take | None", create: bool, note: dict[str, Any]) -> str | None:
        asked = time.monotonic()
        owner = await self._leases.claim(self._owner, self._seconds, take, create=create, note=note)
        self.mine = owner == self._owner
        self._until = asked + self._seconds if self.mine else -math.inf
        return owner
