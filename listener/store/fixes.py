"""The writes that only an operator makes."""

import datetime
import uuid
from collections.abc import Sequence

from bson import ObjectId

from listener.keys import Key
from listener.store.layout import DEAD, HELD, MARKER, NOT_HELD, PAUSE, Layout, by_retry_keys
from listener.store.ledger import Ledger, now_ms, retry_document
from listener.store.mongo import Document


class Fixes:
    def __init__(self, layout: Layout, ledger: Ledger) -> None:
        self._layout, self._mongo, self._ledger = layout, layout.mongo, ledger

    async def fire(self, keys: Sequence[Key]) -> int:
        """A dead order gets the whole of `give_up_after` again."""
        which = by_retry_keys(keys)
        revive = {"$set": {"fireRetry": True, "firstTs": now_ms()}, "$unset": {"parked": ""}}
        waiting = await self._update(which | {"$nor": [DEAD, HELD]}, {"$set": {"fireRetry": True}})
        return waiting + await self._update(which | DEAD, revive)

    async def release(self, keys: Sequence[Key]) -> int:
        """With no retry document, an owed order is new again. The marker asks for a scan."""
        released = await self._delete(by_retry_keys(keys) | HELD)
        await self._update({"_id": MARKER}, {"$set": {"release": ObjectId()}})
        return released

    async def hold(self, keys: Sequence[Key]) -> int:
        change = {"$set": HELD | {"fireRetry": False}, "$unset": {"firstTs": ""}}
        return await self._update(by_retry_keys(keys) | NOT_HELD, change)

    async def forget(self, keys: Sequence[Key]) -> None:
        await self._delete(by_retry_keys(keys))

    async def resend(self, key: Key) -> None:
        now = now_ms()
        fields = {"type": self._layout.trigger.name, "attempt": 0, "ts": now, "firstTs": now}
        fields |= {"fireRetry": True, "resend": str(uuid.uuid4())}
        await self.forget([key])
        await self._ledger.insert_new(self._layout.retries, [retry_document(key, fields)])

    async def pause(self) -> None:
        document = {"_id": PAUSE, "at": datetime.datetime.now(datetime.UTC)}
        await self._ledger.insert_new(self._layout.retries, [document])

    async def resume(self) -> None:
        await self._delete({"_id": PAUSE})

    async def _update(self, query: Document, change: Document) -> int:
        async with self._mongo.session() as session:
            result = await self._layout.retries.update_many(
                query, change, hint=[("_id", 1)], session=session
            )
        return result.matched_count

    async def _delete(self, query: Document) -> int:
        async with self._mongo.session() as session:
            result = await self._layout.retries.delete_many(
                query, hint=[("_id", 1)], session=session
            )
        return result.deleted_count
