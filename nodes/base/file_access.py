"""Local path resolution. A flow, a caller or a model can access only the paths under `[files]` in the settings.

Each key is a path as the flow writes it, and its value is the local file or directory that it maps to. Paths below the
key map to paths below the value. The key `"."` matches every relative path, and a node's id or label matches an input
that the export left empty.
"""

import posixpath
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath

from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Component, Node


class FileSource(Component):
    """A component that reads uploaded or local files."""

    @abstractmethod
    def iter_files(self) -> Iterator[tuple[str, bytes]]:
        """Yield the name and the content of each file."""


def resolve_bound_path(node: Node, flow_path: str) -> Path | None:
    """Map `flow_path` by the most specific key. Return None if no key matches or a symlink escapes the directory."""
    settings = node.env.settings
    if not flow_path.strip():
        names = (name for name in node.spec.names if name in settings.files)
        return next((settings.resolve_path(settings.files[name]).resolve() for name in names), None)
    path, bindings = (
        _normalize_path(flow_path),
        {_normalize_path(key): local_path for key, local_path in settings.files.items()},
    )
    key = next((key for key in (path, *path.parents) if key in bindings), None)
    if key is None or "\0" in flow_path or (not key.parts and PureWindowsPath(flow_path).drive):
        return None
    root = settings.resolve_path(bindings[key]).resolve()
    resolved = (root / path.relative_to(key)).resolve()
    return resolved if resolved.is_relative_to(root) else None


def get_path_requirement(node: Node, flow_path: str, example: str = "a/local/path") -> Need:
    return node.get_setting_requirement(
        "files", flow_path.strip() or node.spec.id, example, met=bool(resolve_bound_path(node, flow_path))
    )


def require_bound_path(node: Node, flow_path: str) -> Path:
    """Return the result of `resolve_bound_path`, or raise a `FlowError` that quotes the missing settings line."""
    if path := resolve_bound_path(node, flow_path):
        return path
    raise FlowError.from_problems([get_path_requirement(node, flow_path).to_problem()]).attach_node(
        node.spec.id, node.title
    )


def _normalize_path(flow_path: str) -> PurePosixPath:
    """Normalize `flow_path` to POSIX form, because flows are also exported on Windows."""
    return PurePosixPath(posixpath.normpath(flow_path.strip().replace("\\", "/")))
