"""Formats dates and numbers as `Intl` does, using the CLDR data in Babel. QuickJS does not implement `Intl`."""

import decimal
import re
from copy import copy
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from babel import Locale, UnknownLocaleError, dates, numbers

from .date_patterns import find_pattern, get_locale_entry
from .verified_formats import (
    require_verified_format,
    require_verified_locale,
    require_verified_number,
    require_verified_zone,
)

type Options = dict[str, Any]

_NUMERIC_WIDTHS = {"numeric": 1, "2-digit": 2}
_FIELD_WIDTHS = _NUMERIC_WIDTHS | {"short": 3, "long": 4, "narrow": 5}
_DATE_FIELDS = {"era": "G", "year": "y", "month": "M", "weekday": "E", "day": "d"}
_PART_TYPES = {
    letter: kind
    for kind, letters in {
        "era": "G",
        "year": "y",
        "month": "ML",
        "weekday": "Ec",
        "day": "d",
        "dayPeriod": "aB",
        "hour": "hHkK",
        "minute": "m",
        "second": "s",
        "timeZoneName": "vzO",
    }.items()
    for letter in letters
}
_HOUR_LETTERS = {"h12": "h", "h23": "H"}
_STYLE_ZONES = {"long": "short", "full": "long"}
# Babel lacks the following CLDR data. The keys are locales or languages.
_SHORT_DATE_CONNECTORS = {"da": ",", "fi": " klo", "id": ",", "pt": ","}
_LONG_DATE_CONNECTORS = {
    "cs": " v",
    "da": " kl.",
    "de": " um",
    "en": " at",
    "fi": " klo",
    "fr": " à",
    "id": " pukul",
    "it": " alle ore",
    "ja": "",
    "ko": "",
    "nb": " kl.",
    "nl": " om",
    "pl": "",
    "pt": " às",
    "ru": " в",
    "sv": " kl.",
    "tr": "",
    "es": " a las",
    "uk": " о",
    "th": " เวลา",
    "zh": "",
}
_TIMEZONE_ALIASES = {"CST": "America/Chicago", "IST": "Asia/Kolkata", "JST": "Asia/Tokyo", "PST": "America/Los_Angeles"}
_MINUS_SIGNS = dict.fromkeys(("fi", "nb", "sv"), "−") | {"he": "\u200e-"}
_GROUPS_FROM_FIVE_DIGITS = ("es", "es_ES", "hu", "hu_HU", "it", "it_IT", "pl", "pl_PL", "pt_PT")
_MAX_COMPACT_VALUE, _MAX_DIGITS = 10**14, 21
_BUDDHIST_YEAR_OFFSET = 543
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def format_date_parts(timestamp_ms: float, tag: str, options: Options) -> list[dict[str, str]]:
    """Return the result of `Intl.DateTimeFormat(tag, options).formatToParts(timestamp_ms)`."""
    locale = _parse_locale(tag, options)
    is_buddhist = locale.language == "th"
    date_time = (_EPOCH + timedelta(milliseconds=timestamp_ms)).astimezone(_find_timezone(options.get("timeZone")))
    fields = dates.DateTimeFormat(date_time, locale)
    parts = []
    for kind, token in _build_tokens(locale, options):
        if isinstance(token, str):
            part, text = "literal", token
        else:
            letter, width = token
            part = _PART_TYPES.get(letter, kind)
            text = _format_timezone_name(date_time, width, locale) if part == "timeZoneName" else fields[letter * width]
            if is_buddhist and letter == "G":
                text = "พ.ศ."
            elif is_buddhist and letter == "y":
                text = str(date_time.year + _BUDDHIST_YEAR_OFFSET)[-2 if width == 2 else 0 :]
            elif str(locale) == "en_IN" and letter == "a":
                text = text.lower()
            elif str(locale) == "en_AU" and letter == "M":
                text = {"Jun": "June", "Jul": "July"}.get(text, text)
        # V8 also replaces narrow no-break spaces, so that formatted dates can be parsed.
        parts.append({"type": part, "value": text.replace("\u202f", " ")})
    return parts


