"""The connection: its consistency, its timeouts, and what its errors mean."""

import asyncio
import re
import warnings
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from typing import Any

import pymongo
from bson import Timestamp
from bson.errors import BSONError
from motor.motor_asyncio import AsyncIOMotorClient, AsyncIOMotorCollection
from pymongo import errors
from pymongo.read_concern import ReadConcern

from listener.errors import Denied, Problem, Refused, SnapshotGone, Unavailable
from listener.keys import CODEC

Document = dict[str, Any]
Collection = AsyncIOMotorCollection[Document]
# Motor's stubs have properties as methods and raw batches as documents.
Session = Any
RawCursor = Any

TIMEOUT_MS = 10_000
DUPLICATE_KEY = 11000
_UNAUTHORIZED, _AUTHENTICATION_FAILED = 13, 18
_SNAPSHOT_GONE = {239, 246}
# The server's state is the cause, not the request: shutdowns, elections, chunk moves, dropped
# collections, killed cursors and expired limits (mongo/base/error_codes.yml).
_PASSING = {6, 7, 24, 26, 43, 46, 50, 63, 64, 70, 82, 83, 89, 91, 112, 117, 133, 134, 136, 150}
_PASSING |= {175, 189, 202, 211, 215, 234, 237, 249, 262, 280, 286, 317, 358, 365, 384, 462, 9001}
_PASSING |= {10107, 11600, 11601, 11602, 13388, 13435, 13436, 14031}


class Mongo:
    """Majority reads and writes on the primary, each causally after all before it."""

    def __init__(self, uri: str, database: str) -> None:
        try:
            if re.search(r"://[^/?]*/[^?]*@", uri):
                raise ValueError("part of the password would be taken for the host")
            # PyMongo only warns of a misspelt option, which could be one that turns TLS on.
            with warnings.catch_warnings(action="error", category=UserWarning):
                self.client: AsyncIOMotorClient[Document] = AsyncIOMotorClient(
                    uri,
                    appname="fireretry",
                    serverSelectionTimeoutMS=TIMEOUT_MS // 2,
                    connectTimeoutMS=TIMEOUT_MS // 2,
                    socketTimeoutMS=TIMEOUT_MS,
                    maxIdleTimeMS=30_000,
                    maxPoolSize=None,
                )
        except (errors.PyMongoError, ValueError, OSError, UserWarning) as error:
            # The parser quotes what it could not read, which may be part of a password.
            quotable = "@" not in uri or str(error).startswith("Unknown option")
            cause = error if quotable else "check its options, and percent-encode the password"
            raise Problem(f"mongodb_uri is not valid: {cause}".rstrip(".") + ".") from None
        self.db = self.client.get_database(
            database,
            codec_options=CODEC,
            read_preference=pymongo.ReadPreference.PRIMARY,
            read_concern=ReadConcern("majority"),
            write_concern=pymongo.WriteConcern("majority", wtimeout=TIMEOUT_MS - 1000),
        )
        self.time = Timestamp(0, 0)
        self._spare: list[Session] = []

    async def close(self) -> None:
        # It says goodbye to the server, which takes as long as a timeout if the server is away.
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(self.client.close), 1)

    def follow(self, time: Timestamp | None) -> None:
        """Makes every later call see what was committed up to `time`, on a new primary too."""
        if time and time > self.time:
            self.time = time

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        with explained():
            # Kept for reuse, as starting and ending one each cost a thread hop. One that met an
            # error or a cancellation is left behind: its thread may still be using it.
            session: Session = (
                self._spare.pop() if self._spare else await self.client.start_session()
            )
            if self.time.time:
                session.advance_operation_time(self.time)
            yield session
        self.follow(session.operation_time)
        self._spare.append(session)

    async def find_raw(
        self, collection: Collection, query: Mapping[str, Any], **options: Any
    ) -> bytes:
        """A query's whole answer, undecoded."""
        async with self.session() as session:
            cursor: RawCursor = collection.find_raw_batches(
                query, session=session, batch_size=10**5, **options
            )
            return b"".join(await cursor.to_list(None))


def patiently() -> AbstractContextManager[None]:
    """For a call that may have to read a whole collection."""
    return pymongo.timeout(3600)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (errors.PyMongoError, BSONError) as error:
        raise _explain(error) from None


def only_duplicates(error: errors.BulkWriteError) -> list[int]:
    """The positions of the documents that were there already. Raises any other error again."""
    refused = error.details["writeErrors"]
    if error.details["writeConcernErrors"] or any(e["code"] != DUPLICATE_KEY for e in refused):
        raise error
    return [each["index"] for each in refused]


def _explain(error: Exception) -> Problem:
    if isinstance(error, errors.ConnectionFailure | errors.ConfigurationError):
        cause = re.split(r" \(configured timeouts|, Timeout:|, full error", str(error))[0]
        return Unavailable(
            f"Cannot reach a MongoDB primary: {cause}. Check that it is running, and mongodb_uri."
        )
    if not isinstance(error, errors.OperationFailure):
        return Refused(f"MongoDB cannot take the request: {error}"[:300])
    details = error.details or {}
    if isinstance(error, errors.BulkWriteError):
        others = [each for each in details["writeErrors"] if each["code"] != DUPLICATE_KEY]
        details = (details["writeConcernErrors"] or others or details["writeErrors"])[0]
    code = details.get("code", error.code)
    # What follows these words quotes the command or the document.
    words = re.split(r" \{|: ?\{| in element| dup key", details.get("errmsg", str(error)))[0]
    words = re.sub(r"""(?s)(?<!\w)['"].*['"]""", "'...'", words)
    said = f"{' '.join(words.split())[:300].rstrip('.')} (code {code})"
    if code == _AUTHENTICATION_FAILED or "bad auth" in said:
        return Denied(
            "MongoDB refused the login. Check the user, password and authSource in mongodb_uri."
        )
    if code == _UNAUTHORIZED:
        return Denied(
            f"MongoDB refused: {said}. Log in through mongodb_uri as a user with the privileges "
            "that `listener check` lists."
        )
    if code in _SNAPSHOT_GONE:
        return SnapshotGone(f"MongoDB cannot do this now: {said}.")
    labelled = any(map(error.has_error_label, ("RetryableWriteError", "RetryableError")))
    if code in _PASSING or labelled or isinstance(error, errors.WriteConcernError):
        return Unavailable(f"MongoDB cannot do this now: {said}.")
    return Refused(f"MongoDB refused: {said}.", code)
