"""The loop that one would write by hand: watch with updateLookup, POST, updateOne.

Arguments: URI DATABASE URL START_SECONDS START_INCREMENT AT_ONCE [RETRY_AGE]. With an age, it also
keeps a retry document for each failure, and has a sweeper and a second stream for them.
"""

import asyncio
import os
import sys
import time

os.environ["MOTOR_MAX_WORKERS"] = "72"  # or Motor's small pool would cap the 64

import aiohttp
import orjson
import uvloop
from bson import Timestamp
from motor.motor_asyncio import AsyncIOMotorClient

# The server applies this to the oplog, so the loop's own writes and unrelated ones cost no lookup.
PAID = {
    "$or": [
        {"operationType": {"$in": ["insert", "replace"]}, "fullDocument.paymentStatus": "paid"},
        {"updateDescription.updatedFields.paymentStatus": "paid"},
    ]
}
FIRED = {"updateDescription.updatedFields.fireRetry": True}


async def main(uri, database, url, seconds, increment, at_once, retry_age=None):
    print("started", file=sys.stderr, flush=True)
    db = AsyncIOMotorClient(uri)[database]
    slots = asyncio.Semaphore(int(at_once))

    async def send(order, retried):
        if not order or order["paymentStatus"] != "paid" or order.get("confirmationEmailSent"):
            return
        key = {"_id": order["_id"]}
        async with http.post(url, data=orjson.dumps(order, str)) as response:
            await response.read()
        if response.status == 200:
            await db.inbound.update_one(key, {"$set": {"confirmationEmailSent": True}})
            if retried:
                await db.retry.delete_one(key)
        elif retry_age:
            failure = {"$inc": {"attempt": 1}, "$set": {"ts": time.time(), "fireRetry": False}}
            await db.retry.update_one(key, failure, upsert=True)

    async def on_paid(event):
        await send(event["fullDocument"], False)

    async def on_fired(event):
        await send(await db.inbound.find_one(event["documentKey"]), True)

    async def follow(collection, match, handle, **options):
        start = Timestamp(int(seconds), int(increment))
        stream = collection.watch([{"$match": match}], start_at_operation_time=start, **options)
        async for event in stream:
            if at_once == "1":
                await handle(event)
            else:
                await slots.acquire()
                tasks.create_task(handle(event)).add_done_callback(lambda _: slots.release())

    async def sweep():
        await db.retry.create_index(["fireRetry", "ts"])
        while True:
            await asyncio.sleep(float(retry_age))
            stale = {"fireRetry": False, "ts": {"$lt": time.time() - float(retry_age)}}
            await db.retry.update_many(stale, {"$set": {"fireRetry": True}})

    headers = {"Content-Type": "application/json"}
    async with aiohttp.ClientSession(headers=headers) as http, asyncio.TaskGroup() as tasks:
        tasks.create_task(follow(db.inbound, PAID, on_paid, full_document="updateLookup"))
        if retry_age:
            tasks.create_task(follow(db.retry, FIRED, on_fired))
            tasks.create_task(sweep())


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
