"""The least that an aiohttp server can do with a POST, for the mock to be compared with."""

import sys

import uvloop
from aiohttp import web


async def handle(request):
    await request.read()
    return web.Response(body=b'{"id":"0"}', content_type="application/json")


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.post("/", handle)])
    loop = uvloop.new_event_loop()
    web.run_app(
        app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None, loop=loop
    )
