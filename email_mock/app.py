"""The mock's HTTP interface. Any POST is a mail, so everything else uses another method."""

import asyncio
import re
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from email_mock.mailbox import KEPT_BYTES, Behaviour, Mailbox

MAX_BODY = 32 * 2**20  # the largest MongoDB document fits, as JSON
PAGE = Path(__file__).parent / "page"
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[?::1\]?)(:\d+)?")
_POLICY = {"Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}


def make_app(mailbox: Mailbox, host: str = "127.0.0.1") -> web.Application:
    async def receive(request: web.Request) -> web.Response:
        body, size, content = b"", 0, request.content
        try:
            while not content.at_eof():
                chunk = await content.readany()
                body, size = body + chunk[: KEPT_BYTES - len(body)], size + len(chunk)
                if size > MAX_BODY:
                    return _error(413, f"The body is larger than {MAX_BODY} bytes.")
        except ConnectionError:
            return _error(400, "The body was cut off.")
        key = request.headers.get("Idempotency-Key")
        status, number = mailbox.receive(request.raw_path, key, body, size)
        if latency := mailbox.behaviour.latency:
            await asyncio.sleep(latency)
        word = b"accepted" if status == 200 else b"refused"
        reply = b'{"id":"msg_%d","status":"%b"}\n' % (number, word)
        return web.Response(body=reply, status=status, content_type="application/json")

    async def stats(_request: web.Request) -> web.Response:
        return web.json_response(mailbox.stats())

    async def messages(_request: web.Request) -> web.Response:
        return web.json_response(mailbox.messages())

    async def behaviour(request: web.Request) -> web.Response:
        if request.method in ("PATCH", "PUT"):
            try:
                given = Behaviour.model_validate_json(await request.read())
            except ValidationError as error:
                return _error(400, explain(error))
            mailbox.behaviour = mailbox.behaviour.model_copy(
                update=given.model_dump(exclude_unset=True)
            )
        return web.json_response(mailbox.behaviour.model_dump())

    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(
            PAGE / (request.match_info["file"] or "index.html"), headers=_POLICY
        )

    def local(handler: Handler) -> Handler:
        """Keeps out a website that points its own name at this machine."""

        async def checked(request: web.Request) -> web.StreamResponse:
            if _LOOPBACK.fullmatch(host) and not _LOOPBACK.fullmatch(request.host):
                return _error(403, "Use localhost or 127.0.0.1.")
            return await handler(request)

        return checked

    app = web.Application(handler_args={"auto_decompress": False})
    app.add_routes(
        [
            web.post(r"/{path:[\s\S]*}", receive),
            web.get("/stats", local(stats)),
            web.get("/messages", local(messages)),
            *(web.route(method, "/config", local(behaviour)) for method in ("GET", "PATCH", "PUT")),
            web.get(r"/{file:(inbox\.css|inbox\.js)?}", local(page)),
        ]
    )
    return app


def explain(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}."


def _error(status: int, text: str) -> web.Response:
    return web.json_response({"error": text}, status=status)
