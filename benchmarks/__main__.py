"""Starts a MongoDB and the sink, and runs the chosen loads."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import click
import psutil
import uvloop
from motor.motor_asyncio import AsyncIOMotorClient

from benchmarks import loads, million
from benchmarks.rig import HERE, MOTOR, NODE, Rig
from listener.local import mongod, processes
from listener.local.install import find_build

LOADS = {load.__name__: load for load in [*loads.LOADS, *million.LOADS]}


def cpu():
    listing = subprocess.getoutput("lscpu || sysctl -n machdep.cpu.brand_string")
    name = re.search(r"Model name: +(.+)", listing)
    return (
        f"{os.cpu_count()} x {name[1] if name else listing.splitlines()[-1]}, {platform.machine()}"
    )


def peers():
    if not (shutil.which("node") and shutil.which("npm")):
        print("Node is not on PATH, so its loop is left out.")
        return [MOTOR]
    install = ["npm", "install", "--silent", "--no-package-lock", "--no-audit"]
    subprocess.run(install, cwd=HERE / "node", check=True)
    return [MOTOR, NODE]


async def run(chosen, orders, runs):
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        build = await find_build()
        server = await stack.enter_async_context(mongod.replica_set(build, folder))
        port = processes.free_port()
        sink = await processes.spawn(sys.executable, str(HERE / "sink.py"), str(port))
        stack.push_async_callback(processes.stop, sink)
        await processes.listening(sink, port)
        rig = Rig(
            uri=server.uri,
            client=AsyncIOMotorClient(server.uri),
            server=psutil.Process(server.process.pid),
            http=await stack.enter_async_context(aiohttp.ClientSession()),
            sink=f"http://127.0.0.1:{port}/",
            folder=folder,
            orders=orders,
            runs=runs,
            peers=peers(),
        )
        version = (await rig.client.server_info())["version"]
        how = "emulated" if build.emulator else "native"
        print(f"{cpu()}; MongoDB {version}, {how}; Python {platform.python_version()}")
        print(f"Medians of {runs} runs.\n\n| Load | Result |\n|---|---|", flush=True)
        for load in chosen:
            await load(rig)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(LOADS)))
@click.option("--orders", type=click.IntRange(500), default=10_000, help="Scales every load.")
@click.option("--runs", type=click.IntRange(1), default=3)
@click.option("--million", "large", is_flag=True, help="Also the loads of a million orders.")
def main(names, orders, runs, large):
    chosen = [LOADS[name] for name in names] or loads.LOADS
    uvloop.run(run(chosen + (million.LOADS if large else []), orders, runs))


main(prog_name="python -m benchmarks")
