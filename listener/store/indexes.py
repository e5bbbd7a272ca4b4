"""The indexes that make a scan cost what is owed, not what is stored."""

import hashlib
from dataclasses import dataclass, field

from listener.errors import Denied, Refused
from listener.keys import extended_json
from listener.store.layout import NOT_SET, Layout, arrays_above
from listener.store.mongo import Collection, Document, explained, patiently

_CANNOT_CREATE, _EXISTS_UNDER_ANOTHER_NAME = 67, 85


@dataclass
class Index:
    collection: Collection
    name: str
    key: Document
    options: Document = field(default_factory=dict)
    # A partial index cannot express every query: `$ne` and `$regex`, for example.
    plainer_options: Document | None = None

    async def is_missing(self) -> bool:
        """Needs only the right to read. A collection that does not exist misses nothing."""
        try:
            with explained():
                await self.collection.find_raw_batches(
                    {}, ["_id"], hint=self.name, limit=1
                ).to_list(None)
        except Refused:
            return True
        return False

    async def build(self) -> None:
        try:
            with explained(), patiently():
                await self.collection.create_index(
                    list(self.key.items()), name=self.name, **self.options
                )
        except Refused as refusal:
            if refusal.code == _CANNOT_CREATE and self.plainer_options:
                await Index(self.collection, self.name, self.key, self.plainer_options).build()
            elif refusal.code != _EXISTS_UNDER_ANOTHER_NAME:
                raise

    @property
    def command(self) -> str:
        """How to build it in mongosh."""

        def create(options: Document) -> str:
            text = extended_json({"name": self.name} | options)
            return (
                f"db.getSiblingDB({self.collection.database.name!r})"
                f".getCollection({self.collection.name!r})"
                f".createIndex({extended_json(self.key)}, EJSON.deserialize({text}))"
            )

        if not self.plainer_options:
            return create(self.options)
        return (
            f"try {{ {create(self.options)} }} "
            f"catch (e) {{ if (e.code != {_CANNOT_CREATE}) throw e; "
            f"{create(self.plainer_options)} }}"
        )


class Indexes:
    def __init__(self, layout: Layout) -> None:
        digest = hashlib.sha256(repr(layout.subject).encode()).hexdigest()[:8]
        not_done: Document = {layout.trigger.done: NOT_SET}
        conditions = layout.safe_conditions
        if arrays := arrays_above(layout.trigger.done):
            not_done = {"$or": [not_done, *arrays]}
            # The planner cannot match a second $or in the filter to the query.
            conditions = [part for part in conditions if "$or" not in part]
        self.owed = Index(
            layout.orders,
            f"listener_owed_{digest}",
            {layout.trigger.done: 1, "_id": 1},
            {"partialFilterExpression": {"$and": [*conditions, not_done]}},
            {"partialFilterExpression": not_done},
        )
        self.all = [
            Index(layout.retries, "due", {"parked": 1, "fireRetry": 1, "attempt": 1, "ts": 1}),
            Index(layout.retries, "oldest", {"firstTs": 1}, {"sparse": True}),
            Index(layout.receipts, "expiry", {"expires": 1}, {"expireAfterSeconds": 0}),
            self.owed,
        ]

    async def ensure(self, *, at_start: bool) -> list[Index]:
        """Returns those that it may not build. Only `at_start` does it make a collection that is
        not there, which would otherwise get in the way of a rename or a restore."""
        missing = []
        for index in self.all:
            try:
                if at_start or await index.is_missing():
                    await index.build()
            except (Denied, Refused):
                if await index.is_missing():
                    missing.append(index)
        return missing
