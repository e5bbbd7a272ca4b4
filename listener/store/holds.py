"""Parks the orders that were owed before the listener came, so that they are not mailed."""

import asyncio
import math
from collections.abc import Callable

from bson import ObjectId, Timestamp

from listener.errors import SnapshotGone, Unavailable
from listener.store.hints import Hints
from listener.store.layout import ALLOW_RETRYS, HELD, MARKER, Layout
from listener.store.ledger import Ledger, now_ms, retry_document
from listener.store.mongo import Document, explained, patiently
from listener.store.server import require_own_retries

Progress = Callable[[int], object]
FORMAT = 1


class Holds:
    def __init__(self, layout: Layout, hints: Hints, ledger: Ledger) -> None:
        self._layout, self._mongo = layout, layout.mongo
        self._hints, self._ledger = hints, ledger

    async def start(self, progress: Progress) -> int:
        """Brings the marker up to date with the settings. Returns 0 if it was so already, or
        else how many orders are held, counting those of an attempt that was cut off."""
        documents = await self._layout.control_documents()
        if self._layout.read_controls(documents).started:
            return 0
        self._hints.indexed = False  # the index may have gone with the marker
        marker = documents.get(MARKER)
        # After a crash halfway, orders paid since the first try still count as new.
        resumed = marker is not None and marker.get("subject") == self._layout.subject
        at = marker.get("at") if marker and resumed else self._mongo.time
        if marker is None:
            await self._let_a_wipe_end()
            await require_own_retries(self._layout)
            await self._ledger.insert_new(self._layout.retries, [{"_id": ALLOW_RETRYS}])
        run, held = ObjectId(), 0

        def count(more: int) -> None:
            nonlocal held
            held += more
            progress(held)

        while True:
            at = at if isinstance(at, Timestamp) else self._mongo.time
            fields = {"format": FORMAT, "subject": self._layout.subject, "at": at, "run": run}
            await self._mark({}, fields | {"complete": False}, upsert=True)
            try:
                if self._layout.trigger.start == "from_now":
                    await self.hold("owed before the listener's first start", count, at)
                break
            except SnapshotGone:
                at = None
        with explained(), patiently():
            held = await self._layout.retries.count_documents(HELD)
        if not await self._mark({"run": run}, {"complete": True}):
            raise Unavailable("The retry collection was emptied during the hold. Starting again.")
        return held

    async def hold(self, reason: str, progress: Progress, at: Timestamp | None = None) -> int:
        """Holds the orders that have no retry document and were owed `at` that time, or now."""
        fields = {"type": self._layout.trigger.name, "attempt": 0, "ts": now_ms()}
        fields |= {"fireRetry": False, "lastError": reason} | HELD
        held = 0
        while True:
            added = skipped = 0
            async for keys in self._hints.scan(self._layout.orders, self._layout.maybe_owed, at):
                unknown = await self._hints.without_retry(keys)
                new = await self._hints.refine(unknown, at)
                documents = [retry_document(key, fields) for key in new]
                await self._ledger.insert_new(self._layout.retries, documents)
                added, skipped = added + len(new), skipped + len(keys) - len(unknown)
                progress(len(new))
            held += added
            # A wipe that is still under way deletes documents that this pass found and skipped.
            if not (at and added and skipped):
                return held
            await self._let_a_wipe_end()

    async def _let_a_wipe_end(self) -> None:
        """A deleteMany also deletes what is written while it runs, so it and a hold could keep
        each other going for ever."""
        before = math.inf
        with explained():
            while 0 < (size := await self._layout.retries.estimated_document_count()) < before:
                before = size
                await asyncio.sleep(1)

    async def _mark(self, query: Document, fields: Document, *, upsert: bool = False) -> bool:
        async with self._mongo.session() as session:
            result = await self._layout.retries.update_one(
                {"_id": MARKER} | query, {"$set": fields}, upsert=upsert, session=session
            )
        return result.matched_count == 1
