"""The locales and date formats whose results equal those of Node.js 26. Any other raises an error.

Babel has another CLDR release than Node.js, and lacks some of the data that ICU uses.
"""

import re

from babel import Locale, numbers
from babel.core import get_global

_MIXED_WIDTHS = "^(Mdd|MMd) "
_SHORT_MONTH = "(?<!M)MMM(?!M)"
_ZONE = " z"
_SPANISH_MONTHS = f"{_SHORT_MONTH}|^(Mdd|MMMMdd|medium-date) "
_MATCHING_LOCALES = """de de_AT de_CH de_DE el el_GR en en_PH en_US fr fr_BE fr_FR he he_IL hu hu_HU ja ja_JP nl nl_BE
nl_NL pl pl_PL sv sv_SE tr tr_TR zh zh_CN zh_Hans zh_HK zh_TW"""
_DIFFERING_FORMATS = {
    **dict.fromkeys(_MATCHING_LOCALES.split(), ""),
    **dict.fromkeys(("es", "es_ES", "fr_CA", "pt", "pt_BR", "ro", "ro_RO", "ru", "ru_RU"), _MIXED_WIDTHS),
    **dict.fromkeys(("it", "it_IT", "uk", "uk_UA"), " H$"),
    **dict.fromkeys(("cs", "cs_CZ"), "^(y+Mdd|y+MMd|yyMMdd) "),
    **dict.fromkeys(("da", "da_DK"), "yMMMMEEEd"),
    **dict.fromkeys(("fi", "fi_FI"), "yMMMMEEEEd"),
    **dict.fromkeys(("hi", "hi_IN"), "yMMMM(EEE)?d"),
    **dict.fromkeys(("id", "id_ID"), "short-date"),
    **dict.fromkeys(("ko", "ko_KR"), "yMMMMEEEd"),
    **dict.fromkeys(("nb", "nb_NO"), f"{_MIXED_WIDTHS}|^MMMME|^EEE "),
    **dict.fromkeys(("th", "th_TH"), "^(y+|long-date) "),
    **dict.fromkeys(("ms", "ms_MY", "vi", "vi_VN"), _MIXED_WIDTHS),
    **dict.fromkeys(("sk", "sk_SK"), "yMMMMEEEd"),
    **dict.fromkeys(("en_GH", "en_KE", "en_MY", "en_NG"), f"{_MIXED_WIDTHS}|^MMMM?E|{_ZONE}"),
    **dict.fromkeys(("es_AR", "es_CL"), f"{_SPANISH_MONTHS}| ."),
    **dict.fromkeys(("es_CO", "es_US"), _SPANISH_MONTHS),
    "en_AU": "(?<!MMM)ME",
    "en_CA": _MIXED_WIDTHS,
    "en_GB": f"{_MIXED_WIDTHS}|{_ZONE}",
    "en_IE": f"MMME|{_ZONE}",
    "en_IN": "^(Md |MM?E)|yMMMEEEd",
    "en_NZ": "^MMMM?E",
    "en_SG": f"{_MIXED_WIDTHS}|^MMMM?E",
    "en_ZA": f"MMME|{_ZONE}",
    "es_MX": "^MMMMdd ",
    "es_PE": "^(Mdd|MMMMdd) ",
    "fr_CH": f"{_MIXED_WIDTHS}|yMMMMEEEd",
    "pt_PT": f"{_MIXED_WIDTHS}|^(M|MMMd+|y+MMM) ",
}
"""For each verified locale, a pattern that matches "DATE TIME" if the format differs from that of Node.js.

DATE and TIME are each empty, a skeleton such as `yMMMd`, or a style such as `short-date`.
"""
_UNVERIFIED_FORMAT = re.compile("G|MMMMM|EEEEE")
_DIFFERING_NUMBERS = {
    **dict.fromkeys(("es_AR", "es_CO", "fr_CH"), "currency"),
    **dict.fromkeys(("da", "da_DK"), "CAD|USD"),
    **dict.fromkeys(("en", "en_US"), "PKR"),
    "de_AT": "decimal|percent",
    "de_CH": "AUD|EUR",
}
"""For a locale, a pattern that matches "STYLE CURRENCY" if the format differs from that of Node.js."""
_MAJOR_CURRENCIES = "AED AUD BRL CAD CHF CNY EUR GBP HKD INR JPY KRW MXN SGD USD"
_DEFAULT_LOCALES = ("en", "en_US")
_ZONE_STYLE_LOCALES = "de de_DE es es_ES it it_IT ja ja_JP ko ko_KR pt pt_BR ru ru_RU zh zh_CN"
"""The locales other than English whose `long` time style, which has a time zone, is verified."""
_COMPACT_LOCALES = (*_DEFAULT_LOCALES, "ja", "ja_JP", "zh", "zh_CN")


def require_verified_locale(locale: Locale) -> None:
    if _get_locale_name(locale) not in _DIFFERING_FORMATS:
        raise ValueError(f"The locale {_get_locale_name(locale).replace('_', '-')} is not available in the sandbox")


def require_verified_format(locale: Locale, date_name: str, time_name: str) -> None:
    name, pattern = f"{date_name} {time_name}", _DIFFERING_FORMATS[_get_locale_name(locale)]
    is_unverified = _UNVERIFIED_FORMAT.search(name) and _get_locale_name(locale) not in _DEFAULT_LOCALES
    if is_unverified or (pattern and re.search(pattern, name)):
        raise ValueError(f"The date format {name.strip()} in the locale {locale} is not available in the sandbox")


def require_verified_zone(locale: Locale, zone_style: str, time_style: str | None) -> None:
    is_verified = locale.language == "en" or (
        time_style == "long" and _get_locale_name(locale) in _ZONE_STYLE_LOCALES.split()
    )
    if not is_verified or zone_style not in ("short", "long"):
        raise ValueError(f"timeZoneName: {zone_style} in the locale {locale} is not available in the sandbox")


def require_verified_number(locale: Locale, style: str, currency: str, *, is_compact: bool) -> None:
    locale_name, name = _get_locale_name(locale), f"{style} {currency}".strip()
    pattern = _DIFFERING_NUMBERS.get(locale_name)
    territory = locale.territory or get_global("likely_subtags")[locale.language].rpartition("_")[2]
    currencies = ("", *_MAJOR_CURRENCIES.split(), *numbers.get_territory_currencies(territory))
    is_verified = locale_name in _DEFAULT_LOCALES or currency in currencies
    if is_compact:
        is_verified = (
            locale_name in _DEFAULT_LOCALES
            if currency == "USD"
            else locale_name in _COMPACT_LOCALES and style == "decimal"
        )
        name = f"compact {name}"
    if not is_verified or (pattern and re.search(pattern, name)):
        raise ValueError(f"The number format {name} in the locale {locale} is not available in the sandbox")


def _get_locale_name(locale: Locale) -> str:
    return "_".join(filter(None, (locale.language, locale.territory or locale.script)))
