"""The errors that are expected. Anything else is a bug, and keeps its traceback."""


class Problem(Exception):
    """Something a person must put right. The message is one line: cause, then remedy."""


class Unavailable(Problem):
    """MongoDB cannot do this now. The same call may work later."""


class Denied(Unavailable):
    """The login or a privilege is missing."""


class Refused(Problem):
    """MongoDB answered, and objects to the request or to a document in it."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class Unsendable(Exception):
    """No request can be made from this order. The message is stored as its `lastError`."""
