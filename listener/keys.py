"""An order's `_id`, kept as the bytes that MongoDB stores.

Decoding would lose some ids (text that is not UTF-8), make others unhashable (documents,
Decimal128) and confuse `1` with `true`. So an id is cut out of the document that holds it, and
spliced into queries as it is.
"""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, Self
from uuid import UUID

import bson
from bson import json_util
from bson.binary import UuidRepresentation
from bson.codec_options import CodecOptions, DatetimeConversion
from bson.raw_bson import RawBSONDocument

CODEC: CodecOptions[dict[str, Any]] = CodecOptions(
    tz_aware=True,
    uuid_representation=UuidRepresentation.STANDARD,
    unicode_decode_error_handler="replace",
    datetime_conversion=DatetimeConversion.DATETIME_AUTO,
)
EXTENDED_JSON = json_util.JSONOptions(
    tz_aware=True,
    uuid_representation=UuidRepresentation.STANDARD,
    datetime_conversion=DatetimeConversion.DATETIME_AUTO,
)

# A value's size by BSON type: fixed, or its leading int32 plus so many bytes (bsonspec.org).
_FIXED = {1: 8, 6: 0, 7: 12, 8: 1, 9: 8, 10: 0, 16: 4, 17: 8, 18: 8, 19: 16, 127: 0, 255: 0}
_PREFIXED = {2: 4, 3: 0, 4: 0, 5: 5, 12: 16, 13: 4, 14: 4, 15: 0}
_DOCUMENT = 3
_NUMBERS = {1, 16, 18, 19}
_STRING, _SYMBOL = b"\x02", 14

MAX_BATCH_BYTES = 2**20  # of ids in one query, which may be 16 MB in all


class Key(bytes):
    """Equal to another exactly when MongoDB finds the two ids equal.

    The bytes are the canonical form. Idempotency keys are made from it, so it must never change.
    """

    stored: bytes  # the BSON type byte, then the value

    @classmethod
    def of(cls, value: object) -> Self:
        return cls.leading(bson.encode({"_id": value}, codec_options=CODEC))

    @classmethod
    def leading(cls, document: bytes) -> Self:
        """The key in a document's first field, which is where MongoDB keeps `_id`."""
        kind, start = document[4], document.index(0, 5) + 1
        if (size := _FIXED.get(kind)) is None:
            size = int.from_bytes(document[start : start + 4], "little") + _PREFIXED[kind]
        stored = document[4:5] + document[start : start + size]
        key = cls(_canonical(stored))
        key.stored = stored
        return key

    def field(self, name: bytes = b"_id") -> bytes:
        return _field(self.stored, name)

    def document(self, fields: Mapping[str, Any], *, also_as: bytes = b"") -> RawBSONDocument:
        """A document with this `_id`, then the raw field `also_as`, then `fields`."""
        return RawBSONDocument(frame(self.field() + also_as + bson.encode(fields)[4:-1]))

    def other_fields(self, document: bytes) -> dict[str, Any]:
        """Decodes a document that begins with this key, all but the key."""
        return bson.decode(frame(document[4 + len(self.field()) : -1]), CODEC)

    @property
    def value(self) -> Any:
        """For display only: it may differ from what is stored."""
        try:
            return bson.decode(frame(self.field()), CODEC)["_id"]
        except (bson.InvalidBSON, ValueError):
            return self.stored.hex()

    @property
    def exact(self) -> str:
        """The id as Extended JSON, which tells `"7"` from `7`."""
        value = self.value
        if type(value) is int or type(value) is bson.Int64:
            return f'{{"$numberLong": "{value}"}}'
        if isinstance(value, UUID):
            return f'{{"$uuid": "{value}"}}'
        return extended_json(value)

    def __str__(self) -> str:
        value = self.value
        if isinstance(value, dict | bytes | bson.DBRef) or value is None or type(value) is bool:
            return self.exact[:200]
        return str(value)[:200]

    def __repr__(self) -> str:
        return f"Key({self.exact})"


def extended_json(value: object, *, sort_keys: bool = False) -> str:
    return json_util.dumps(
        value, json_options=EXTENDED_JSON, ensure_ascii=False, sort_keys=sort_keys
    )


def frame(fields: bytes) -> bytes:
    return (len(fields) + 5).to_bytes(4, "little") + fields + b"\0"


def split(batch: bytes) -> Iterator[bytes]:
    """The documents of a raw batch, undecoded."""
    start = 0
    while start < len(batch):
        end = start + int.from_bytes(batch[start : start + 4], "little")
        yield batch[start:end]
        start = end


def any_of(keys: Iterable[Key]) -> RawBSONDocument:
    """The condition `{$in: keys}`, or `{$eq: key}`, which the server needs less time to plan."""
    listed = list(keys)
    if len(listed) == 1:
        return RawBSONDocument(frame(listed[0].field(b"$eq")))
    items = b"".join([key.field(b"%d" % index) for index, key in enumerate(listed)])
    return RawBSONDocument(frame(b"\x04$in\0" + frame(items)))


def batches(keys: Iterable[Key], most: int = 1000) -> Iterator[list[Key]]:
    """Groups of keys that each fit in one query."""
    batch: list[Key] = []
    size = 0
    for key in keys:
        batch.append(key)
        size += len(key)
        if len(batch) == most or size > MAX_BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _field(stored: bytes, name: bytes) -> bytes:
    return b"%c%b\0%b" % (stored[0], name, stored[1:])


def _canonical(stored: bytes) -> bytes:
    kind = stored[0]
    if kind == _SYMBOL:
        return _STRING + stored[1:]
    if kind not in _NUMBERS and kind != _DOCUMENT:
        return stored
    document = frame(_field(stored, b"_id"))
    try:
        decoded = bson.decode(document, CODEC)
        if kind == _DOCUMENT and bson.encode(decoded, codec_options=CODEC) != document:
            return stored
        return bson.encode(_one_number_type(decoded), codec_options=CODEC)[4:-1]
    except (bson.errors.BSONError, ValueError, ArithmeticError):
        return stored


def _one_number_type(value: Any) -> Any:
    """Replaces each number by its exact ratio, in a BSON subtype that is kept for this."""
    if isinstance(value, bson.DBRef):
        value = value.as_doc()
    if isinstance(value, dict):
        return {name: _one_number_type(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_one_number_type(item) for item in value]
    if isinstance(value, bool) or not isinstance(value, int | float | bson.Decimal128):
        return value
    number = value.to_decimal() if isinstance(value, bson.Decimal128) else Decimal(value)
    if number.is_finite():
        return bson.Binary(b"%x/%x" % number.as_integer_ratio(), 0xFF)
    return bson.Binary(b"NaN" if number.is_nan() else str(number).encode(), 0xFF)
