"""Generate the table of modules for the node registry: `python -m scripts.generate_node_table FILE`."""

import json
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from typing import get_args

from orchestrator import nodes
from orchestrator.core.types.node_spec import Origin
from orchestrator.nodes.base.node import Node, registry
from orchestrator.nodes.models.base import ChatModel

_HEADER = '''"""The module of each built-in node type and model provider, relative to `orchestrator.nodes`.

`make docs` generates this file. Do not edit it.
"""

from orchestrator.core.types.node_spec import Origin
'''


def render_node_table() -> str:
    """Import every module of `orchestrator.nodes`, and return the source text of the table."""
    for module in walk_packages(nodes.__path__, f"{nodes.__name__}."):
        import_module(module.name)
    lines = [_HEADER, "MODULES_BY_TYPE: dict[Origin, dict[str, str]] = {"]
    for origin in get_args(Origin.__value__):
        lines += [
            f'    "{origin}": {{',
            *_render_entries(dict(registry.load_builtin_types(origin)), indent=8),
            "    },",
        ]
    types_by_provider: dict[str, type[Node]] = {
        provider: node_type
        for node_type in registry.load_builtin_types("flowise").values()
        if issubclass(node_type, ChatModel) and (provider := vars(node_type).get("provider"))
    }
    lines += ["}", "MODULES_BY_PROVIDER: dict[str, str] = {", *_render_entries(types_by_provider, indent=4), "}", ""]
    return "\n".join(lines)


def _render_entries(node_types: dict[str, type[Node]], indent: int) -> list[str]:
    prefix = f"{nodes.__name__}."
    return [
        f'{" " * indent}{json.dumps(name)}: "{node_types[name].__module__.removeprefix(prefix)}",'
        for name in sorted(node_types)
    ]


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(render_node_table(), "utf-8")
