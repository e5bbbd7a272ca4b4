"""What the engine, the store and the sender hand to each other."""

from dataclasses import dataclass
from typing import Literal

from listener.keys import Key

Parked = Literal["dead", "held"]


@dataclass(slots=True)
class Retry:
    """A retry document, with whatever was mistyped in it put right."""

    attempt: int
    first_ts: int | None
    fired: bool
    parked: Parked | None
    resend: str | None  # names a deliberate second mail


@dataclass(slots=True)
class Receipt:
    resend: str | None


@dataclass(slots=True)
class Order:
    """All that one load found under a key."""

    key: Key
    document: bytes | None = None  # raw BSON; None unless the order is owed
    size: int = 0  # of the document, which is let go once it is sent
    retry: Retry | None = None
    receipt: Receipt | None = None
    unreadable: str | None = None  # why the server could not say whether it is owed
    since: float = 0  # when it changed, or was found by a scan

    @property
    def attempt(self) -> int:
        """The number of the attempt that this load leads to."""
        return self.retry.attempt + 1 if self.retry else 1

    @property
    def resend(self) -> str | None:
        return self.retry.resend if self.retry else None

    @property
    def first_ts(self) -> int | None:
        return self.retry.first_ts if self.retry else None


@dataclass(slots=True)
class Controls:
    """What a trigger's control documents say."""

    started: bool  # the first-start hold is complete, for today's `collection`, `when` and `done`
    paused: bool
    retries_allowed: bool
    release: object  # changes with each `listener release`


@dataclass(slots=True)
class Outcome:
    """How one attempt ended."""

    error: str | None = None  # None is a delivery
    status: int | None = None
    message_id: str | None = None
    reply: str | None = None
    requested: bool = True  # False if no request could be made from the order
    permanent: bool = False
    outage: bool = False  # of a kind that a failing service gives to every order
    retry_after: float | None = None
    seconds: float = 0


@dataclass(slots=True)
class Sent:
    order: Order
    status: int | None  # None if an operator skipped it
    message_id: str | None = None


@dataclass(slots=True)
class Restored:
    """Sent before, but its flag is gone."""

    order: Order


@dataclass(slots=True)
class Dropped:
    """Has a retry document, but is no longer owed."""

    order: Order


@dataclass(slots=True)
class Failed:
    order: Order
    error: str
    reply: str | None = None
    dead: bool = False


Result = Sent | Restored | Dropped | Failed
