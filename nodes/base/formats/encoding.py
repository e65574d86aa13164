"""Decoding of text files and web pages."""

import codecs
import math
import re
from contextlib import suppress

from orchestrator.core.http.messages import HttpResponse
from orchestrator.nodes.base.formats.spelling import measure_spelling

_DEFAULT_ENCODING = "cp1252"
_DETECTED_ENCODINGS = """utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp874 cp1250 cp1251 cp1252 cp1253 cp1254
cp1255 cp1256 cp1257 cp932 cp949 gb18030 big5"""
_MIN_CONFIDENCE_RATIO = 1.6
"""How much likelier than `_DEFAULT_ENCODING` another one must be. A few accented letters fit several code pages."""
_MISSPELLING_PENALTY = 0.01
"""The factor for the confidence of an encoding in which every non-ASCII word is misspelled."""
_SPELLING_SAMPLE_BYTES = 10_000
_SUPERSETS = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}
"""The encodings that browsers use for these labels."""


class AmbiguousEncodingError(UnicodeError):
    """The text is equally plausible in two code pages. The message quotes a word in both."""


def decode_text(content: bytes, *, is_markup: bool = False) -> str:
    """Return `content` as text with `\\n` line endings. Raise `UnicodeError` if it is binary.

    If `is_markup` is true, a `<meta>` element or an XML declaration may name the encoding.
    """
    try:
        text = content.decode()
    except UnicodeError:
        text = "\0"
    if "\0" in text:  # UTF-16 without a byte order mark can be valid UTF-8.
        declared_encoding = _find_declared_encoding(content) if is_markup else None
        text = content.decode(declared_encoding, "replace") if declared_encoding else _decode_undeclared(content)
    if "\0" in text:
        raise UnicodeError
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def decode_page(response: HttpResponse) -> str:
    """Return the body of `response` as text. The charset in Content-Type takes precedence over the page's own."""
    if "charset" not in response.headers.get("content-type", "").lower():
        with suppress(UnicodeError):
            return decode_text(response.body, is_markup=True)
    return response.body.decode(_resolve_label(response.charset) or "utf-8", "replace").removeprefix("\ufeff")


def _find_declared_encoding(content: bytes) -> str | None:
    from bs4.dammit import EncodingDetector

    return _resolve_label(EncodingDetector.find_declared_encoding(content, is_html=True) or "")


def _resolve_label(label: str) -> str | None:
    try:
        b" ".decode(label, "replace")  # This rejects codecs that are not text encodings, such as base64.
        name = codecs.lookup(label).name
    except LookupError, ValueError:
        return None
    return _SUPERSETS.get(name, name)


def _decode_undeclared(content: bytes) -> str:
    import chardet

    # Numbers and separators would dilute the statistics, so only lines with non-ASCII bytes are sampled.
    sample = content if b"\0" in content else b"\n".join(line for line in content.splitlines() if not line.isascii())
    results = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_DETECTED_ENCODINGS.split(), compat_names=False
    )
    confidences = {result["encoding"]: result["confidence"] for result in results if result["encoding"]}
    if not confidences:
        raise UnicodeError

    def score_encoding(encoding: str) -> float:
        spelling = measure_spelling(sample[:_SPELLING_SAMPLE_BYTES].decode(encoding, "replace"), encoding)
        weight = _MIN_CONFIDENCE_RATIO if encoding == _DEFAULT_ENCODING else 1
        return confidences[encoding] * weight * math.pow(_MISSPELLING_PENALTY, 1 - spelling)

    encoding = max(confidences, key=score_encoding)
    if encoding == _DEFAULT_ENCODING:
        _reject_possible_turkish(sample[:_SPELLING_SAMPLE_BYTES])
    return content.decode(encoding)


def _reject_possible_turkish(sample: bytes) -> None:
    """Raise if `sample` may be Turkish. Its code page differs from Windows-1252 only in the Icelandic letters."""
    text = sample.decode("cp1254", "replace")
    if (match := re.search(r"\w{0,20}[ğĞıİşŞ]\w{0,20}", text)) and measure_spelling(text, "cp1254") == 1:
        icelandic_word = match[0].encode("cp1254").decode(_DEFAULT_ENCODING)
        raise AmbiguousEncodingError(f'"{match[0]}" in Windows-1254 or "{icelandic_word}" in Windows-1252')
