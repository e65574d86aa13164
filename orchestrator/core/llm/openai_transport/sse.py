"""Decodes server-sent events as specified by the HTML standard."""

import re
from codecs import BOM_UTF8

_SINGLE_EVENT = re.compile(rb"data: ([^\r\n]*+)\n\n")
"""A chunk that is exactly one event, as nearly every chunk of a live stream is."""


class SseDecoder:
    """Extracts event data from a stream that may be split at any byte. Other fields and comments are ignored."""

    __slots__ = ("_after_cr", "_at_start", "_between_events", "_data", "_partial")

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False
        self._at_start = True
        self._between_events = False

    def decode_chunk(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that the non-empty `chunk` completes."""
        if self._between_events and (match := _SINGLE_EVENT.fullmatch(chunk)):
            return [match[1]]
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for raw_line in chunk.splitlines(keepends=True):
            line = raw_line.rstrip(b"\r\n")
            if len(line) == len(raw_line):
                self._partial.append(line)
                break
            if self._partial:
                line = b"".join([*self._partial, line])
                self._partial.clear()
            if self._at_start:
                line, self._at_start = line.removeprefix(BOM_UTF8), False
            if line:
                field, _, value = line.partition(b":")
                if field == b"data":
                    self._data.append(value.removeprefix(b" "))
            elif self._data:
                events.append(b"\n".join(self._data))
                self._data.clear()
        self._between_events = not (self._partial or self._data or self._after_cr or self._at_start)
        return events
