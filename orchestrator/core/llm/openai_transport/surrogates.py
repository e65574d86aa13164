"""Joins UTF-16 surrogate pairs that a server split across the chunks of a stream."""

from collections.abc import Callable
from typing import Any


def join_surrogates(value: Any) -> Any:
    """Return JSON data with each surrogate pair as one character, and each unpaired surrogate as U+FFFD."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    if isinstance(value, list):
        return [join_surrogates(item) for item in value]
    if isinstance(value, dict):
        return {join_surrogates(key): join_surrogates(item) for key, item in value.items()}
    return value


class SurrogateBuffer:
    """Forwards text to `callback`, and buffers a trailing high surrogate until the next chunk."""

    def __init__(self, callback: Callable[[str], None]) -> None:
        self._callback, self._pending = callback, ""

    def write(self, text: str) -> None:
        if self._pending or not text.isascii():
            text, self._pending = self._pending + text, ""
            if "\ud800" <= text[-1] <= "\udbff":
                text, self._pending = text[:-1], text[-1]
            text = join_surrogates(text)
        if text:
            self._callback(text)

    def flush(self) -> None:
        if self._pending:
            self._callback(join_surrogates(self._pending))
