"""Checks whether decoded text is spelled as a language of its code page would be.

A few accented letters are too few for byte statistics, but the wrong code page usually turns them into a word that no
language has, such as "Eskiþehir" for "Eskişehir".
"""

import re

_ALPHABETS = {
    "cp1250": "ąćęłńóśźż áčďéěíňóřšťúůýž áäčďéíĺľňóôŕšťúýž áéíóöőúüű ăâîşţ čćđšž",
    "cp1252": "äöüßé àâæçéèêëîïôœùûüÿ áéíñóúü àáâãçéêíóôõú àèéìòóù àçéèíïòóúü åæøé åäöéšž áæðéíóöúýþ",
    "cp1254": "âçğıİîöşûü",
    "cp1257": "āąčēėęģīįķļņšūųž äõöüšž",
}
"""The non-ASCII letters of each language of the Latin code pages, separated by spaces."""
_NON_LATIN_CODE_PAGES = ("cp874", "cp1251", "cp1253", "cp1255", "cp1256")
_WORD_PATTERN = re.compile(r"[A-Za-z\x80-\x9f\xa1-\U0010ffff]+")
_LETTER_PATTERN = re.compile(r"[^\W\dªºµ²³¹¼½¾]")
_MISSPELLING_PATTERN = re.compile(
    r"[A-Za-z][£¥¹³¼¾¿¯ˇ˘˙˛˝]+[a-z]|[£¥¯][a-zó]{2}|[a-z]{2}[¹³˛]|\bm˛"  # A symbol in place of a letter.
    r"|[a-zà-ÿ][À-ÖØ-Þ]"  # An accented capital after a lowercase letter.
    r"|ñ(?![aeiouáéíóú])|\Bþ(?![áéíóúæö])|ý\b|\bÝ[a-z]{2}"  # Positions that Spanish and Icelandic avoid.
)


def measure_spelling(text: str, encoding: str) -> float:
    """Return the fraction of the distinct non-ASCII words in `text` that are plausible in `encoding`."""
    words = {word for word in _WORD_PATTERN.findall(text) if not word.isascii()}
    if not words or encoding not in (*_ALPHABETS, *_NON_LATIN_CODE_PAGES):
        return 1
    if encoding in _NON_LATIN_CODE_PAGES:
        return sum(not re.search("[A-Za-z]", word) for word in words) / len(words)
    candidates = {word: _get_accented_letters(word) for word in words if not _MISSPELLING_PATTERN.search(word)}
    words_by_language = [
        {word for word, letters in candidates.items() if letters <= {*alphabet, *alphabet.upper()}}
        for alphabet in _ALPHABETS[encoding].split()
    ]
    if encoding == "cp1252":  # Western European files often hold names from several languages.
        return len(set().union(*words_by_language)) / len(words)
    return max(map(len, words_by_language)) / len(words)


def _get_accented_letters(word: str) -> set[str]:
    return {letter for letter in _LETTER_PATTERN.findall(word) if not letter.isascii()}
