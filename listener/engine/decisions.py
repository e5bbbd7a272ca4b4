"""An order's whole life, as pure functions."""

from enum import Enum, auto

from listener.config import RetryPolicy
from listener.model import Dropped, Failed, Order, Outcome, Restored, Result, Sent


class Step(Enum):
    SEND = auto()
    LEAVE = auto()


def after_load(order: Order) -> Step | Result:
    retry = order.retry
    if retry and retry.parked == "held":
        return Step.LEAVE
    due = retry is None or retry.fired
    if order.unreadable:
        error = f"The order cannot be read. {order.unreadable}"
        return Failed(order, error, dead=True) if due else Step.LEAVE
    if order.document is None:
        return Dropped(order) if retry else Step.LEAVE
    if order.receipt and order.resend in (None, order.receipt.resend):
        # A dead one here is an order whose flag was refused. That is tried again only on request.
        return Step.LEAVE if retry and retry.parked and not due else Restored(order)
    return Step.SEND if due else Step.LEAVE


def after_send(
    order: Order, outcome: Outcome, policy: RetryPolicy, *, now: float, outage: bool
) -> Sent | Failed:
    """During an `outage` no reply says anything about the order, so none makes it dead."""
    if outcome.error is None:
        return Sent(order, outcome.status, outcome.message_id)
    waited = now - order.first_ts / 1000 if order.first_ts else 0
    hopeless = outcome.permanent or 0 < policy.give_up_after < waited
    dead = not outcome.requested or (hopeless and not outage)
    return Failed(order, outcome.error, outcome.reply, dead)


def stale_ages(policy: RetryPolicy) -> list[float]:
    """How long to wait after the first attempt, the second, and so on. The last age repeats."""
    ages = [min(policy.min_age, policy.max_age)]
    while 0 < ages[-1] < policy.max_age:
        ages.append(min(ages[-1] * 2, policy.max_age))
    return ages
