"""A trigger's lease document. Only the server's clock decides when it has run out."""

from typing import Any, Literal

from pymongo import ReturnDocument

from listener.config.schema import LEASES
from listener.store.mongo import Document, Mongo

Take = Literal["released", "expired"]


class Leases:
    def __init__(self, mongo: Mongo, name: str) -> None:
        self._mongo, self._leases, self._id = mongo, mongo.db[LEASES], {"_id": name}

    async def claim(
        self, owner: str, seconds: float, take: Take | None, *, create: bool, note: Document
    ) -> str | None:
        """Extends the lease if it is `owner`'s, and takes another's only as `take` allows.
        Returns who had it last, or None if there is no document."""
        free: list[Any] = [{"$eq": ["$owner", {"$literal": owner}]}, {"$not": "$owner"}]
        if take:
            free.append("$released")
        if take == "expired":
            free.append({"$lte": ["$until", "$$NOW"]})
        mine: Document = {k: {"$literal": v} for k, v in (note | {"owner": owner}).items()}
        mine |= {"_id": "$_id", "until": {"$add": ["$$NOW", int(seconds * 1000)]}}
        async with self._mongo.session() as session:
            lease = await self._leases.find_one_and_update(
                self._id,
                [{"$replaceWith": {"$cond": [{"$or": free}, mine, "$$ROOT"]}}],
                upsert=create,
                return_document=ReturnDocument.AFTER,
                session=session,
            )
        return str(lease["owner"]) if lease else None

    async def release(self, owner: str) -> None:
        """The owner's name stays, so that an earlier holder who wakes up sees that it lost."""
        async with self._mongo.session() as session:
            await self._leases.update_one(
                self._id | {"owner": owner}, {"$set": {"released": True}}, session=session
            )

    async def current(self) -> Document | None:
        """The lease, if someone holds it."""
        live = {"released": None, "$expr": {"$gt": ["$until", "$$NOW"]}}
        async with self._mongo.session() as session:
            return await self._leases.find_one(self._id | live, session=session)
