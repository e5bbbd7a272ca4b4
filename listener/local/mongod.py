"""Runs a MongoDB server as a child process."""

import asyncio
import re
from asyncio.subprocess import STDOUT, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from listener.errors import Problem
from listener.local import processes
from listener.local.install import Build
from listener.store import bootstrap

REPLICA_SET = "fireretry"
START_SECONDS = 180


class Server:
    """One mongod or mongos, with its data and its log in `folder`."""

    process: Process

    def __init__(
        self, build: Build, folder: Path, *options: str, program: str = "mongod", port: int = 0
    ) -> None:
        self.folder, self.port = folder, processes.free_port(port)
        self.address = f"{processes.HOST}:{self.port}"
        self.uri = f"mongodb://{self.address}/?directConnection=true"
        self._command = [*build.command(program), "--bind_ip", processes.HOST, *options]
        self._command += ["--port", str(self.port), "--nounixsocket", "--quiet"]
        self._command += ["--setParameter", "diagnosticDataCollectionEnabled=false"]
        if program == "mongod":
            self._command += ["--dbpath", str(folder / "data")]

    async def start(self) -> None:
        (self.folder / "data").mkdir(parents=True, exist_ok=True)
        log = self.folder / "mongod.log"
        with log.open("wb") as output:
            self.process = await processes.spawn(*self._command, stdout=output, stderr=STDOUT)
        if not await processes.listening(self.process, self.port):
            text = log.read_text(errors="replace")
            causes = re.findall(r'"s":"[EF]".*?"error":"(.*?)"', text) or [text.strip()[-200:]]
            raise Problem(f"MongoDB did not start: {' '.join(causes[0].split())} See {log}.")

    async def stop(self, patience: float = 30) -> None:
        if hasattr(self, "process"):
            await processes.stop(self.process, patience)


@asynccontextmanager
async def replica_set(
    build: Build, folder: Path, *options: str, port: int = 0
) -> AsyncIterator[Server]:
    """A set of one member, ready for writes. It is always one that was started here."""
    quick_stop = "shutdownTimeoutMillisForSignaledShutdown=100"
    server = Server(
        build, folder, "--replSet", REPLICA_SET, "--setParameter", quick_stop, *options, port=port
    )
    try:
        try:
            async with asyncio.timeout(START_SECONDS):
                await server.start()
                await bootstrap.require_process(server.address, server.process.pid)
                await bootstrap.form_replica_set(REPLICA_SET, [server.address])
        except TimeoutError:
            raise Problem(f"MongoDB did not start in {START_SECONDS} s. See {folder}.") from None
        yield server
    finally:
        await server.stop()
