"""A stored record is JSON with four kinds of marker, each a control character that JSON never holds unescaped.

- `\\x01INDEX\\x01` refers to a text that is stored beside the record.
- `\\x02VARIABLE\\x02` replaces a secret.
- A leading `\\x03` precedes a compressed record, in Base64 so that every record is valid UTF-8.
- A leading `\\x04NUMBER\\x04` names the earlier journal page that a page was compressed against.
"""

import base64
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from compression import zstd
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from uuid import uuid4

from pydantic_core import to_jsonable_python

from orchestrator.core.config.credentials import SecretSource
from orchestrator.core.config.redaction import MatchScope, Redactor
from orchestrator.core.types.errors import StorageError
from orchestrator.core.types.json_codec import decode_json, encode_lossless_json

_MIN_SHARED_LENGTH = 48
_MIN_COMPRESSED_BYTES = 16 * 1024
_MIN_COMPRESSED_TRACE_BYTES = 1024
"""The steps of a turn repeat their field names, so a much smaller record is worth compressing."""
_TEXT_MARKER = re.compile(rb"\x01(\d+)\x01")
_SECRET_MARKER = re.compile(rb"\x02([^\x02]*)\x02")
_BASE_MARKER = re.compile(rb"\x04(\d+)\x04")
_COMPRESSION_MARKER = b"\x03"
_COMPRESSION_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    # A value that recurs within 128 MB, such as the state in each step, is stored once.
    zstd.CompressionParameter.enable_long_distance_matching: True,
    zstd.CompressionParameter.checksum_flag: True,
}


def encode_record(value: Any) -> bytes:
    """Encode `value` with no marker."""
    return encode_lossless_json(value)


def encode_redacted(value: Any, credentials: SecretSource | None) -> bytes:
    """Encode `value` with the name of its variable in place of each secret."""
    return _compress(_redact_secrets(encode_record(value), credentials))


def encode_transcript(value: Any, credentials: SecretSource | None) -> bytes:
    """Encode a record that no run resumes from, so that even an encoded secret can be redacted, irreversibly."""
    return _compress(_redact_transcript(encode_record(value), credentials))


def decode_record(data: bytes, credentials: SecretSource | None = None) -> Any:
    """Decode a record. With `credentials`, each secret gets its variable's current value instead of `[secret]`."""
    with _report_damage():
        return decode_json(_restore_secrets(_decompress(data), credentials))


def encode_deduplicated(value: Any, texts: Sequence[str], credentials: SecretSource | None = None) -> bytes:
    """Encode `value` like `encode_transcript`, without repeating `texts`, which are stored beside it."""
    data = _encode_without_long_texts(value, texts, credentials)
    for index, text in enumerate(texts):
        if _MIN_SHARED_LENGTH <= len(text) < _MIN_COMPRESSED_BYTES:
            data = _replace_text(data, encode_record(text), b"\x01%d\x01" % index)
    return _compress(data, min_size=_MIN_COMPRESSED_TRACE_BYTES)


def decode_deduplicated(data: bytes, texts: Iterable[str]) -> Any:
    """Decode the output of `encode_deduplicated`. Redaction may have changed the length of any of `texts` since."""
    with _report_damage():
        return decode_record(_restore_texts(_decompress(data), texts))


def encode_delta(
    value: Any, base_records: Sequence[bytes], texts: Sequence[str], credentials: SecretSource | None
) -> bytes:
    """Encode `value` like `encode_transcript`, against `base_records` and `texts`, which are stored beside it."""
    data = _encode_without_long_texts(value, texts, credentials)
    return _compress(data, b"".join(map(_decompress, base_records)), min_size=0)


def decode_delta(
    data: bytes, base_records: Sequence[bytes], texts: Iterable[str], credentials: SecretSource | None = None
) -> Any:
    with _report_damage():
        data = _decompress(data, b"".join(map(_decompress, base_records)))
        return decode_record(_restore_texts(data, texts), credentials)


def _encode_without_long_texts(value: Any, texts: Sequence[str], credentials: SecretSource | None) -> bytes:
    """Encode and redact `value`. Each long one of `texts` becomes a marker first, so no copy of it is processed."""
    if not (indexes := {text: index for index, text in enumerate(texts) if len(text) >= _MIN_COMPRESSED_BYTES}):
        return _redact_transcript(encode_record(value), credentials)
    token = uuid4().hex
    with suppress(ValueError):  # `value` is nested too deeply, or a key has a lone surrogate.
        copy = to_jsonable_python(value, fallback=str)
        value = _map_strings(copy, lambda text, _: f"{token}:{indexes[text]}:{token}" if text in indexes else text)
    data = _redact_transcript(encode_record(value), credentials)
    return data.replace(b'"%s:' % token.encode(), b"\x01").replace(b':%s"' % token.encode(), b"\x01")


def _restore_texts(data: bytes, texts: Iterable[str]) -> bytes:
    if b"\x01" not in data:
        return data
    encoded_texts = [encode_record(text) for text in texts]
    return _TEXT_MARKER.sub(lambda marker: encoded_texts[int(marker[1])], data)


