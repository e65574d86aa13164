"""Generate the reference page of node types from the registry: `python -m scripts.generate_node_docs FILE`."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.compilers.readers.reference.inputs import InputDescription, ValueType, describe_fields
from orchestrator.compilers.readers.reference.node_types import NodeTypeDescription, describe_node_types
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.chatflow.chains import Answerer
from orchestrator.nodes.models.base import ChatModel
from orchestrator.nodes.models.openai import OpenAIProtocol
from orchestrator.nodes.retrieval.embeddings.providers import Embedding
from orchestrator.nodes.retrieval.loaders.base import Loader
from orchestrator.nodes.retrieval.retrievers.base import StoreRetriever
from orchestrator.nodes.retrieval.splitters import Splitter
from orchestrator.nodes.retrieval.stores.base import VectorStore
from orchestrator.nodes.tools.base import ToolSource

_HEADER = """# Node types

<!-- Written by `make docs` from the docstrings of the classes and their fields. -->

Each row is a node type under the names that exports and [YAML flows](yaml.md) give it, and links to its
[inputs](#inputs). `check` reports any other type; a [plugin](plugins.md) can add it. Flowise's LlamaIndex nodes are not
supported. For setting up, see [Models and tools](models-and-tools.md).

- **Extra**: install it from the project's folder, as `pip install ".[anthropic]"`.
  Some of a node's settings need more, which `check` names.
- **Credential**: the environment variables that it reads, unless `[credentials]` names others.
  A server that the flow itself names gets what `[credentials]` binds to its address.
- **Tested**: *real*, against a real instance of what it talks to; *wire*, against a loopback fake of the vendor's API,
  never the vendor itself; *scripted*, in flows with a scripted model.
"""
_INPUTS_HEADER = """## Inputs

`orchestrator schema` gives an editor the same information.

- A *ref* connects another node, as `{ref: ID}`. Any other input also accepts a reference to a node that produces its
  value.
- `rows[].key` is a key of each item of the list `rows`.
- A type that is a list of values accepts only those. Values after a type, as in `text: a, b`, are the usual ones.
- An input that is marked *Legacy* or *No effect* is accepted because exports have it. Editors do not suggest it.
"""
_SECTIONS: dict[tuple[str, ...], str] = {
    ("chatflow", "team", "components"): "Flowise: chains, agents, teams and their parts",
    ("sequential",): "Flowise: sequential agents",
    ("agentflow",): "Flowise: Agentflow V2",
    ("models",): "Flowise: models",
    ("tools",): "Flowise: tools",
    ("retrieval",): "Flowise: retrieval",
    ("fastgpt",): "FastGPT",
}
_NOTES: dict[tuple[str, ...], str] = {
    ("fastgpt",): "Every model is called at `OPENAI_BASE_URL` with `OPENAI_API_KEY`. Python code needs `python-code`.\n"
}
_COMMON_INPUTS: dict[type[Node], str] = {
    Answerer: "chains and agents",
    ChatModel: "chat models",
    OpenAIProtocol: "OpenAI-compatible models",
    ToolSource: "tools",
    Embedding: "embedding models",
    Loader: "loaders",
    Splitter: "splitters",
    VectorStore: "vector stores",
    StoreRetriever: "retrievers",
}
"""The base classes whose inputs are listed once."""


def render_reference_page() -> str:
    descriptions, lines = describe_node_types(include_plugins=False), [_HEADER]
    for packages, title in _SECTIONS.items():
        rows = [_render_row(description) for description in descriptions if description.package in packages]
        lines += filter(None, [f"## {title}\n", _NOTES.get(packages)])
        lines += ["| Name | What it does | Extra | Credential | Tested |", "|---|---|---|---|---|", *rows, ""]
    lines.append(_INPUTS_HEADER)
    for base, title in _COMMON_INPUTS.items():
        lines += _render_section(f"Inputs of {title}", base, describe_fields(base))
    for description in (description for description in descriptions if description.inputs):
        notes = ["Inputs of any other name are accepted too."] if description.accepts_any_input else []
        lines += _render_section(f"`{description.names[0]}`", description.node_type, description.inputs, *notes)
    return "\n".join(lines)


def _render_row(description: NodeTypeDescription) -> str:
    node_type, names = description.node_type, description.names
    needs = list(_iter_default_requirements(node_type, names[0])) if node_type.origin == "flowise" else []
    requirement_cells = [
        _format_code_list([need.name for need in needs if need.kind == kind]) for kind in ("extra", "credential")
    ]
    name_cell = _format_code_list(names)
    if description.inputs:
        name_cell = f"[{name_cell}](#{names[0].lower()})"
    return _format_row(name_cell, description.summary, *requirement_cells, node_type.tested)


def _render_section(title: str, node_type: type[Node], inputs: Sequence[InputDescription], *notes: str) -> list[str]:
    """Return the lines that list `inputs`, with a link in place of those that `node_type` inherits unchanged."""
    bases = [base for base in _COMMON_INPUTS if base is not node_type and issubclass(node_type, base)]
    inherited = [item for base in bases for item in describe_fields(base)]
    specific_inputs = [item for item in inputs if item not in inherited]
    if links := [
        f"[{_COMMON_INPUTS[base]}](#inputs-of-{_COMMON_INPUTS[base].lower().replace(' ', '-')})" for base in bases
    ]:
        notes = (f"Has the inputs of {' and '.join(links)}.", *notes)
    lines = [f"### {title}\n", *([" ".join(notes) + "\n"] if notes else [])]
    if specific_inputs:
        lines += ["| Input | Type | Default | Meaning |", "|---|---|---|---|", *_iter_input_rows(specific_inputs), ""]
    return lines


def _iter_input_rows(inputs: Iterable[InputDescription], prefix: str = "") -> Iterator[str]:
    """Yield a row for each of `inputs`, followed by the rows of its columns."""
    for item in sorted(inputs, key=lambda item: (not item.is_required, item.is_obsolete)):
        default = "required" if item.is_required else "" if item.default is None else f"`{item.format_default()}`"
        value_type = _format_types(item.types) + (f": {_format_code_list(item.examples)}" if item.examples else "")
        meaning = item.meaning + (f" Also named {_format_code_list(item.aliases)}." if item.aliases else "")
        yield _format_row(f"`{prefix}{item.name}`", value_type, default, meaning)
        for container in item.types:
            for row_type in container.items:
                index = "[]" if container.kind == "list" else ".NAME"
                yield from _iter_input_rows(row_type.columns, f"{prefix}{item.name}{index}.")


def _format_types(types: Iterable[ValueType]) -> str:
    return " or ".join(map(_format_type, types))


def _format_type(value_type: ValueType) -> str:
    if value_type.choices:
        return _format_code_list([choice for choice in value_type.choices if choice != ""])
    if value_type.kind == "reference":
        return f"ref to {value_type.target}" if value_type.target else "ref"
    if value_type.kind == "list" and (items := _format_types(value_type.items)) not in ("", "any"):
        return f"list of {items}"
    return value_type.kind + ("" if value_type.minimum is None else f" ≥ {value_type.minimum}")


def _format_row(*cells: str) -> str:
    return f"| {' | '.join(cell.replace('|', '\\|') for cell in cells)} |"


def _iter_default_requirements(node_type: type[Node], name: str) -> Iterator[Need]:
    """Yield the requirements of a node that has default inputs, with an empty string for each required input."""
    values: dict[str, Any] = {field: "" for field, info in node_type.model_fields.items() if info.is_required()}
    values.update(spec=NodeSpec(name, name, name), env=Environment())
    node = node_type.model_construct(**values)
    with suppress(FlowError):
        yield from node.needs()


def _format_code_list(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in dict.fromkeys(words) if "://" not in word)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(render_reference_page(), "utf-8")
