"""One run: a fresh database, one subject as a process, and a check of what it did."""

import asyncio
import datetime
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil
from motor.motor_asyncio import AsyncIOMotorClient

from listener.local import processes

HERE = Path(__file__).parent
OURS, ONE, MOTOR, NODE = "fireretry", "one at a time", "Motor, 64 at once", "Node, 64 at once"
DONE = "confirmationEmailSent"
PAID = {"paymentStatus": "paid"}


@dataclass
class Rig:
    uri: str
    client: AsyncIOMotorClient
    server: psutil.Process
    http: aiohttp.ClientSession
    sink: str
    folder: Path
    orders: int
    runs: int
    peers: list[str]

    @asynccontextmanager
    async def trial(self, subject, *, settings="", retry_age=None, **sink):
        trial = Trial(self, subject, settings, retry_age)
        await trial.reset_sink(**sink)
        try:
            await trial.db.create_collection("inbound")
            yield trial
        finally:
            await trial.stop()
            await self.client.drop_database(trial.db)


def order(key, padding="", **fields):
    return {
        "_id": key,
        "email": "customer@example.com",
        "name": "A Customer",
        "items": [{"name": f"Item {n}", "quantity": n, "price": 9.5} for n in (1, 2, 3)],
        "total": 57.0,
        "createdAt": datetime.datetime.now(datetime.UTC),
        "paymentStatus": "pending",
        "notes": padding,
    } | fields


def numbered(count, prefix="order"):
    return [f"{prefix}_{number:07}" for number in range(count)]


def chunks(items, size):
    return (items[start : start + size] for start in range(0, len(items), size))


async def until(condition, seconds=3600, pause=0.02):
    async with asyncio.timeout(seconds):
        while not await condition():
            await asyncio.sleep(pause)


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


class Trial:
    def __init__(self, rig, subject, settings, retry_age):
        self.rig, self.subject, self.settings, self.retry_age = rig, subject, settings, retry_age
        self.db = rig.client[f"bench_{time.time_ns()}"]
        self.log = rig.folder / "subject.log"
        self.admin = f"127.0.0.1:{processes.free_port()}"
        self.child = self.since = None

    async def reset_sink(self, **behaviour):
        await self.rig.http.put(self.rig.sink, json=behaviour)

    async def insert(self, keys, **fields):
        for chunk in chunks(keys, 100 if "padding" in fields else 1000):
            await self.db.inbound.insert_many([order(key, **fields) for key in chunk])

    async def update(self, keys, fields):
        for chunk in chunks(keys, 500):
            await self.db.inbound.update_many({"_id": {"$in": chunk}}, {"$set": fields})

    async def has_run_before(self):
        """The listener has made its marker and indexes. A peer has a point to resume from."""
        if self.subject == OURS:
            await self.start()
            await until(self.is_indexed)
            await self.stop()
        self.since = (await self.db.command("ping"))["operationTime"]

    async def is_indexed(self):
        return len(await self.db.inbound.index_information()) > 1

    def listener(self, *arguments):
        settings = self.rig.folder / "listener.toml"
        retry = f"retry = {{ interval = {self.retry_age}, max_age = {self.retry_age} }}\n"
        settings.write_text(
            f'mongodb_uri = "{self.rig.uri}"\ndatabase = "{self.db.name}"\nadmin = "{self.admin}"\n'
            f'[triggers.confirmation]\nurl = "{self.rig.sink}"\n'
            f"{retry if self.retry_age else ''}{self.settings}"
        )
        return [sys.executable, "-m", "listener", *arguments, f"--config={settings}"]

    async def start(self):
        """Returns the time at which it had loaded its code, and not yet connected."""
        if self.subject == OURS:
            command = self.listener("run")
        else:
            node = ["node", HERE / "node/peer.mjs"]
            command = node if self.subject == NODE else [sys.executable, HERE / "peer.py"]
            command += [self.rig.uri, self.db.name, self.rig.sink, self.since.time]
            command += [self.since.inc + 1, 1 if self.subject == ONE else 64]
            command += [self.retry_age] if self.retry_age else []
        with self.log.open("wb") as log:
            self.child = await processes.spawn(*map(str, command), stderr=log)
        self.process = psutil.Process(self.child.pid)

        async def started():
            self.require_alive()
            return b"started" in self.log.read_bytes()

        await until(started, pause=0.002)
        return time.time()

    async def warm_up(self):
        """Starts it, and waits until it has delivered a few orders and is quiet again."""
        await self.start()
        for count, key in enumerate(numbered(3, "warm"), 1):
            await self.insert([key], **PAID)
            await self.finished(count)
        await asyncio.sleep(2)
        await self.reset_sink()

    async def stop(self):
        if self.child:
            await processes.stop(self.child)

    def require_alive(self):
        assert self.child.returncode is None, self.log.read_text()[-2000:]

    async def from_sink(self, path=""):
        async with self.rig.http.get(self.rig.sink + path) as response:
            return await response.json()

    async def finished(self, count):
        """The time at which `count` orders were accepted and every paid order was flagged."""

        async def accepted():
            self.require_alive()
            return (await self.from_sink())["accepted"] >= count

        await until(accepted)

        async def last_write():
            oplog, newest = self.rig.client.local["oplog.rs"], [("$natural", -1)]
            last = await oplog.find_one({"ns": self.db.inbound.full_name}, ["wall"], sort=newest)
            return last["wall"].replace(tzinfo=datetime.UTC).timestamp()

        async def flagged():
            # Polling the orders would slow the subject down, so it waits for a lull.
            lull = time.time() - await last_write() > 0.5
            return lull and not await self.db.inbound.count_documents(PAID | {DONE: None})

        await until(flagged, pause=0.25)
        assert await self.from_sink() == {"accepted": count, "repeats": 0}
        return await last_write()

    async def latencies(self, keys, rate):
        """Pays one order at a time at a steady rate. Returns the seconds to each one's request,
        and the seconds that each payment's own write took, both sorted."""
        asked, written, began = {}, {}, time.time()

        async def pay(due):
            asked.update(dict.fromkeys(due, time.time()))
            await self.update(due, PAID)
            written.update(dict.fromkeys(due, time.time()))

        async with asyncio.TaskGroup() as tasks:
            # Past 50 a second they go in small groups, or the payer would use up the machine.
            for due in chunks(keys, max(1, round(rate / 50))):
                await asyncio.sleep(began - time.time())
                tasks.create_task(pay(due))
                began += len(due) / rate

        async def arrived():
            nonlocal times
            times = await self.from_sink("accepted")
            return asked.keys() <= times.keys()

        times = {}
        await until(arrived, pause=0.5)
        return [sorted(ends[key] - asked[key] for key in keys) for ends in (times, written)]
