"""The base class of flows whose nodes are built into instances before they run."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from orchestrator.compilers.classic.dependencies import DependencyGraph
from orchestrator.compilers.classic.instance_builder import InstanceBuilder
from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.compilers.model.overrides import apply_overrides
from orchestrator.compilers.model.placeholder_check import report_unknown_placeholders
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.runtime.run import Run
from orchestrator.core.templating.classic_inputs import fill_configured_variables, iter_global_names
from orchestrator.core.templating.placeholders import has_placeholder
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.core.types.request import Request
from orchestrator.nodes.base.node import create_node
from orchestrator.nodes.components.memory import Memory


class ClassicFlow(CompiledFlow):
    """A classic flow. Subclasses select the terminal nodes and run the built instances."""

    def __init__(self, canvas: Canvas, env: Environment) -> None:
        super().__init__(canvas, env)
        self.dependencies = DependencyGraph(self, self.find_terminal_nodes)
        self._instance_builder = InstanceBuilder(self.dependencies)
        report_unknown_placeholders(self)

    def get_static_inputs(self, spec: NodeSpec) -> Mapping[str, Any]:
        deferred = getattr(self.canvas.get_node_type(spec.id), "deferred_inputs", ())
        templates = {
            name: value for name, value in spec.inputs.items() if name not in deferred and any(iter_global_names(value))
        }
        return (
            {**spec.inputs, **fill_configured_variables(templates, self.env.resolve_variables())}
            if templates
            else spec.inputs
        )

    @abstractmethod
    def find_terminal_nodes(self) -> list[str]:
        """Return the roots of the dependency graph, and report a problem if there are none."""

    async def build_instances(self, run: Run) -> list[str]:
        """Index the request's uploads, build the nodes, and return the terminal nodes that were not skipped."""
        # An upload without data names a file that an earlier upsert has indexed.
        if uploads := [upload for upload in run.request.uploads if upload.type == "file:rag" and upload.data]:
            from orchestrator.compilers.classic.upsert import index_uploads

            await index_uploads(self, run, uploads)
        return await self._instance_builder.build_instances(run)

    def get_history_turn_limit(self, request: Request, state: Mapping[str, Any]) -> int | None:
        return memory.get_history_turn_limit(state) if (memory := self._get_memory_node(request)) else 0

    def get_default_session(self, request: Request) -> str | None:
        session = memory.session_id if (memory := self._get_memory_node(request)) else None
        # With `{{$flow.sessionId}}` as its name, all callers would share one session.
        return None if session and has_placeholder(session) else session

    def _get_memory_node(self, request: Request) -> Memory | None:
        if (node_id := self.dependencies.memory_id) is None:
            return None
        node = self.get_node(node_id, Memory)
        changed, _ = apply_overrides({node_id: node}, request.overrides)
        if not changed:
            return node
        return cast(
            Memory,
            create_node(node.spec, self.env, self.get_static_inputs(replace(node.spec, inputs=changed[node_id]))),
        )
