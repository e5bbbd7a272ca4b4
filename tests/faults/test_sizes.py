"""Very large orders, and many triggers."""

import asyncio
import time

import psutil

from tests.support.shop import numbered
from tests.support.waiting import until


async def test_many_orders_of_15_mb_at_once(drill, shop, mail):
    def forget_the_body(each):
        each.body = each.json = None
        return 200

    mail.answer = forget_the_body
    drill.configure("timeout = 20", top="")
    await (await drill.listener()).end()
    large = numbered(40, "large")
    for order in large:
        await shop.paid(order, scan="x" * 15 * 10**6)
    listener, memory = await drill.begin(), []

    def all_are_sent():
        memory.append(psutil.Process(listener.child.pid).memory_info().rss // 2**20)
        return set(large) <= set(mail.sent)

    await until(all_are_sent, 200)
    await drill.judge("40 orders of 15 MB at once", also=f"{max(memory)} MB of memory at most")


async def test_twenty_triggers_of_which_one_hangs(drill, shop, mail):
    names = [f"t{number}" for number in range(19)]
    others = [
        f'[triggers.{name}]\nwhen = {{ kind = "all" }}\ndone = "mails.{name}"\n'
        f'url = "{mail.url}/{name}"\nbody = {{ trigger = "{name}" }}'
        for name in names
    ]
    mail.answer = lambda each: asyncio.Future() if each.path == "/t0" else 200
    drill.configure(*others, top="")
    await drill.begin()

    async def all_are_indexed():
        return len(await shop.orders.index_information()) == 21

    await until(all_are_indexed, 120)
    began = time.monotonic()
    await shop.place("all", kind="all")
    for name in names[1:]:
        await shop.flagged("all", done=f"mails.{name}")
    also = f"one change to 18 flags in {time.monotonic() - began:.1f} s"
    told = [each.json["trigger"] for each in mail.accepted if each.id is None]
    assert sorted(told) == sorted(names[1:])
    await shop.orders.delete_one({"_id": "all"})
    await until(lambda: any(each.path == "/t0" for each in mail.requests))
    mail.requests[:] = [each for each in mail.requests if each.id]
    await drill.flowing()
    await drill.judge("Twenty triggers, of which one service hangs", also=also)
