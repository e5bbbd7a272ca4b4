"""An email service that costs as little as it can, and notes when each order was accepted."""

import asyncio
import random
import re
import sys
import time

import uvloop
from aiohttp import web

ORDER_ID = re.compile(rb'"_id": ?"([^"]+)"')


class Sink:
    def __init__(self):
        self.reset()

    def reset(self, failure_rate=0, latency=0):
        self.failure_rate, self.latency = failure_rate, latency
        self.accepted, self.repeats = {}, 0
        self.random = random.Random(0)

    async def handle(self, request):
        if request.method == "POST":
            order = ORDER_ID.search(await request.read())[1].decode()
            arrived = time.time()
            if self.latency:
                await asyncio.sleep(self.latency)
            if self.failure_rate and self.random.random() < self.failure_rate:
                return web.Response(status=406, body=b'{"id":"0"}')
            self.repeats += order in self.accepted
            self.accepted.setdefault(order, arrived)
            return web.Response(body=b'{"id":"0"}')
        if request.method == "PUT":
            self.reset(**await request.json())
        if request.path == "/accepted":
            return web.json_response(self.accepted)
        return web.json_response({"accepted": len(self.accepted), "repeats": self.repeats})


async def main(port):
    runner = web.ServerRunner(web.Server(Sink().handle, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=2048).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
