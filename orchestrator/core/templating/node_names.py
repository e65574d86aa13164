"""Convert node labels to the identifiers that models and other nodes use."""

import re
import unicodedata
from collections.abc import Container, Sequence
from itertools import count

_MAX_NAME_LENGTH = 64


def to_provider_name(label: str, node_id: str) -> str:
    """Return `label`, or else `node_id`, reduced to the ASCII characters that providers accept in a name."""
    ascii_name = unicodedata.normalize("NFKD", to_internal_name(label)).encode("ascii", "ignore").decode()
    return (
        re.sub(r"[^\w-]", "", ascii_name).strip("_")[:_MAX_NAME_LENGTH]
        or re.sub(r"[^\w-]", "_", node_id, flags=re.ASCII)[:_MAX_NAME_LENGTH]
    )


def to_internal_name(label: str) -> str:
    return re.sub(r"\s", "_", label.strip().lower())


def sanitize_tool_name(name: str) -> str:
    """Return `name` in the form that providers accept: 1 to 64 ASCII letters, digits, underscores and hyphens."""
    return re.sub(r"[^\w-]+", "_", name.strip(), flags=re.ASCII)[:_MAX_NAME_LENGTH] or "tool"


def find_unused_name(name: str, used_names: Container[str]) -> str:
    """Return `name` sanitized, with a numeric suffix if it is among the case-folded `used_names`."""
    candidate, suffixes = sanitize_tool_name(name), (f"_{number}" for number in count(2))
    stem = candidate.strip("_") or "tool"
    while candidate.casefold() in used_names:
        suffix = next(suffixes)
        candidate = stem[: _MAX_NAME_LENGTH - len(suffix)] + suffix
    return candidate


def assign_tool_names(names: Sequence[str]) -> list[str]:
    """Return a distinct valid name for each of `names`. The first occurrence of a valid name is unchanged."""
    unclaimed = {name for name in names if name == sanitize_tool_name(name)}
    used_names = {name.casefold() for name in unclaimed}
    assigned = []
    for name in names:
        assigned.append(name if name in unclaimed else find_unused_name(name, used_names))
        unclaimed.discard(name)
        used_names.add(assigned[-1].casefold())
    return assigned
