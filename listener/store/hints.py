"""Where keys come from: the two change streams and the two scans."""

import re
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from bson import Timestamp
from bson.raw_bson import RawBSONDocument

from listener.config import Trigger
from listener.config.query import paths
from listener.errors import single_out
from listener.keys import CODEC, Key, batches, split
from listener.store.layout import (
    FIRED,
    NOT_SET,
    Layout,
    by_keys,
    by_retry_keys,
    keys_in,
    order_key,
    order_keys_in,
)
from listener.store.mongo import Collection, Document, RawCursor, explained, patiently

BATCH = 1000
_RAW: Any = CODEC.with_options(document_class=RawBSONDocument)
_UPDATED, _REMOVED = "updateDescription.updatedFields", "updateDescription.removedFields"
_WHOLE = {"operationType": {"$in": ["insert", "replace"]}}
_SCALAR_TESTS = {"$eq", "$ne", "$in", "$nin", "$gt", "$gte", "$lt", "$lte", "$exists", "$type"}


@dataclass(slots=True)
class Changes:
    keys: list[tuple[Key, float]]  # each with the time of its change
    advanced: bool  # the stream moved on, with or without finding anything


class Hints:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._mongo = layout, layout.mongo
        self.indexed = False

    async def mark(self) -> Timestamp:
        """A point that every later scan sees up to. A stream that starts here leaves no gap,
        whereas one that starts "now" misses a write that is applied but not yet committed."""
        await self._layout.control_documents()
        return Timestamp(self._mongo.time.time, self._mongo.time.inc + 1)

    def changed_orders(self, start: Timestamp) -> AsyncGenerator[Changes]:
        relevant = _relevant_changes(self._layout.trigger)
        return self._watch(self._layout.orders, relevant, start, lambda key: key)

    def changed_retries(self, start: Timestamp) -> AsyncGenerator[Changes]:
        fired = [{f"{_UPDATED}.fireRetry": True}, _WHOLE | {"fullDocument.fireRetry": True}]
        return self._watch(self._layout.retries, {"$or": fired}, start, order_key)

    async def _watch(
        self,
        collection: Collection,
        match: Document,
        start: Timestamp,
        to_key: Callable[[Key], Key],
    ) -> AsyncGenerator[Changes]:
        """Ends if the collection is dropped or renamed. This is the stage behind `watch()`, which
        takes a thread hop for each event and hides how far an idle stream has come."""
        pipeline: list[Document] = [
            {"$changeStream": {"startAtOperationTime": start}},
            {"$match": match},
            {"$project": {"documentKey._id": 1, "clusterTime": 1, "wallTime": 1}},
        ]
        cursor: RawCursor = collection.aggregate_raw_batches(
            pipeline, maxAwaitTimeMS=1000, batchSize=BATCH
        )
        position = None
        while cursor.alive:
            with explained():
                batch = await anext(cursor, b"")
            events = [RawBSONDocument(event, _RAW) for event in split(batch)]
            keys = [
                (
                    to_key(Key.leading(bytes(event["documentKey"].raw))),
                    event["wallTime"].timestamp(),
                )
                for event in events
                if "documentKey" in event
            ]
            if events:
                self._mongo.follow(events[-1]["clusterTime"])
            before, position = position, cursor.delegate._post_batch_resume_token
            yield Changes(keys, position != before)

    async def owed(self) -> AsyncGenerator[list[Key]]:
        """Owed orders that have no retry document."""
        async for keys in self.scan(self._layout.orders, self._layout.maybe_owed):
            yield await self.refine(await self.without_retry(keys))

    async def refine(self, keys: list[Key], at: Timestamp | None = None) -> list[Key]:
        """Of orders that may be owed, those that are, and those on which `when` fails."""
        if self._layout.maybe_owed == self._layout.owed:
            return keys
        found, failed = await self.matching(keys, self._layout.owed, at)
        return found + failed

    async def mostly_match(self, keys: list[Key]) -> bool:
        sample = keys[:: len(keys) // 20 + 1]
        found, _ = await self.matching(sample, self._layout.trigger.when)
        return len(found) * 2 > len(sample)

    async def matching(
        self, keys: Sequence[Key], query: Document, at: Timestamp | None = None
    ) -> tuple[list[Key], list[Key]]:
        """The orders that match, now or `at` that time, and those on which the query fails."""
        found: list[Key] = []

        async def ask(some: Sequence[Key]) -> None:
            orders, among = self._layout.orders, {"$and": [by_keys(some), query]}
            async for batch in self.scan(orders, among, at, hint={"_id": 1}):
                found.extend(batch)

        return found, [key for key, _ in await single_out(keys, ask)]

    async def without_retry(self, keys: list[Key]) -> list[Key]:
        found = await self._mongo.find_raw(
            self._layout.retries, by_retry_keys(keys), projection=["_id"]
        )
        known = set(order_keys_in(found))
        return [key for key in keys if key not in known]

    async def fired(self) -> AsyncGenerator[list[Key]]:
        async for keys in self.scan(self._layout.retries, FIRED):
            yield [order_key(key) for key in keys]

    async def scan(
        self, collection: Collection, query: Document, at: Timestamp | None = None, **options: Any
    ) -> AsyncGenerator[list[Key]]:
        async with self._mongo.session() as session:
            cursor: RawCursor
            if at:
                cursor = collection.aggregate_raw_batches(
                    [{"$match": query}, {"$project": {"_id": 1}}],
                    readConcern={"level": "snapshot", "atClusterTime": at},
                    batchSize=BATCH,
                    **options,
                )
            else:
                cursor = collection.find_raw_batches(
                    query, ["_id"], batch_size=BATCH, session=session, **options
                )
            while cursor.alive:
                with nullcontext() if self.indexed else patiently():
                    batch = await anext(cursor, b"")
                for keys in batches(keys_in(batch)):
                    yield keys


def _relevant_changes(trigger: Trigger) -> Document:
    """Changes that can alter whether an order is owed; our own flag write is not one.

    It tests which fields changed, never their values: a stream does not have the collection's
    collation. Whatever slips through, such as a write to one element of an array that `when`
    treats as a scalar, is found by the next scan.
    """
    tests, done = list(paths(trigger.when)), trigger.done
    if "." not in done and all(_is_plain(path, test) for path, test in tests):
        # The server applies this form to the oplog itself, before it builds an event.
        fields = list(dict.fromkeys(path for path, _ in tests if path != done))
        return {
            "$or": [
                _WHOLE,
                *({f"{_UPDATED}.{field}": {"$exists": True}} for field in fields),
                {f"{_UPDATED}.{done}": {"$in": [v for v in NOT_SET["$in"] if v is not None]}},
                {f"{_UPDATED}.{done}": {"$type": "null"}},
                {_REMOVED: {"$in": [*fields, done]}},
            ]
        }
    roots = sorted({path.partition(".")[0] for path, _ in tests})
    any_field = any(root.startswith("$") for root in roots)
    # Of `mails.shipping`, that and `mails`, but not another trigger's `mails.delivery`.
    flag = [rf"{re.escape(path)}$" for path in accumulate(done.split("."), "{}.{}".format)]
    fields = [rf"{re.escape(root)}(\.|$)" for root in roots]
    pattern = "" if any_field else f"^({'|'.join(flag + fields)})"
    updates = {
        "$filter": {
            "input": {"$objectToArray": f"${_UPDATED}"},
            "cond": {"$ne": ["$$this", {"k": done, "v": True}]},
        }
    }
    names = {"$concatArrays": [{"$map": {"input": updates, "in": "$$this.k"}}, f"${_REMOVED}"]}
    touched = {
        "$map": {
            "input": {"$ifNull": [names, []]},
            "in": {"$regexMatch": {"input": "$$this", "regex": pattern}},
        }
    }
    return {"$or": [_WHOLE, {"operationType": "update", "$expr": {"$anyElementTrue": [touched]}}]}


def _is_plain(path: str, test: Any) -> bool:
    if "." in path or path.startswith("$") or isinstance(test, list):
        return False
    return not isinstance(test, dict) or test.keys() <= _SCALAR_TESTS
