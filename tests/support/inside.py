"""A listener inside the test's own process, so that a test can tell when it has nothing to do."""

import asyncio

from bson import ObjectId

from listener.keys import Key
from listener.service import Service
from tests.support.waiting import until


class Listener:
    def __init__(self, shop, hinted):
        self.shop, self._hinted = shop, hinted
        self.service = Service(shop.settings)
        self.task = asyncio.create_task(self.service.run())

    @property
    def worker(self):
        return self.service.workers[0]

    @property
    def url(self):
        return self.service.admin_url

    async def ready(self):
        """Every trigger stands by, or has done its first scans and built its indexes."""

        def is_ready():
            if self.task.done():
                self.task.result()
            return self.service.workers and all(map(_has_started, self.service.workers))

        await until(is_ready)
        return self

    async def caught_up(self):
        """Its order streams have passed all that was written so far."""
        for worker in self.service.workers:
            marker = ObjectId()
            orders = self.shop.db[worker.trigger.collection]
            await orders.insert_one({"_id": marker})
            await until(lambda: Key.of(marker) in self._hinted)  # noqa: B023
            await orders.delete_one({"_id": marker})

    async def quiet(self):
        """It has seen all that was written so far, by stream and by scan, and is done with it.
        After this, a test may assert that something did not happen."""
        await self.caught_up()
        for worker in self.service.workers:
            await _scanned_and_idle(worker)

    async def stop(self):
        self.service.stop.set()
        await self.task


def _has_started(worker):
    return worker.not_ready() is None and all(
        feed.scans and worker.store.hints.indexed for feed in worker.feeds
    )


async def _scanned_and_idle(worker):
    queue = worker.pipeline.queue
    wanted = {feed: feed.scans + 2 for feed in worker.feeds}  # the first may have begun already

    def scanned():
        behind = [feed for feed, scans in wanted.items() if feed.scans < scans]
        for feed in behind:
            feed.scan_wanted.set()
        return not behind

    await until(scanned)
    await until(lambda: not queue.busy and not any(queue.lanes))
