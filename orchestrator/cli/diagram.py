"""Rendering of a flow as a Mermaid or SVG diagram."""

import re
from dataclasses import dataclass
from html import escape
from typing import NamedTuple, Self

from orchestrator.cli.output import strip_control_codes
from orchestrator.engine.flow import Flow
from orchestrator.engine.loader import require_extra

_TERMINAL_LABELS = {"__start__": "start", "__end__": "end"}
_MERMAID_SYNTAX = re.compile(r'["#&<>`|\\%$:;]')


class DiagramVertex(NamedTuple):
    label: str
    is_terminal: bool = False


class DiagramEdge(NamedTuple):
    source: str
    target: str
    label: str = ""
    conditional: bool = False


@dataclass(frozen=True)
class Diagram:
    vertices: dict[str, DiagramVertex]
    edges: list[DiagramEdge]

    @classmethod
    def from_flow(cls, flow: Flow) -> Self:
        """Build the diagram of the compiled graph, or of the canvas if that graph has only one vertex."""
        if flow.info.is_graph:
            graph = flow.graph.get_graph()
            vertices = {
                name: DiagramVertex(_TERMINAL_LABELS.get(name, name), name in _TERMINAL_LABELS) for name in graph.nodes
            }
            return cls(
                vertices,
                [DiagramEdge(edge.source, edge.target, str(edge.data or ""), edge.conditional) for edge in graph.edges],
            )
        specs = [node.spec for node in flow.info.nodes.values()]
        vertices = {spec.id: DiagramVertex(spec.label) for spec in specs}
        links = [link for link in flow.info.connections if link.source in vertices and link.target in vertices]
        edges = [
            DiagramEdge(link.source, link.target, link.input if flow.kind == "chain" else link.label) for link in links
        ]
        # A loop's body is linked to the loop by `parent`, not by a connection.
        target_ids = {link.target for link in links}
        loop_entries = [spec for spec in specs if spec.parent in vertices and spec.id not in target_ids]
        return cls(vertices, edges + [DiagramEdge(spec.parent, spec.id, "each", True) for spec in loop_entries])

    def _generate_ids(self) -> dict[str, str]:
        """Map each vertex to a generated id, so that no id from an export is parsed as diagram syntax."""
        return {key: f"n{index}" for index, key in enumerate(self.vertices)}

    def to_mermaid(self) -> str:
        def quote_label(label: str) -> str:
            return '"' + (_MERMAID_SYNTAX.sub(lambda match: f"#{ord(match[0])};", _to_single_line(label)) or " ") + '"'

        ids, lines = self._generate_ids(), ["graph TD"]
        for key, (label, is_terminal) in self.vertices.items():
            lines.append(f"{ids[key]}([{quote_label(label)}])" if is_terminal else f"{ids[key]}({quote_label(label)})")
        for source, target, label, conditional in self.edges:
            arrow = ("-.->" if conditional else "-->") + (f"|{quote_label(label)}|" if label else "")
            lines.append(f"{ids[source]} {arrow} {ids[target]}")
        return "\n    ".join(lines)

    def to_svg(self) -> str:
        require_extra("draw", "pygraphviz")
        from pygraphviz import AGraph

        def escape_label(label: str) -> str:
            return escape(_to_single_line(label)).replace("\\", "\\\\")

        ids, graph = self._generate_ids(), AGraph(directed=True, strict=False, pad=0.2)
        font = {"fontname": "Helvetica", "color": "#64748b"}
        graph.node_attr.update(font, fontsize=12, shape="box", style="rounded,filled", fillcolor="#eef2ff")
        graph.edge_attr.update(font, fontsize=10, arrowsize=0.7)
        for key, (label, is_terminal) in self.vertices.items():
            attributes = {"shape": "oval", "fillcolor": "#e2e8f0"} if is_terminal else {}
            graph.add_node(ids[key], label=escape_label(label), **attributes)
        for source, target, label, conditional in self.edges:
            style = "dashed" if conditional else "solid"
            graph.add_edge(ids[source], ids[target], label=f" {escape_label(label)} ", style=style)
        return str(graph.draw(format="svg", prog="dot").decode())


def _to_single_line(label: str) -> str:
    return " ".join(strip_control_codes(label).split())
