"""Document conversion. Nodes exchange `{"pageContent", "metadata"}` dicts, so that a flow's scripts can read them."""

from collections.abc import Iterable, Mapping
from typing import Any

from orchestrator.core.types.fields import flatten_list
from orchestrator.core.types.javascript_values import to_text, try_parse_json_container
from orchestrator.core.types.result import Source


def to_sources(value: Any) -> list[Source]:
    """Convert `value`, the output of a loader, a function or custom code, to sources, and omit the blank ones."""
    sources = (
        _to_source(item) for entry in flatten_list(value) for item in flatten_list(try_parse_json_container(entry))
    )
    return [source for source in sources if source.text.strip()]


def _to_source(item: Any) -> Source:
    if isinstance(item, Source):
        return item
    if isinstance(item, Mapping) and "pageContent" in item:
        return Source(to_text(item["pageContent"]), dict(try_parse_json_container(item.get("metadata")) or {}))
    if hasattr(item, "page_content"):
        return Source(item.page_content, item.metadata)
    return Source(to_text(item))


def format_node_output(sources: Iterable[Source], output: str) -> Any:
    """Return `sources` as one string if `output` is `text`, and otherwise as a list of Flowise documents."""
    if output == "text":
        return "".join(f"{source.text}\n" for source in sources)
    return [source.to_flowise_dict() for source in sources]


def join_source_texts(sources: Iterable[Source]) -> str:
    return "\n\n".join(source.text for source in sources)


def flatten_metadata(metadata: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested `metadata` to dotted keys, for stores that accept only scalars and lists of strings."""
    flattened: dict[str, Any] = {}
    for name, value in metadata.items():
        if isinstance(value, Mapping):
            flattened |= flatten_metadata(value, f"{prefix}{name}.")
        elif isinstance(value, list) and not all(isinstance(item, str) for item in value):
            flattened[prefix + name] = to_text(value)
        elif value is not None and value != []:
            flattened[prefix + name] = value
    return flattened
