"""Parks the orders that were owed before the listener came, so that they are not mailed."""

from collections.abc import Callable

from bson import ObjectId, Timestamp

from listener.errors import SnapshotGone, Unavailable
from listener.store.hints import Hints
from listener.store.layout import ALLOW_RETRYS, HELD, MARKER, Layout
from listener.store.ledger import Ledger, now_ms, retry_document
from listener.store.mongo import Document
from listener.store.server import require_own_retries

Progress = Callable[[int], object]
FORMAT = 1


class Holds:
    def __init__(self, layout: Layout, hints: Hints, ledger: Ledger) -> None:
        self._layout, self._mongo = layout, layout.mongo
        self._hints, self._ledger = hints, ledger

    async def start(self, progress: Progress) -> int:
        """Brings the marker up to date with the settings. Returns how many orders this held."""
        documents = await self._layout.control_documents()
        if self._layout.read_controls(documents).started:
            return 0
        self._hints.indexed = False  # the index may have gone with the marker
        marker = documents.get(MARKER)
        if marker is None:
            await require_own_retries(self._layout)
            await self._ledger.insert_new(self._layout.retries, [{"_id": ALLOW_RETRYS}])
        # After a crash halfway, orders paid since the first try still count as new.
        resumed = marker is not None and marker.get("subject") == self._layout.subject
        at = marker.get("at") if marker and resumed else None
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

    async def _mark(self, query: Document, fields: Document, *, upsert: bool = False) -> bool:
        async with self._mongo.session() as session:
            result = await self._layout.retries.update_one(
                {"_id": MARKER} | query, {"$set": fields}, upsert=upsert, session=session
            )
        return result.matched_count == 1
