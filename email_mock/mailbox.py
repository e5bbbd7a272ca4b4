"""What the mock decides and remembers. Its memory has a fixed bound."""

import random
import time
from collections import deque
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

KEPT_MESSAGES = 100
KEPT_BYTES = 64 * 1024  # of each body
KEPT_KEYS = 500_000  # at least; a repeat of an older key is not noticed


class Behaviour(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)

    failure_rate: float = Field(0.5, ge=0, le=1)
    failure_status: int = Field(406, ge=300, le=599)
    latency: float = Field(0, ge=0, le=3600)


class Mailbox:
    def __init__(self, behaviour: Behaviour, seed: int | None = None) -> None:
        self.behaviour = behaviour
        self.accepted = self.refused = self.repeats = 0
        self._random = random.Random(seed)
        self._messages: deque[tuple[int, float, str, str | None, int, bool, bytes, int]]
        self._messages = deque(maxlen=KEPT_MESSAGES)
        # Hashes of accepted keys. When the newer set is full, the older is dropped.
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def receive(self, path: str, key: str | None, body: bytes, size: int) -> tuple[int, int]:
        """Returns the status and the message's number."""
        if self._random.random() < self.behaviour.failure_rate:
            status, repeat = self.behaviour.failure_status, False
            self.refused += 1
        else:
            status, repeat = 200, key is not None and self._seen_before(hash(key))
            self.accepted += 1
            self.repeats += repeat
        number = self.accepted + self.refused
        self._messages.append((number, time.time(), path, key, status, repeat, body, size))
        return status, number

    def _seen_before(self, key: int) -> bool:
        seen = key in self._newer or key in self._older
        if len(self._newer) >= KEPT_KEYS:
            self._newer, self._older = set(), self._newer
        self._newer.add(key)
        return seen

    def stats(self) -> dict[str, int]:
        return {
            "requests": self.accepted + self.refused,
            "accepted": self.accepted,
            "refused": self.refused,
            "repeats": self.repeats,
        }

    def messages(self) -> list[dict[str, Any]]:
        """The latest first."""
        return [
            {
                "id": f"msg_{number}",
                "time": at,
                "path": path,
                "idempotency_key": key,
                "status": status,
                "repeat": repeat,
                "size": size,
                "body": body.decode(errors="replace"),
            }
            for number, at, path, key, status, repeat, body, size in reversed(self._messages)
        ]