class SecretPreserver(SecretSource):
    """Decodes each secret as a random token, so that a record can be rewritten without reading its secrets."""

    def __init__(self) -> None:
        self._tokens: dict[str, str] = {}

    @property
    def redactor(self) -> Redactor:
        return Redactor(dict.fromkeys(self._tokens.values(), MatchScope.ANYWHERE))

    @property
    def known_secrets(self) -> Mapping[str, str]:
        return {token: variable for variable, token in self._tokens.items()}

    def read_secret(self, variable: str) -> str:
        return self._tokens.setdefault(variable, uuid4().hex)


class BasePage(NamedTuple):
    """A journal page whose values later pages need not repeat."""

    number: int
    data: bytes


def encode_page(
    number: int, entries: Any, credentials: SecretSource | None, base: BasePage | None
) -> tuple[bytes, BasePage | None]:
    """Encode page `number` of a journal against `base`, a page that is already stored.

    Return the record, and the base for later pages once that record is stored.
    """
    data = _redact_secrets(encode_record(entries), credentials)
    if len(data) < _MIN_COMPRESSED_BYTES:
        return data, base
    record = b"\x04%d\x04%s" % (base.number, _compress(data, base.data)) if base else _compress(data)
    return record, BasePage(number, data)


def decode_pages(pages: Mapping[int, bytes], credentials: SecretSource | None) -> Iterator[Any]:
    """Decode the records of `encode_page`, in order of their numbers."""
    decompressed: dict[int, bytes] = {}
    for number, record in sorted(pages.items()):
        with _report_damage():
            if marker := _BASE_MARKER.match(record):
                decompressed[number] = _decompress(record[marker.end() :], decompressed[int(marker[1])])
            else:
                decompressed[number] = _decompress(record)
        yield decode_record(decompressed[number], credentials)


@contextmanager
def _report_damage() -> Iterator[None]:
    try:
        yield
    except ValueError, LookupError, zstd.ZstdError:
        fix = "Restore the database from a backup, or delete this session."
        raise StorageError("A record in the database is damaged.", fix, code="damaged") from None


def _compress(data: bytes, prefix: bytes = b"", min_size: int = _MIN_COMPRESSED_BYTES) -> bytes:
    if len(data) < min_size:
        return data
    dictionary = zstd.ZstdDict(prefix, is_raw=True).as_prefix if prefix else None
    frame = zstd.compress(data, options=_COMPRESSION_OPTIONS, zstd_dict=dictionary)
    return min(data, _COMPRESSION_MARKER + base64.b64encode(frame), key=len)


def _decompress(data: bytes, prefix: bytes = b"") -> bytes:
    if not data.startswith(_COMPRESSION_MARKER):
        return data
    dictionary = zstd.ZstdDict(prefix, is_raw=True).as_prefix if prefix else None
    return zstd.decompress(base64.b64decode(data[1:]), zstd_dict=dictionary)


def _redact_secrets(data: bytes, credentials: SecretSource | None) -> bytes:
    variable_names = credentials.known_secrets if credentials else {}
    placeholders = {secret: uuid4().hex for secret in variable_names if encode_record(secret)[1:-1] in data}
    if credentials is None or not placeholders:
        return data

    def redact_text(text: str, key: str) -> Any:
        return credentials.replace_secrets(text, lambda secret: placeholders.get(secret, secret), key)

    data = encode_record(_map_strings(decode_json(data), redact_text))
    for secret, placeholder in placeholders.items():
        data = data.replace(placeholder.encode(), b"\x02%s\x02" % variable_names[secret].encode())
    return data


def _redact_transcript(data: bytes, credentials: SecretSource | None) -> bytes:
    if credentials and credentials.redactor.has_encoded_secret(data):
        return encode_record(_map_strings(decode_json(data), credentials.redactor.redact_text))
    return _redact_secrets(data, credentials)


def _restore_secrets(data: bytes, credentials: SecretSource | None) -> bytes:
    def encode_secret(marker: re.Match[bytes]) -> bytes:
        return encode_record((credentials and credentials.read_secret(marker[1].decode())) or "[secret]")[1:-1]

    return _SECRET_MARKER.sub(encode_secret, data) if b"\x02" in data else data


def _map_strings(value: Any, transform: Callable[[str, str], Any]) -> Any:
    """Apply `transform(text, enclosing_key)` to each key and string of `value`, in place and without recursion."""
    root = [value]
    stack: list[tuple[Any, Any, str]] = [(root, 0, "")]
    while stack:
        parent, subscript, enclosing_key = stack.pop()
        match parent[subscript]:
            case str(text):
                parent[subscript] = transform(text, enclosing_key)
            case list(items):
                stack += ((items, index, enclosing_key) for index in range(len(items)))
            case dict(members):
                parent[subscript] = members = {transform(key, ""): member for key, member in members.items()}
                stack += ((members, key, key) for key in members)
    return root[0]


def _replace_text(data: bytes, text: bytes, marker: bytes) -> bytes:
    """Replace `text` with `marker`. For a long `text`, a prefix search is several times faster than `bytes.replace`."""
    pieces, start, index = [], 0, -1
    while (index := data.find(text[:_MIN_SHARED_LENGTH], max(start, index + 1))) >= 0:
        if data.startswith(text, index):
            pieces.append(data[start:index])
            start = index + len(text)
    return marker.join([*pieces, data[start:]])
