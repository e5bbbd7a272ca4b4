"""What an operator asks of the database. Nothing here writes."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext, suppress

import bson
from pymongo.errors import ExecutionTimeout

from listener.config.query import conditions
from listener.errors import Refused
from listener.keys import Key, split
from listener.store.hints import Hints
from listener.store.layout import (
    NOT_HELD,
    STATES,
    UNPARKED,
    Layout,
    by_keys,
    by_retry_keys,
    keys_in,
    order_key,
    order_keys_in,
)
from listener.store.ledger import fields_of
from listener.store.mongo import Collection, Document, patiently

HURRY_MS = 300
ERROR_SAMPLE = 1000  # waiting documents, and as many dead ones


class Reports:
    def __init__(self, layout: Layout, hints: Hints) -> None:
        self._layout, self._mongo, self._hints = layout, layout.mongo, hints

    async def counts(self, controls: int, *, hurry: bool) -> tuple[dict[str, int], list[str]]:
        """In a `hurry`, a count that takes too long is worked out from the retry collection's
        size where that can be done. Also returns the names of those."""
        layout = self._layout
        # Leaving out the control documents by their ids would make the server fetch every one.
        queries: dict[str, tuple[Collection, Document]]
        queries = {"owed": (layout.orders, layout.owed), "waiting": (layout.retries, UNPARKED)}
        queries |= {state: (layout.retries, STATES[state]) for state in ("dead", "held")}
        found = await asyncio.gather(*(self._count(*query, hurry) for query in queries.values()))
        counts = {name: n for name, n in zip(queries, found, strict=True) if n is not None}
        slow = [name for name in queries if name not in counts]
        # One state is what the others leave, and then the retry documents stand for what is owed.
        estimated = [name for name in slow if name != "owed"][:1]
        estimated += ["owed"] if estimated and "owed" in slow else []
        for name in slow:
            if name not in estimated:
                counts[name] = await self._count(*queries[name], False) or 0
        if estimated:
            total = await self._count(layout.retries, {}, False) or 0
            counts[estimated[0]] = total - sum(counts.get(state, 0) for state in STATES)
            counts.setdefault("owed", total - controls)
        counts["waiting"] -= controls
        return {name: max(0, count) for name, count in counts.items()}, estimated

    async def _count(self, collection: Collection, query: Document, hurry: bool) -> int | None:
        """The count command takes half the time of `count_documents`, and none with no query."""
        try:
            async with self._mongo.session() as session:
                with suppress(ExecutionTimeout), nullcontext() if hurry else patiently():
                    reply = await self._mongo.db.command(
                        "count",
                        collection.name,
                        query=query,
                        session=session,
                        maxTimeMS=HURRY_MS if hurry else 0,
                    )
                    return int(reply["n"])
        except Refused:
            if query is not self._layout.owed:
                raise
            scan = self._hints.scan(collection, self._layout.maybe_owed)
            return sum([len(await self._hints.refine(keys)) async for keys in scan])
        return None

    async def oldest_failure(self) -> float | None:
        found = await self._mongo.find_raw(
            self._layout.retries,
            {"firstTs": {"$gt": 0}} | NOT_HELD,
            projection={"_id": False, "firstTs": True},
            sort=[("firstTs", 1)],
            limit=1,
        )
        return float(str(bson.decode(found)["firstTs"])) / 1000 if found else None

    async def errors(self, state: str) -> dict[str, int]:
        pipeline: list[Document] = [
            {"$match": STATES[state]},
            {"$limit": ERROR_SAMPLE},
            {"$match": {"lastError": {"$type": "string"}}},
            {"$sortByCount": "$lastError"},
        ]
        async with self._mongo.session() as session:
            rows = await self._layout.retries.aggregate(pipeline, session=session).to_list(None)
        return {str(row["_id"]): row["count"] for row in rows}

    async def retries(self, state: str, most: int) -> list[tuple[Key, Document]]:
        found = await self._mongo.find_raw(
            self._layout.retries, STATES[state], projection={"docId": False}, limit=most
        )
        keyed = [(Key.leading(document), document) for document in split(found)]
        return [(order_key(key), fields_of(key, document)) for key, document in keyed]

    async def known(self, keys: Sequence[Key]) -> list[Key]:
        """Those that have an order, a retry document or a receipt."""
        layout, find = self._layout, self._mongo.find_raw
        orders, retries, receipts = await asyncio.gather(
            find(layout.orders, by_keys(keys), projection=["_id"]),
            find(layout.retries, by_retry_keys(keys), projection=["_id"]),
            find(layout.receipts, by_keys(keys), projection=["_id"]),
        )
        return list(dict.fromkeys(keys_in(orders) + order_keys_in(retries) + keys_in(receipts)))

    async def search(self, query: Document, most: int) -> list[Key]:
        with patiently():
            found = await self._mongo.find_raw(
                self._layout.orders, query, projection=["_id"], limit=most
            )
        return keys_in(found)

    async def matching(self, keys: Sequence[Key], query: Document) -> list[Key]:
        return (await self._hints.matching(keys, query))[0]

    async def failing_conditions(self, key: Key) -> list[Document]:
        parts = list(conditions(self._layout.trigger.when))
        met = await asyncio.gather(*(self.matching([key], part) for part in parts))
        return [part for part, found in zip(parts, met, strict=True) if not found]

    async def documents(self, key: Key) -> list[Document | None]:
        """The order, its retry document and its receipt."""
        layout, find = self._layout, self._mongo.find_raw
        found = await asyncio.gather(
            find(layout.orders, by_keys([key])),
            find(layout.retries, by_retry_keys([key]), projection={"docId": False}),
            find(layout.receipts, by_keys([key])),
        )
        order, retry, receipt = (fields_of(Key.leading(d), d) if d else None for d in found)
        return [order, retry, receipt if receipt and layout.is_ours(receipt) else None]

    async def in_state(self, state: str, also: Document) -> AsyncIterator[list[Key]]:
        async for keys in self._hints.scan(self._layout.retries, STATES[state] | also):
            yield [order_key(key) for key in keys]

    async def unqueued(self) -> int:
        """How many owed orders have no retry document."""
        return sum([len(keys) async for keys in self._hints.owed()])
