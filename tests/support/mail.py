"""An email service over real HTTP, which keeps its own ledger of what it was asked."""

import inspect
import time
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass

import orjson
from aiohttp import web


@dataclass
class Mail:
    request: web.BaseRequest
    body: bytes
    time: float
    status: int | None = None

    def __post_init__(self):
        self.headers, self.path = self.request.headers, self.request.path
        self.key = self.headers.get("Idempotency-Key")
        is_json = self.request.content_type == "application/json"
        self.json = orjson.loads(self.body) if is_json else {}
        self.id = self.json.get("_id")


class MailService:
    """`answer` is a status, or a function from a `Mail` to a status or a response."""

    def __init__(self):
        self.requests, self.answer, self.url = [], 200, None

    @property
    def accepted(self):
        return [mail for mail in self.requests if mail.status and mail.status < 300]

    @property
    def sent(self):
        return [mail.id for mail in self.accepted]

    def about(self, order):
        return [mail for mail in self.requests if mail.id == order]

    def repeats(self):
        return sum(count - 1 for count in Counter(mail.key for mail in self.accepted).values())

    async def _handle(self, request):
        arrived = time.monotonic()
        mail = Mail(request, await request.content.read(), arrived)
        self.requests.append(mail)
        answer = self.answer(mail) if callable(self.answer) else self.answer
        if inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, int):
            answer = web.json_response({"id": f"message_{len(self.requests)}"}, status=answer)
        mail.status = answer.status
        return answer

    @asynccontextmanager
    async def serving(self, port=0, tls=None):
        server = web.Server(self._handle, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls, backlog=2048).start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()