def format_number(number: str, tag: str, options: Options) -> str:
    """Return the result of `Intl.NumberFormat(tag, options).format(number)`."""
    locale, value = _parse_locale(tag, options), decimal.Decimal(number)
    style, currency = options.get("style", "decimal"), options.get("currency", "").upper() or None
    if style == "currency" and not currency:
        raise ValueError("A currency code is required with the currency style")
    is_compact = options.get("notation") == "compact"
    require_verified_number(locale, style, currency if currency and style == "currency" else "", is_compact=is_compact)
    formats = {
        "decimal": locale.decimal_formats[None],
        "percent": locale.percent_formats[None],
        "currency": locale.currency_formats["standard"],
    }
    pattern = copy(formats[style])
    min_digits, max_digits = (
        (numbers.get_currency_precision(currency or ""),) * 2 if style == "currency" else pattern.frac_prec
    )
    min_digits = options.get("minimumFractionDigits", min(min_digits, options.get("maximumFractionDigits", min_digits)))
    max_digits = options.get("maximumFractionDigits", max(min_digits, max_digits))
    pattern.frac_prec = min_digits, max_digits
    pattern.int_prec = options.get("minimumIntegerDigits", 1), pattern.int_prec[1]
    with decimal.localcontext(prec=500, rounding=decimal.ROUND_HALF_UP):
        if significant_digits := options.get("maximumSignificantDigits"):
            value, pattern.frac_prec = decimal.Context(significant_digits, decimal.ROUND_HALF_UP).plus(value), (0, 100)
        if is_compact:
            return _format_compact(value, locale, options)
        is_short = abs(value).scaleb(pattern.scale) < 10_000 and str(locale) in _GROUPS_FROM_FIVE_DIGITS
        use_grouping = bool(options.get("useGrouping", not is_short))
        # Babel removes pairs of apostrophes from its result, so they are substituted afterwards.
        uses_apostrophe = numbers.get_group_symbol(locale) == "'"
        symbols = _load_locale("en") if uses_apostrophe else locale
        text = pattern.apply(value, symbols, currency=currency, currency_digits=False, group_separator=use_grouping)
    if uses_apostrophe:
        text = text.replace(",", "'").replace(".", numbers.get_decimal_symbol(locale))
    text = re.sub(r"(?:(?<=[^\W\d])|(?<=[a-z]\.))(?=\d)", "\xa0", text)
    return text.replace("-", get_locale_entry(_MINUS_SIGNS, locale) or "-")


def get_local_timezone() -> str:
    return str(dates.LOCALTZ).replace("Etc/UTC", "UTC")


def _format_compact(value: decimal.Decimal, locale: Locale, options: Options) -> str:
    """Format `value` with a unit such as K. It is rounded first, because rounding may change the unit."""
    if options.keys() & {"minimumFractionDigits", "minimumIntegerDigits"} or abs(value) >= _MAX_COMPACT_VALUE:
        raise ValueError("The compact notation with these digits is not available in the sandbox")
    unit_digits = 3 if locale.language == "en" else 4
    unit_exponent = max(value.adjusted(), 0) // unit_digits * unit_digits
    if "maximumSignificantDigits" not in options:
        # By default the result has at least two significant digits.
        decimals = options.get("maximumFractionDigits", max(1 - (value.adjusted() - unit_exponent), 0))
        value = round(value, decimals - unit_exponent)
    value = decimal.Decimal(f"{value:f}")
    if abs(value) < 10**unit_digits:
        plain_options = {"notation": "standard", "useGrouping": False, "maximumSignificantDigits": _MAX_DIGITS}
        return format_number(str(value), str(locale).replace("_", "-"), options | plain_options)
    if options.get("style") == "currency":
        return numbers.format_compact_currency(value, options["currency"], locale=locale, fraction_digits=_MAX_DIGITS)
    length = options.get("compactDisplay", "short")
    return numbers.format_compact_decimal(value, format_type=length, locale=locale, fraction_digits=_MAX_DIGITS)


def _parse_locale(tag: str, options: Options) -> Locale:
    locale = _load_locale(tag)
    require_verified_locale(locale)
    if locale.language == "th" and "calendar" in options:
        raise ValueError(f"The option calendar in the locale {tag} is not available in the sandbox")
    return locale


@cache
def _load_locale(tag: str) -> Locale:
    try:
        return Locale.parse(tag, sep="-")
    except UnknownLocaleError, ValueError:
        raise ValueError(f"The locale {tag} is not known") from None


@cache
def _find_timezone(name: str | None) -> tzinfo | None:
    if name is None:
        return None
    if re.fullmatch(r"[+-]([01]\d|2[0-3]):?[0-5]\d", name):
        return datetime.strptime(name, "%z").tzinfo
    name = _TIMEZONE_ALIASES.get(name.upper(), name)
    for zone_name in available_timezones():  # Names are case-insensitive, and must never be used as file paths.
        if zone_name.lower() == name.lower():
            return ZoneInfo(zone_name)
    raise ValueError(f"Invalid time zone specified: {name}")


