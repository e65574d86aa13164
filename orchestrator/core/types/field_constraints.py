"""The constraints that a flow's author set on a form field or a variable, and the validation of values against them."""

import math
from dataclasses import dataclass, field
from datetime import date, datetime
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from orchestrator.core.types.javascript_values import to_text, try_parse_json_container

FILE_FIELD_TYPES = ("file", "fileSelect")


class ConstraintError(ValueError):
    """A value violates a constraint. The message is a predicate for the field's name, such as "must be a number"."""


class FileItem(NamedTuple):
    """One file in the value of a file field. `name` and `mime` are empty unless `url` has the file's content."""

    url: str
    name: str = ""
    mime: str = ""


def parse_file_item(item: Any) -> FileItem | None:
    """Parse a URL, or an object with `name` and `url`. Return None for any other `item`."""
    name, url = (item.get("name"), item.get("url")) if isinstance(item, dict) else ("", item)
    if not (isinstance(url, str) and url):
        return None
    if not (isinstance(name, str) and name and url.startswith("data:")):
        return FileItem(url)
    return FileItem(url, name, url[len("data:") : url.find(",")].partition(";")[0])


@dataclass(frozen=True, slots=True)
class FieldConstraints:
    """The constraints on one field. None means that there is no bound. The names are part of the storage format.

    Attributes:
        checks_format: Whether a value that is not a number, a time or an option, as the type requires, is rejected.
        minimum: The lowest number.
        maximum: The highest number.
        min_length: The lowest number of characters.
        max_length: The highest number of characters.
        earliest: The earliest time, in ISO 8601 format.
        latest: The latest time, in ISO 8601 format.
        time_unit: The precision of a time: `day`, `hour`, `minute` or `second`.
        max_files: The highest number of files.
        file_types: The accepted media types and extensions, such as `image/*` and `.pdf`. Empty accepts every file.
    """

    checks_format: bool = False
    minimum: float | None = None
    maximum: float | None = None
    min_length: int | None = None
    max_length: int | None = None
    earliest: str | None = None
    latest: str | None = None
    time_unit: str | None = None
    max_files: int | None = None
    file_types: list[str] = field(default_factory=list)

    def check_value(self, field_type: str, options: list[str], value: Any) -> None:
        """Raise `ConstraintError` if the non-empty `value` is invalid for a field with `field_type` and `options`."""
        match field_type:
            case "numberInput":
                self._check_number(value)
            case "select":
                self._check_options([value], options)
            case "multipleSelect":
                self._check_options(parse_list(value), options)
            case "timePointSelect":
                self._check_times([value], expected_count=1)
            case "timeRangeSelect":
                self._check_times(parse_list(value), expected_count=2)
            case _ if field_type in FILE_FIELD_TYPES:
                self._check_files(parse_list(value))
            case _:
                self._check_length(len(to_text(value)))

    def _check_length(self, length: int) -> None:
        if self.min_length and length < self.min_length:
            raise ConstraintError(f"must have at least {self.min_length} characters")
        if self.max_length and length > self.max_length:
            raise ConstraintError(f"must have at most {self.max_length} characters")

    def _check_number(self, value: Any) -> None:
        try:
            number = float(to_text(value))
        except ValueError:
            number = math.nan
        if not math.isfinite(number) and (self.checks_format or (self.minimum, self.maximum) != (None, None)):
            raise ConstraintError("must be a number")
        if self.minimum is not None and number < self.minimum:
            raise ConstraintError(f"must be at least {self.minimum:.15g}")
        if self.maximum is not None and number > self.maximum:
            raise ConstraintError(f"must be at most {self.maximum:.15g}")

    def _check_options(self, values: list[Any], options: list[str]) -> None:
        if self.checks_format and options and not set(map(to_text, values)) <= set(options):
            raise ConstraintError(f"must be among: {', '.join(options)}")

    def _check_times(self, values: list[Any], *, expected_count: int) -> None:
        if not (self.checks_format or self.earliest or self.latest):
            return
        times = [time for value in values if (time := self._parse_time(value))]
        if not len(times) == len(values) == expected_count:
            expected = "a time" if expected_count == 1 else "a list of a start and an end time"
            raise ConstraintError(f"must be {expected} in ISO 8601 format, such as 2030-12-31T18:00:00Z")
        if times[0] > times[-1]:
            raise ConstraintError("must not end before it starts")
        if (earliest := self._parse_time(self.earliest)) and times[0] < earliest:
            raise ConstraintError(f"must not be before {earliest.isoformat()}")
        if (latest := self._parse_time(self.latest)) and times[-1] > latest:
            raise ConstraintError(f"must not be after {latest.isoformat()}")

    def _parse_time(self, value: Any) -> date | None:
        """Parse `value`, or return None. A day is compared as written, so that its time zone cannot shift it."""
        try:
            time = datetime.fromisoformat(value)
            return time.date() if self.time_unit == "day" else time if time.tzinfo else time.astimezone()
        except TypeError, ValueError, OverflowError:
            return None

    def _check_files(self, values: list[Any]) -> None:
        if self.max_files and len(values) > self.max_files:
            raise ConstraintError(f"must have at most {self.max_files} {'file' if self.max_files == 1 else 'files'}")
        for value in values:
            file = parse_file_item(value)
            if file is None and self.checks_format:
                raise ConstraintError('must be a list of URLs, or of objects with "name" and "url"')
            if file and file.name and not is_accepted_file(file.name, file.mime, self.file_types):
                raise ConstraintError(f"does not accept {file.name}, only: {', '.join(self.file_types)}")


def is_accepted_file(name: str, mime: str, file_types: list[str]) -> bool:
    """Return whether a file matches `file_types`, which have the syntax of HTML's `accept` attribute."""
    return not file_types or any(
        name.lower().endswith(pattern.lower()) if pattern.startswith(".") else fnmatchcase(mime, pattern)
        for pattern in file_types
    )


def parse_list(value: Any) -> list[Any]:
    """Return the items of `value`, which is a list, the JSON text of one, or a single item."""
    parsed = try_parse_json_container(value)
    return parsed if isinstance(parsed, list) else [value]


def is_blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())
