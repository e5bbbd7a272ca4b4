"""Asks whether a server, and the user logged in to it, can carry the listener."""

from contextlib import suppress
from dataclasses import dataclass

from listener.config import Settings
from listener.config.schema import LEASES
from listener.errors import Problem, Refused
from listener.keys import Key
from listener.store.layout import MARKER, NOT_CONTROL, Layout, by_keys
from listener.store.mongo import Document, Mongo, explained, patiently

OLDEST = 6  # for `$in` in a partial index, and the time of a change event
_RETRY_FIELDS = ["_id", "type", "attempt", "ts", "fireRetry", "firstTs", "lastError", "parked"]


@dataclass
class Server:
    version: str
    topology: str


async def describe(mongo: Mongo) -> Server:
    with explained():
        hello = await mongo.client.admin.command("hello")
        build = await mongo.client.admin.command("buildInfo")
    if hello.get("msg") == "isdbgrid":
        topology = "sharded cluster"
    elif "setName" in hello or "isreplicaset" in hello:
        members = len(hello.get("hosts", []))
        topology = f"replica set {hello.get('setName', '(not initiated)')} of {members}"
    else:
        raise Problem(
            "MongoDB is a standalone server, which has no change streams. Start it with "
            "--replSet rs0 and run rs.initiate(); one member is enough."
        )
    if build["versionArray"][0] < OLDEST:
        raise Problem(f"MongoDB is version {build['version']}. Upgrade it to {OLDEST}.0 or later.")
    return Server(build["version"], topology)


def privileges(settings: Settings) -> dict[str, set[str]]:
    """The actions that the listener cannot do without, by collection."""
    needed = {LEASES: {"find", "insert", "update"}}
    for trigger in settings.triggers.values():
        needed[trigger.collection] = {"find", "update", "changeStream"}
        needed[trigger.retry_collection] = {"find", "insert", "update", "remove", "changeStream"}
        needed[trigger.receipts] = {"find", "insert", "update"}
    return needed


async def require_privileges(mongo: Mongo, settings: Settings) -> None:
    """Asked before the first send, as a mail that cannot be recorded would be repeated."""
    if missing := await lacking(mongo, privileges(settings)):
        raise Problem(f"The MongoDB user lacks privileges. Grant it: {'; '.join(missing)}.")


async def lacking(mongo: Mongo, needed: dict[str, set[str]]) -> list[str]:
    with explained():
        status = await mongo.client.admin.command("connectionStatus", showPrivileges=True)
    if not status["authInfo"]["authenticatedUsers"]:
        return []  # either the server needs no login, or the first read says so
    missing = []
    for collection, actions in needed.items():
        for granted in status["authInfo"]["authenticatedUserPrivileges"]:
            resource = granted["resource"]
            if resource.get("anyResource") or (
                resource.get("db") in ("", mongo.db.name)
                and resource.get("collection") in ("", collection)
            ):
                everything = "anyAction" in granted["actions"]
                actions = set() if everything else actions - set(granted["actions"])
        if actions:
            missing.append(f"{', '.join(sorted(actions))} on {mongo.db.name}.{collection}")
    return missing


async def require_fit(layout: Layout) -> None:
    try:
        await layout.mongo.find_raw(layout.orders, by_keys([]) | layout.owed)
    except Refused as refusal:
        name = layout.trigger.name
        raise Problem(f"triggers.{name}.when is not a valid query. {refusal}") from None
    if MARKER not in await layout.control_documents():
        await require_own_retries(layout)


async def require_own_retries(layout: Layout) -> None:
    """The sweeper would take another program's documents for mistyped ones, and delete them."""
    names = {"$map": {"input": {"$objectToArray": "$$ROOT"}, "in": "$$this.k"}}
    foreign = [
        {"type": {"$type": "string", "$ne": layout.trigger.name}},
        {"docId": {"$exists": False}, "$expr": {"$not": {"$setIsSubset": [names, _RETRY_FIELDS]}}},
    ]
    with patiently():
        found = await layout.mongo.find_raw(layout.retries, NOT_CONTROL | {"$or": foreign}, limit=1)
    if found:
        raise Problem(
            f"{layout.retries.full_name} holds other documents than retry documents of "
            f"{layout.trigger.name}, such as {Key.leading(found)}. "
            f"Set triggers.{layout.trigger.name}.retry_collection to a new name."
        )


async def scan_is_indexed(layout: Layout) -> bool:
    explain: Document = {"find": layout.orders.name, "filter": layout.maybe_owed}
    with explained():
        plan = await layout.mongo.db.command("explain", explain, verbosity="queryPlanner")
    return "'IXSCAN'" in (steps := repr(plan["queryPlanner"])) and "'COLLSCAN'" not in steps


async def example_order(layout: Layout) -> bytes:
    """An owed order, or else one that was, or else nothing."""
    with patiently():
        for query in layout.owed, layout.trigger.when:
            with suppress(Refused):
                if found := await layout.mongo.find_raw(layout.orders, query, limit=1):
                    return found
    return b""


async def has_orders(layout: Layout) -> bool:
    return bool(await layout.mongo.find_raw(layout.orders, {}, projection=["_id"], limit=1))
