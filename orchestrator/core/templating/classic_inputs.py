"""Resolve the placeholders in an input of a classic Flowise node.

Flowise fills `$vars` and `$flow` in every input, and the other names only in inputs that accept variables.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from orchestrator.core.templating.placeholders import (
    UNKNOWN,
    Lookup,
    collect_texts,
    create_variable_lookup,
    fill_placeholders,
    iter_placeholder_names,
    resolve_placeholders,
)
from orchestrator.core.templating.prompt_template import escape_braces
from orchestrator.core.templating.quoting import fill_source, fill_trusted, fill_url, is_url_template
from orchestrator.core.types.javascript_values import to_text, try_parse_json_container

_GLOBAL_PREFIXES = ("$vars.", "$flow.")
_CODE_INPUT = re.compile(r".*(?:Func|Function|Code)|messageHistory")
_PROMPT_INPUT = re.compile(r".*Prompt|template|systemMessage|prefix|suffix")


def is_code_input(name: str) -> bool:
    return bool(_CODE_INPUT.fullmatch(name))


def is_prompt_input(name: str) -> bool:
    """Return whether the input `name` is a prompt template, in which `{name}` is a variable."""
    return bool(_PROMPT_INPUT.fullmatch(name))


def iter_global_names(value: Any) -> Iterator[str]:
    """Yield the name in each `$vars` and `$flow` placeholder within `value`."""
    return (name for name in iter_placeholder_names(value) if name.startswith(_GLOBAL_PREFIXES))


def restrict_to_globals(lookup: Lookup) -> Lookup:
    return lambda name: lookup(name) if name.strip().startswith(_GLOBAL_PREFIXES) else UNKNOWN


def fill_configured_variables(inputs: Mapping[str, Any], variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return `inputs` with each `$vars` placeholder filled from the operator's `variables`."""
    lookup, trusted_texts = create_variable_lookup(variables), collect_texts(variables)
    return {name: fill_input(name, value, lookup, trusted_texts) for name, value in inputs.items()}


def fill_input(name: str, value: Any, lookup: Lookup, trusted_texts: Collection[str]) -> Any:
    """Fill the input `name`, escaping each value for the input's syntax.

    Only a value in `trusted_texts` may contain the syntax of a URL or of a prompt template.
    """
    if not isinstance(value, str):
        return resolve_placeholders(value, lookup)
    if "{{" not in value:
        return value
    if is_code_input(name):
        return fill_source(value, "js", lookup)
    if is_prompt_input(name):
        return fill_placeholders(
            fill_trusted(value, lookup, trusted_texts), lookup, lambda item: escape_braces(to_text(item))
        )
    if not isinstance(parsed := try_parse_json_container(value), str):
        return to_text(resolve_placeholders(parsed, lookup))
    if is_url_template(trusted_value := fill_trusted(value, lookup, trusted_texts)):
        return fill_url(trusted_value, lookup)
    return fill_placeholders(value, lookup)
