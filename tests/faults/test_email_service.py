"""An email service that is down, slow, or asks for less."""

import asyncio
import random
import time

from aiohttp import web

from listener.local.processes import free_port
from tests.support.shop import numbered
from tests.support.waiting import until

BREAKER = "the email service fails for every order"


async def test_an_outage_costs_few_calls_and_kills_no_order(drill, shop, mail):
    drill.configure("retry = { interval = 0.2, min_age = 0.2, max_age = 1, give_up_after = 10 }")
    listener = await drill.begin()
    mail.answer, before, began = 503, len(mail.requests), time.monotonic()
    await shop.paid(*numbered(3000, "owed"))
    await listener.logged(BREAKER)
    await until(lambda: mail.requests[-1].time > began + 30, 90)
    calls, sent, mail.answer = len(mail.requests) - before, len(mail.sent), 200
    ended = time.monotonic()
    await until(lambda: len(mail.sent) > sent + 100)
    assert calls < 400
    also = f"{calls} calls in it; 100 delivered {time.monotonic() - ended:.1f} s after it"
    await drill.judge("503 for 30 s, with 3,000 owed and `give_up_after = 10`", also=also)


async def test_a_service_that_is_not_there_yet(drill, mail):
    port = free_port()
    drill.configure(url=f"http://127.0.0.1:{port}/")
    listener = await drill.listener()
    drill.pay()
    await listener.logged(BREAKER)
    async with mail.serving(port):
        await drill.flowing()
        await drill.judge("Connections refused")


async def test_orders_that_always_fail_cannot_hold_the_breaker_open(drill, shop, mail):
    poisoned = numbered(300, "poisoned")
    mail.answer = lambda each: 500 if each.id.startswith("poisoned") else 200
    listener = await drill.listener()
    await shop.paid(*poisoned)
    await listener.logged(BREAKER)
    drill.pay()
    await drill.flowing(150)
    await drill.stop_paying()
    await shop.flagged(*drill.paid)
    mail.answer = 200
    await drill.judge("300 orders that always get 500")


async def test_lost_replies_are_repeated_with_the_same_key(drill, mail):
    chance, lost = random.Random(2), []

    async def accept_but_lose_some_replies(each):
        if chance.random() < 0.2:
            lost.append(each)
            each.status = 200
            await (asyncio.Future() if len(lost) % 2 else asyncio.sleep(0))
            each.request.transport.abort()
        return 200

    mail.answer = accept_but_lose_some_replies
    await drill.begin()
    await drill.flowing(150)
    mail.answer = 200
    await drill.judge("A fifth of replies lost to a timeout or a reset", repeats=len(lost))
    assert mail.repeats() == len(lost) > 0


async def test_the_rate_limit_holds_in_any_second_across_a_handover(drill, shop, mail):
    drill.configure("rate_limit = 40")
    mail.answer = lambda _: 406 if len(mail.requests) % 4 == 0 else 200
    holder, _ = await drill.listener(), await drill.listener()
    await shop.paid(*numbered(200, "burst"))
    drill.pay(at_once=1)
    await until(lambda: len(mail.requests) > 120)
    await holder.end()
    await drill.flowing()
    await drill.judge("`rate_limit = 40`, across a handover")
    times = sorted(each.time for each in mail.requests)
    assert min(b - a for a, b in zip(times, times[40:], strict=False)) > 1


async def test_retry_after_pauses_the_whole_trigger(drill, mail):
    drill.configure("retry = { interval = 0.2, min_age = 0.2, max_age = 60 }")
    await drill.begin()
    asked = []

    def ask_once(each):
        asked.append(each.time)
        mail.answer = 200
        return web.Response(status=429, headers={"Retry-After": "3"})

    mail.answer = ask_once
    await until(lambda: asked)
    await drill.flowing()
    # Requests that were under way are given half a second to arrive.
    assert not [each for each in mail.requests if 0.5 < each.time - asked[0] < 3]
    await drill.judge("429 with `Retry-After: 3`")
