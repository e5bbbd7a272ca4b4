"""Each thing that happens is reported here once, for both the log and the metrics.

The log gets ids, never an order's contents or a reply's.
"""

import asyncio
import math
import time
from collections import Counter as Tally
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import structlog
from prometheus_client import CollectorRegistry, Counter, Histogram

from listener.errors import Problem
from listener.keys import Key
from listener.masking import Mask
from listener.model import Controls, Failed, Order, Outcome, Sent

T = TypeVar("T")
REPEAT_AFTER = 60.0  # seconds before a trouble that goes on is logged again
CHART_STEP, CHART_STEPS = 5, 60
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.attempts = Counter(
            "listener_attempts",
            "Attempts, by outcome: sent, failed or dead.",
            ["trigger", "outcome"],
            registry=self.registry,
        )
        self.restored = Counter(
            "listener_restored_flags",
            "Done flags set again from a receipt.",
            ["trigger"],
            registry=self.registry,
        )
        self.request = Histogram(
            "listener_request_seconds",
            "Time that a request took.",
            ["trigger"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self.delivery = Histogram(
            "listener_delivery_seconds",
            "Time from an order's change, or its first failure, to its delivery.",
            ["trigger"],
            buckets=(*_SECONDS, 60, 300, 900, 3600, 86_400),
            registry=self.registry,
        )


class Events:
    def __init__(self, trigger: str, metrics: Metrics, mask: Mask) -> None:
        self.troubles: dict[str, str] = {}  # by job
        self.chart: deque[tuple[int, Tally[str]]] = deque(maxlen=CHART_STEPS)
        self._log, self._mask = structlog.get_logger().bind(trigger=trigger), mask
        self._attempts = {
            o: metrics.attempts.labels(trigger, o) for o in ("sent", "failed", "dead")
        }
        self._restored = metrics.restored.labels(trigger)
        self._request = metrics.request.labels(trigger)
        self._delivery = metrics.delivery.labels(trigger)
        self._states: dict[str, object] = {}
        self._logged: dict[str, float] = {}
        self._troubled: dict[str, float] = {}
        self._complained = False

    # Orders

    def attempted(self, result: Sent | Failed, outcome: Outcome) -> None:
        if outcome.requested:
            self._request.observe(outcome.seconds)
        if outcome.retry_after and self._due("retry-after", 1):
            self._log.warning("the email service asks for a wait", seconds=outcome.retry_after)
        if isinstance(result, Failed):
            self.failed(result)
            return
        order = result.order
        began = order.first_ts / 1000 if order.first_ts else order.since
        self._delivery.observe(max(0, time.time() - began))
        self._count("sent")
        self._log.info("sent", order=str(order.key), attempt=order.attempt, status=result.status)

    def failed(self, failure: Failed) -> None:
        order, outcome = failure.order, "dead" if failure.dead else "failed"
        self._count(outcome)
        log = self._log.error if failure.dead else self._log.warning
        log(outcome, order=str(order.key), attempt=order.attempt, error=failure.error)

    def restored(self, order: Order) -> None:
        self._restored.inc()
        self._log.warning("flag restored from its receipt, nothing sent", order=str(order.key))

    def fired(self, keys: Sequence[Key]) -> None:
        self._log.info("fireRetry set", count=len(keys), orders=" ".join(map(str, keys[:5])))

    def holding(self, count: int) -> None:
        if count and self._due("holding", 2):
            self._log.info("holding old orders", so_far=count)

    def held(self, count: int) -> None:
        if count:
            self._log.warning(
                "HELD: orders that were owed before this start are NOT being sent. "
                "`listener release` sends them; `listener skip --held` settles them unsent.",
                count=count,
            )

    # States

    def leading(self) -> None:
        self._states["holder"] = None
        self._log.info("took the lease")

    def standing_by(self, holder: str) -> None:
        if self._changed("holder", holder):
            self._log.info("standing by", holder=holder)

    def stepped_down(self, *, lost: bool) -> None:
        self.troubles.clear()
        (self._log.warning if lost else self._log.info)(
            f"{'lost' if lost else 'gave up'} the lease"
        )

    def breaker(self, is_open: bool) -> None:
        if self._changed("breaker", is_open or None):
            if is_open:
                self._log.error("the email service fails for every order; sending only probes")
            else:
                self._log.info("the email service answers again")

    def controls(self, controls: Controls) -> None:
        if self._changed("paused", controls.paused or None):
            self._log.warning("paused; `listener resume` ends it" if controls.paused else "resumed")
        if self._changed("no retries", not controls.retries_allowed or None):
            allowed = controls.retries_allowed
            self._log.warning("retries resumed" if allowed else "retries paused: no allow_retrys")

    def index_missing(self, command: str) -> None:
        if self._changed(command, True):
            self._log.warning("cannot build an index; run this in mongosh", command=command)

    # Troubles

    async def persist(self, job: str, call: Callable[[], Awaitable[T]]) -> T:
        """Makes the call until MongoDB lets it through."""
        pause = 0.25
        while True:
            try:
                result = await call()
            except Problem as problem:
                self.trouble(job, problem)
                await asyncio.sleep(pause)
                pause = min(pause * 2, 2)
            else:
                self.recovered(job)
                return result

    def trouble(self, job: str, problem: Problem) -> None:
        """Every job fails when MongoDB is away, and one line says it for all."""
        first = not self.troubles
        self.troubles[job] = self._mask(str(problem))
        self._troubled[job] = time.monotonic()
        if self._due("trouble", 5 if first else REPEAT_AFTER):
            self._complained = True
            self._log.error(self.troubles[job], job=job)

    def recovered(self, job: str) -> None:
        if self.troubles.pop(job, None) and not self.troubles and self._complained:
            self._complained = False
            self._log.info("MongoDB answers again")

    def calm_for(self, job: str) -> float:
        return time.monotonic() - self._troubled.get(job, -math.inf)

    def _count(self, outcome: str) -> None:
        self._attempts[outcome].inc()
        step = int(time.time() // CHART_STEP)
        if not self.chart or self.chart[-1][0] != step:
            self.chart.append((step, Tally()))
        self.chart[-1][1]["sent" if outcome == "sent" else "failed"] += 1

    def _changed(self, state: str, value: object) -> bool:
        before, self._states[state] = self._states.get(state), value
        return before != value

    def _due(self, topic: str, gap: float) -> bool:
        if (now := time.monotonic()) < self._logged.get(topic, -math.inf) + gap:
            return False
        self._logged[topic] = now
        return True
