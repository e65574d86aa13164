"""`{{name}}` placeholders in node inputs. Substitution is single-pass, so inserted text is never expanded."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from orchestrator.core.runtime.run import ClassicRunState, Run
from orchestrator.core.types.errors import LimitError
from orchestrator.core.types.javascript_values import get_by_path, to_text
from orchestrator.core.types.messages import format_transcript

type Lookup = Callable[[str], Any]
"""Returns the value of a name, or `UNKNOWN` to leave the placeholder unchanged."""
UNKNOWN: Any = object()
MAX_TEXT_LENGTH = 100_000_000
"""Without a maximum, a loop that sets `x` to `{{x}}{{x}}` exhausts the memory within 40 iterations."""

_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
_INSTANCE = re.compile(r"([^.\s]+)\.data\.instance(?:\.(.+))?")


def fill_placeholders(template: str, lookup: Lookup, formatter: Callable[[Any], str] = to_text) -> str:
    """Replace the placeholders in `template`. Raises `LimitError` before the result exceeds `MAX_TEXT_LENGTH`."""
    inserted_length = 0

    def replace_match(match: re.Match[str]) -> str:
        nonlocal inserted_length
        value = lookup(match[1])
        text = match[0] if value is UNKNOWN else formatter(value)
        if (inserted_length := inserted_length + len(text)) > MAX_TEXT_LENGTH:
            raise build_growth_error(f"{MAX_TEXT_LENGTH:,} characters")
        return text

    return _PLACEHOLDER.sub(replace_match, template)


def build_growth_error(maximum: str) -> LimitError:
    cause = f"A value would exceed the limit of {maximum}."
    return LimitError(cause, "Check for a loop that inserts a variable into itself, or send less text.")


def resolve_placeholders(value: Any, lookup: Lookup) -> Any:
    """Fill every string within `value`. A string that is exactly one placeholder becomes the referenced value."""
    if isinstance(value, dict):
        return {key: resolve_placeholders(item, lookup) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve_placeholders(item, lookup) for item in value]
    if not isinstance(value, str):
        return value
    if full_match := _PLACEHOLDER.fullmatch(value):
        return value if (resolved := lookup(full_match[1])) is UNKNOWN else resolved
    return fill_placeholders(value, lookup)


def iter_placeholder_names(value: Any) -> Iterator[str]:
    """Yield the name in each placeholder within `value`."""
    if isinstance(value, str):
        yield from (name.strip() for name in _PLACEHOLDER.findall(value))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_placeholder_names(item)


def collect_texts(value: Any) -> set[str]:
    """Return the strings within `value`."""
    if isinstance(value, Mapping | list):
        return set().union(*map(collect_texts, value.values() if isinstance(value, Mapping) else value))
    return {value} if isinstance(value, str) else set()


def has_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.search(text))


def find_referenced_node_ids(value: Any) -> list[str]:
    """Return the ids of the nodes that `value` references as `{{id.data.instance}}`."""
    return [match[1] for name in iter_placeholder_names(value) if (match := _INSTANCE.fullmatch(name))]


def is_node_reference(value: Any) -> bool:
    """Return whether `value` consists only of node references, which is how an export stores a connection."""
    if isinstance(value, list):
        return bool(value) and all(map(is_node_reference, value))
    full_match = isinstance(value, str) and _PLACEHOLDER.fullmatch(value)
    return bool(full_match and _INSTANCE.fullmatch(full_match[1].strip()))


def create_variable_lookup(variables: Mapping[str, Any]) -> Lookup:
    """Return a lookup that resolves only `$vars` placeholders."""

    def resolve_name(name: str) -> Any:
        root, _, path = name.strip().partition(".")
        value = get_by_path(variables, path) if root == "$vars" and path else None
        return UNKNOWN if value is None else value

    return resolve_name


def build_flow_variables(run: Run) -> dict[str, Any]:
    """Return the entries of `$flow` that a placeholder can name in every kind of Flowise flow."""
    return run.flow_context | {"chatflowid": run.env.flow_id, "apiMessageId": run.result.id}


def create_flowise_lookup(run: Run, *, get_node_output: Lookup | None = None, **flow: Any) -> Lookup:
    """Return the lookup for Flowise placeholders. `flow` extends `$flow`, and `get_node_output` resolves node ids."""

    def resolve_name(name: str) -> Any:
        name = name.strip()
        if name == "question":
            return run.request.question
        if name == "chat_history":
            return format_transcript(run.history)
        if name == "file_attachment":
            return run.request.attachment
        if match := _INSTANCE.fullmatch(name):
            value = (
                get_node_output(match[1])
                if get_node_output
                else run.get_state(ClassicRunState).instances.get(match[1], UNKNOWN)
            )
            return get_by_path(value, match[2]) if match[2] and value is not UNKNOWN else value
        if name.startswith("$flow.chatHistory"):
            history = [
                {"message": item.content, "type": "userMessage" if item.role == "user" else "apiMessage"}
                for item in run.history
            ]
            return get_by_path(history, name.removeprefix("$flow.chatHistory"))
        root, _, path = name.partition(".")
        if root in ("$vars", "$flow") and path:
            value = get_by_path(run.variables if root == "$vars" else build_flow_variables(run) | flow, path)
            return UNKNOWN if value is None else value
        return UNKNOWN

    return resolve_name
