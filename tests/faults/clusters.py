"""Servers of a scenario's own, which it may break."""

import asyncio
import signal
from contextlib import asynccontextmanager, closing, suppress

from listener.errors import Problem
from listener.local.mongod import Server
from listener.store.bootstrap import command, form_replica_set
from tests.support.shop import connect
from tests.support.waiting import until

OPTIONS = [
    "--setParameter=enableTestCommands=1",
    "--setParameter=shutdownTimeoutMillisForSignaledShutdown=100",
    "--wiredTigerCacheSizeGB=0.5",
]


@asynccontextmanager
async def started(*servers):
    try:
        await asyncio.gather(*(server.start() for server in servers))
        yield servers
    finally:
        await asyncio.gather(*(server.stop(patience=0) for server in servers))


async def kill(server):
    server.process.send_signal(signal.SIGKILL)
    await server.process.wait()


async def fail_point(server, name, mode, **data):
    await command(server.address, "configureFailPoint", name, mode=mode, data=data)


class ThreeMembers:
    def __init__(self, build, folder):
        self.members = [
            Server(build, folder / str(n), "--replSet=three", *OPTIONS) for n in range(3)
        ]
        self.addresses = [member.address for member in self.members]
        self.uri = f"mongodb://{','.join(self.addresses)}/?replicaSet=three"

    async def form(self):
        timing = {"electionTimeoutMillis": 4000, "heartbeatIntervalMillis": 500}
        await form_replica_set("three", self.addresses, settings=timing)
        await self.whole()

    async def _hellos(self):
        found = {}
        for member in self.members:
            with suppress(Problem):
                if member.process.returncode is None:
                    found[member] = await command(member.address, "hello")
        return found

    async def primary(self):
        async def find():
            return [m for m, hello in (await self._hellos()).items() if hello["isWritablePrimary"]]

        return (await until(find, 120))[0]

    async def secondaries(self):
        primary = await self.primary()
        return [member for member in self.members if member is not primary]

    async def replicate(self, members, on):
        for member in members:
            await fail_point(member, "stopReplProducer", "off" if on else "alwaysOn")

    async def whole(self):
        for member in self.members:
            if member.process.returncode is not None:
                await member.start()

        async def healthy():
            hellos = (await self._hellos()).values()
            roles = sorted((hello["isWritablePrimary"], hello["secondary"]) for hello in hellos)
            return roles == [(False, True), (False, True), (True, False)]

        await until(healthy, 180)


@asynccontextmanager
async def two_shards(build, folder):
    """Yields the URI of mongos."""
    roles = {"config": "--configsvr", "a": "--shardsvr", "b": "--shardsvr"}
    sets = {
        name: Server(build, folder / name, f"--replSet={name}", role, *OPTIONS)
        for name, role in roles.items()
    }
    config = f"--configdb=config/{sets['config'].address}"
    router = Server(build, folder / "router", config, program="mongos")
    async with started(*sets.values()):
        await asyncio.gather(*(form_replica_set(name, [s.address]) for name, s in sets.items()))
        async with started(router):
            with closing(connect(router.uri)) as client:
                for name in "ab":
                    await client.admin.command("addShard", f"{name}/{sets[name].address}")
            yield router.uri