def _format_timezone_name(date_time: datetime, width: int, locale: Locale) -> str:
    if date_time.tzname() == "UTC":
        return "UTC" if width < 4 else str(locale.time_zones["Etc/UTC"]["long"]["standard"])
    if date_time.tzname() == "GMT" and width < 4 and locale.language in ("en", "es"):
        return "GMT"  # Babel omits this name for the British and Irish zones.
    name = dates.get_timezone_name(date_time, "long" if width >= 4 else "short", locale=locale)
    is_fallback = re.search(r"[+-]\d{4}|Unknown", name) or (width < 4 and " " in name)
    if not is_fallback:
        return name
    offset = date_time.strftime("%z")
    return f"GMT{offset[0]}{int(offset[1:3])}:{offset[3:5]}".removesuffix(":00")


def _build_tokens(locale: Locale, options: Options) -> list[tuple[str, str | tuple[str, int]]]:
    date_skeleton, time_skeleton = _build_date_skeleton(options), _build_time_skeleton(locale, options)
    date_style, time_style = options.get("dateStyle"), options.get("timeStyle")
    date_name = f"{date_style}-date" if date_style else date_skeleton
    time_name = f"{time_style}-time" if time_style else time_skeleton
    require_verified_format(locale, date_name, time_name + ("z" if options.get("timeZoneName") else ""))
    if time_style and ("h" in time_skeleton) != (_get_default_hour(locale) == "h"):
        require_verified_format(locale, "", time_skeleton)
        time_style = None  # The style's pattern has the other hour cycle.
    zone = options.get("timeZoneName") or _STYLE_ZONES.get(options.get("timeStyle", ""))
    if zone:
        require_verified_zone(locale, zone, time_style)
        # With a time zone, ICU selects patterns that pad the hour as these skeletons do.
        time_skeleton = {"Hms": "Hmmss", "Hmm": "Hm"}.get(time_skeleton, time_skeleton)
    date = locale.date_formats[date_style].pattern if date_style else _require_pattern(locale, date_skeleton)
    time = locale.time_formats[time_style].pattern if time_style else _require_pattern(locale, time_skeleton)
    if locale.language == "th":
        time = time.removesuffix(" น.")
    if zone and not time_style:
        time = f"{time} {'zzzz' if zone == 'long' else 'z'}".lstrip()
    if not (date and time):
        return dates.tokenize_pattern(date or time)
    if (
        not zone
        and re.fullmatch("E+", date_skeleton)
        and (pattern := find_pattern(locale, date_skeleton + time_skeleton))
    ):
        return dates.tokenize_pattern(pattern)
    style = date_style or {"long": "long", "short": "medium"}.get(options.get("month", ""), "short")
    is_long = style in ("long", "full")
    connector = get_locale_entry(_LONG_DATE_CONNECTORS if is_long else _SHORT_DATE_CONNECTORS, locale)
    if connector is not None and not (locale.language == "es" and (style == "full" or options.get("weekday"))):
        return [*dates.tokenize_pattern(date), ("chars", f"{connector} "), *dates.tokenize_pattern(time)]
    if is_long and connector is None:
        raise ValueError(f"A long date with a time in the locale {locale} is not available in the sandbox")
    return dates.tokenize_pattern(locale.datetime_formats[style].replace("{1}", date).replace("{0}", time))


def _build_date_skeleton(options: Options) -> str:
    return "".join(letter * _FIELD_WIDTHS[options[name]] for name, letter in _DATE_FIELDS.items() if options.get(name))


def _get_default_hour(locale: Locale) -> str:
    return "H" if "H" in locale.time_formats["short"].pattern else "h"


def _build_time_skeleton(locale: Locale, options: Options) -> str:
    if style := options.get("timeStyle"):
        hour_width = "2-digit" if "HH" in locale.time_formats[style].pattern else "numeric"
        options = options | {"hour": hour_width, "minute": "2-digit", "second": style != "short" and "2-digit"}
    hour = {True: "h", False: "H"}.get(options.get("hour12", "")) or _HOUR_LETTERS.get(options.get("hourCycle", ""))
    fields = {"hour": hour or _get_default_hour(locale), "minute": "m", "second": "s"}
    return "".join(letter * _NUMERIC_WIDTHS[options[name]] for name, letter in fields.items() if options.get(name))


def _require_pattern(locale: Locale, skeleton: str) -> str:
    if (pattern := find_pattern(locale, skeleton) if skeleton else "") is None:
        raise ValueError(f"The date format {skeleton} in the locale {locale} is not available in the sandbox")
    return pattern
