"""A trigger's collections, and the names and queries that give their documents meaning."""

from collections.abc import Iterable

import bson

from listener.config import Trigger
from listener.config.query import conditions, paths
from listener.keys import CODEC, Key, any_of, extended_json, frame, split
from listener.model import Controls
from listener.store.mongo import Document, Mongo

ALLOW_RETRYS, MARKER, PAUSE = "allow_retrys", "listener_start", "listener_pause"
CONTROL_IDS = [ALLOW_RETRYS, MARKER, PAUSE]
CONTROL_KEYS = {Key.of(name): name for name in CONTROL_IDS}

NOT_SET = {"$in": [None, False, 0, ""]}
NOT_CONTROL = {"_id": {"$nin": CONTROL_IDS}}
# A mistyped `parked` counts as dead: whoever typed it did not want the mail to go.
UNPARKED = {"parked": {"$in": [None, False]}}
WAITING = UNPARKED | NOT_CONTROL
HELD = {"parked": "held"}
DEAD = {"parked": {"$nin": [None, False, "held"]}}
NOT_HELD = {"parked": {"$ne": "held"}}
FIRED = {"fireRetry": True} | NOT_HELD | NOT_CONTROL
STATES: dict[str, Document] = {"waiting": WAITING, "dead": DEAD, "held": HELD}

_ESCAPE = b"listener_order"


class Layout:
    def __init__(self, mongo: Mongo, trigger: Trigger) -> None:
        self.mongo, self.trigger = mongo, trigger
        self.orders = mongo.db[trigger.collection]
        self.retries = mongo.db[trigger.retry_collection]
        self.receipts = mongo.db[trigger.receipts]
        self.not_done = _not_done(trigger.done, [])
        self.owed = _not_done(trigger.done, [*conditions(trigger.when)])
        # An expression can fail on one order, and would take a whole scan with it. So scans leave
        # it out, and `Hints.refine` applies it to what they find.
        self.safe_conditions = [
            part
            for part in conditions(trigger.when)
            if not any(path in ("$expr", "$where") for path, _ in paths(part))
        ]
        self.maybe_owed = _not_done(trigger.done, self.safe_conditions)
        # What the first-start hold was done for. `when` is text, as it has $ in its names.
        self.subject = {
            "collection": trigger.collection,
            "when": extended_json(trigger.when, sort_keys=True),
            "done": trigger.done,
        }

    async def control_documents(self) -> dict[str, Document]:
        found = await self.mongo.find_raw(self.retries, {"_id": {"$in": CONTROL_IDS}})
        return {document["_id"]: document for document in bson.decode_all(found, CODEC)}

    async def controls(self) -> Controls:
        return self.read_controls(await self.control_documents())

    def is_ours(self, receipt: Document) -> bool:
        """After `collection` has changed, the same `_id` can be another order's."""
        return bool(receipt.get("collection", self.trigger.collection) == self.trigger.collection)

    def read_controls(self, documents: dict[str, Document]) -> Controls:
        marker = documents.get(MARKER, {})
        return Controls(
            started=marker.get("complete") is True and marker.get("subject") == self.subject,
            paused=PAUSE in documents,
            retries_allowed=ALLOW_RETRYS in documents,
            release=marker.get("release"),
        )


def _not_done(done: str, also: list[Document]) -> Document:
    # The planner uses the partial index for an $or only if each branch has all the conditions.
    ways = [{done: NOT_SET}, *(array | {done: {"$exists": False}} for array in arrays_above(done))]
    branches = [{"$and": [*also, way]} for way in ways]
    return {"$or": branches} if branches[1:] else branches[0]


def arrays_above(done: str) -> list[Document]:
    """A path that leads into an array is missing, yet does not equal null. PHP saves {} as []."""
    names = done.split(".")
    return [{".".join(names[:n]): {"$type": "array"}} for n in range(1, len(names))]


def by_keys(keys: Iterable[Key]) -> Document:
    return {"_id": any_of(keys)}


def by_retry_keys(keys: Iterable[Key]) -> Document:
    return by_keys(map(retry_key, keys))


def keys_in(batch: bytes) -> list[Key]:
    return [Key.leading(document) for document in split(batch)]


def order_keys_in(batch: bytes) -> list[Key]:
    """The orders that a batch of retry documents stands for."""
    return [order_key(key) for key in keys_in(batch)]


def retry_key(key: Key) -> Key:
    """A retry document has its order's `_id`. An order named like a control document gets
    `{listener_order: _id}` instead, and so does one whose `_id` already looks like that."""
    if key in CONTROL_KEYS or _is_escaped(key):
        return Key.leading(frame(b"\x03_id\0" + frame(key.field(_ESCAPE))))
    return key


def order_key(key: Key) -> Key:
    return Key.leading(key.stored[1:]) if _is_escaped(key) else key


def _is_escaped(key: Key) -> bool:
    return key.stored[0] == 3 and key.stored.startswith(_ESCAPE + b"\0", 6)
