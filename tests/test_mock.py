"""The mock email service."""

import io
import sys

import pytest
from aiohttp.test_utils import TestClient, TestServer

from email_mock import mailbox
from email_mock.app import MAX_BODY, make_app
from email_mock.mailbox import Behaviour, Mailbox
from listener.local import processes
from tests.support.shop import run


@pytest.fixture
async def mock():
    async with TestClient(TestServer(make_app(Mailbox(Behaviour(failure_rate=0))))) as client:
        yield client


async def get(mock, path):
    return await (await mock.get(path)).json()


async def test_the_command_answers_200_or_406_by_its_seed(http):
    port = processes.free_port()
    command = [sys.executable, "-m", "email_mock", f"--port={port}", "--seed=3"]
    child = await processes.spawn(*command)
    try:
        assert await processes.listening(child, port)
        statuses = [(await http.post(f"http://127.0.0.1:{port}/")).status for _ in range(40)]
        taken = await run(*command)
    finally:
        await processes.stop(child)
    twin = Mailbox(Behaviour(), 3)
    assert statuses == [twin.receive("/", None, b"", 0)[0] for _ in statuses]
    assert set(statuses) == {200, 406}
    assert (taken.code, child.returncode) == (1, 0)
    assert "Choose another --host or --port" in taken.err


@pytest.mark.parametrize("path", ["/", "/stats", "/config", "/v3/a%0Ab/c?d=e"])
async def test_any_post_is_a_mail(mock, path):
    response = await mock.post(path, data=b"\xff{", headers={"Content-Encoding": "gzip"})
    assert (response.status, (await response.json())["id"]) == (200, "msg_1")


async def test_an_outage_can_be_staged_and_repeats_are_counted(mock):
    async def post(key):
        return (await mock.post("/", data=key, headers={"Idempotency-Key": key})).status

    await mock.patch("/config", json={"failure_rate": 1, "failure_status": 503})
    assert await post("a") == 503
    await mock.patch("/config", json={"failure_rate": 0, "latency": 0.01})
    assert [await post(key) for key in "aba"] == [200, 200, 200]
    assert await get(mock, "/config") == {"failure_rate": 0, "failure_status": 503, "latency": 0.01}
    assert await get(mock, "/stats") == {"requests": 4, "accepted": 3, "refused": 1, "repeats": 1}
    latest = [(m["body"], m["status"], m["repeat"]) for m in await get(mock, "/messages")]
    assert latest == [("a", 200, True), ("b", 200, False), ("a", 200, False), ("a", 503, False)]


@pytest.mark.parametrize(
    ("body", "cause"), [('{"failure_rate": 2}', "failure_rate"), ('{"x": 1}', "x"), ("{", "JSON")]
)
async def test_a_wrong_config_is_refused_with_its_cause(mock, body, cause):
    response = await mock.patch("/config", data=body)
    assert response.status == 400
    assert cause in (await response.json())["error"]


async def test_a_body_over_the_limit_gets_413(mock):
    assert (await mock.post("/", data=io.BytesIO(bytes(MAX_BODY)))).status == 200
    assert (await mock.post("/", data=io.BytesIO(bytes(MAX_BODY + 1)))).status == 413
    [kept] = await get(mock, "/messages")
    assert (len(kept["body"]), kept["size"]) == (mailbox.KEPT_BYTES, MAX_BODY)


def test_old_messages_and_keys_are_forgotten(monkeypatch):
    monkeypatch.setattr(mailbox, "KEPT_KEYS", 10)
    box = Mailbox(Behaviour(failure_rate=0))
    for key in [*range(500), 495, 0]:
        box.receive("/", str(key), b"", 0)
    assert (box.repeats, len(box.messages())) == (1, mailbox.KEPT_MESSAGES)


async def test_another_site_cannot_read_the_mails(mock):
    assert (await mock.get("/messages", headers={"Host": "rebound.example"})).status == 403
