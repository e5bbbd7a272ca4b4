"""`listener run` as a process: how it starts, hands over and stops."""

import asyncio
import signal
import socket

from listener.local.processes import free_port
from tests.support.outside import running
from tests.support.shop import DONE
from tests.support.waiting import until


async def test_sigterm_finishes_and_records_a_request_then_hands_over(shop, mail, http):
    reply = asyncio.Future()
    mail.answer = lambda _: reply
    async with running(shop) as holder:
        await holder.answers(http, "readyz", 200)
        await shop.paid("a")
        async with running(shop) as standby:
            await standby.logged("standing by")
            assert await standby.probe(http, "readyz") == 200
            await until(lambda: mail.requests)
            holder.child.terminate()
            await holder.logged("stopping")
            assert not standby.lines("took the lease")
            reply.set_result(200)
            assert await holder.child.wait() == 0
            assert await shop.orders.find_one({"_id": "a", DONE: True})
            await shop.paid("b")
            assert (await standby.logged("sent"))["order"] == "b"
    assert mail.sent == ["a", "b"]


async def test_a_second_signal_exits_at_once(shop, mail):
    shop.configure('start = "everything"', "timeout = 600")
    mail.answer = lambda _: asyncio.Future()
    await shop.paid("a")
    async with running(shop) as listener:
        await until(lambda: mail.requests)
        listener.child.terminate()
        await listener.logged("stopping")
        assert await listener.end(signal.SIGINT) == 1


async def test_the_text_log_spells_out_control_characters(shop):
    shop.configure('start = "everything"')
    await shop.paid("a\n\x1b[2J")
    async with running(shop, "--log=text") as listener:
        await until(lambda: "sent" in listener.log.read_text())
    assert "\x1b" not in listener.log.read_text()
    assert "x1b[2J" in listener.log.read_text()


async def test_what_stops_a_start_is_said_in_one_line(shop):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        shop.configure('when = { a = { "$gtt" = 1 } }')
        dead = f"mongodb://user:hunter2@127.0.0.1:{free_port()}/"
        cases = {
            "Set admin to another host:port": [
                "run",
                f"--admin=127.0.0.1:{taken.getsockname()[1]}",
            ],
            "when is not a valid query": ["run"],
            "concurrency is '0' but must be": ["run", "--concurrency=0"],
            "Unknown option. Did you mean one of (tls": ["run", f"--mongodb-uri={dead}?tsl=true"],
            "percent-encode the password": ["run", f"--mongodb-uri={dead}hunter2@127.0.0.1/"],
            "Cannot reach a MongoDB primary": ["status", f"--mongodb-uri={dead}"],
        }
        results = await asyncio.gather(*(shop.cli(*arguments) for arguments in cases.values()))
    for cause, result in zip(cases, results, strict=True):
        assert cause in result.problem
        assert "hunter2" not in result.err
