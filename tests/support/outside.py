"""A listener as a real process, with its JSON log."""

import json
import os
import signal
import uuid
from contextlib import asynccontextmanager

from listener.local import processes
from tests.support.waiting import until


class Process:
    def __init__(self, child, log):
        self.child, self.log = child, log

    @classmethod
    async def start(cls, shop, *flags, **variables):
        log = shop.file.with_name(f"{uuid.uuid4().hex}.log")
        with log.open("wb") as output:
            command = shop.command("run", *flags)
            child = await processes.spawn(*command, stderr=output, env=os.environ | variables)
        return cls(child, log)

    def lines(self, event=""):
        """Fails on anything that is not JSON, such as a traceback."""
        text = self.log.read_text()
        assert all(line.startswith("{") for line in text.splitlines()), text[-3000:]
        parsed = map(json.loads, text.split("\n")[:-1])
        return [line for line in parsed if line["event"].startswith(event)]

    async def logged(self, event, times=1):
        def found():
            lines = self.lines(event)
            assert len(lines) >= times or self.child.returncode is None, self.lines()[-5:]
            return lines[times - 1 :]

        return (await until(found))[0]

    async def probe(self, http, path):
        async with http.get(f"{(await self.logged('started'))['page']}/{path}") as response:
            return response.status

    async def answers(self, http, path, status):
        async def does():
            return await self.probe(http, path) == status

        await until(does, 90)

    async def end(self, number=signal.SIGTERM):
        self.child.send_signal(number)
        return await self.child.wait()

    async def kill(self):
        if self.child.returncode is None:
            await self.end(signal.SIGKILL)


@asynccontextmanager
async def running(shop, *flags, **variables):
    process = await Process.start(shop, *flags, **variables)
    try:
        yield process
    finally:
        await process.kill()
