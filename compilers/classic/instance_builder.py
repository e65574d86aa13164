"""Build the nodes of a classic flow in dependency order, passing each instance downstream."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from orchestrator.compilers.classic.dependencies import DependencyGraph
from orchestrator.compilers.model.overrides import apply_overrides
from orchestrator.compilers.model.topology import find_reachable
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.file_watcher import FileWatcher
from orchestrator.core.runtime.lazy import PerLoopLock
from orchestrator.core.runtime.run import ClassicRunState, Run
from orchestrator.core.templating import placeholders
from orchestrator.core.templating.classic_inputs import fill_input, iter_global_names, restrict_to_globals
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.nodes.base.node import Component, SelectedOutput, create_node


class InstanceBuilder:
    """Builds node instances, and caches the request-independent ones until their files change."""

    def __init__(self, dependencies: DependencyGraph) -> None:
        self._dependencies, self._flow = dependencies, dependencies.flow
        self._cache: dict[str, Any] = {}
        self._versions: dict[str, object] = {}
        self._build_locks: dict[str, PerLoopLock] = {}

    async def build_instances(self, run: Run) -> list[str]:
        """Populate the `ClassicRunState` of `run`, and return the terminal nodes that were not skipped."""
        dependencies, state = self._dependencies, run.get_state(ClassicRunState)
        for node_id, watcher in self._watchers.items():
            if (version := await watcher.get_version()) != self._versions.get(node_id):
                stale, self._versions[node_id] = find_reachable(dependencies.dependents, [node_id]), version
                # Replace the dictionary, because runs in progress still use the old one.
                self._cache = {key: instance for key, instance in self._cache.items() if key not in stale}
        cache = self._cache
        variable_readers = dependencies.find_variable_readers(run.request.vars)
        if not (dependencies.per_run or run.request.overrides or variable_readers) and len(cache) == len(
            dependencies.build_order
        ):
            state.instances = cache
            await self._load_history(run)
            return dependencies.terminal_nodes
        changed, notices = apply_overrides(self._flow.nodes, run.request.overrides)
        run.result.notices += notices
        per_run = dependencies.per_run | find_reachable(dependencies.dependents, [*changed, *variable_readers])
        skipped: set[str] = set()
        required = set(dependencies.build_order)
        for node_id in dependencies.build_order:
            if node_id not in required:
                instance = None
            elif node_id in per_run:
                instance = await self._build_instance(run, node_id, changed.get(node_id))
            else:
                instance = await self._get_or_build_instance(run, node_id, cache)
            if isinstance(instance, SelectedOutput):
                self._record_selected_output(run, node_id, instance.output)
                skipped |= self._find_skipped_nodes(node_id, instance.output)
                required = (
                    find_reachable(
                        dependencies.upstream,
                        set(dependencies.terminal_nodes + dependencies.side_effect_nodes) - skipped,
                    )
                    - skipped
                )
                instance = instance.value
            state.instances[node_id] = instance
            if node_id == dependencies.memory_id:
                await self._load_history(run)
        return [node_id for node_id in dependencies.terminal_nodes if node_id not in skipped]

    @cached_property
    def _watchers(self) -> dict[str, FileWatcher]:
        nodes = (
            self._flow.get_node(node_id, Component)
            for node_id in self._dependencies.build_order
            if node_id not in self._dependencies.per_run
        )
        return {
            node.spec.id: FileWatcher(node.list_local_files)
            for node in nodes
            if not node.is_replaced and any(node.list_local_files())
        }

    async def _load_history(self, run: Run) -> None:
        if (node_id := self._dependencies.memory_id) and (memory := run.get_state(ClassicRunState).instances[node_id]):
            with Context.from_node(run, memory, "memory").enter_unreported() as ctx:
                history = await memory.load_history(ctx)
            includes_request_history = history[: len(run.request_history)] == run.request_history
            run.history = history if includes_request_history else run.request_history + history

    def _record_selected_output(self, run: Run, node_id: str, output: str) -> None:
        title = self._flow.nodes[node_id].title
        for link in self._flow.canvas.connections:
            if link.source == node_id:
                run.record_edge(node_id, title, link.target, link.output == output, link.label)

    def _find_skipped_nodes(self, node_id: str, output: str) -> set[str]:
        canvas = self._flow.canvas
        outgoing = [link for link in canvas.connections if link.source == node_id]
        taken = find_reachable(canvas.successors, (link.target for link in outgoing if link.output == output))
        return find_reachable(canvas.successors, (link.target for link in outgoing)) - taken

    async def _get_or_build_instance(self, run: Run, node_id: str, cache: dict[str, Any]) -> Any:
        if node_id not in cache:
            async with self._build_locks.setdefault(node_id, PerLoopLock()).get_lock():
                if node_id not in cache:
                    cache[node_id] = await self._build_instance(run, node_id, None)
        return cache[node_id]

    async def _build_instance(self, run: Run, node_id: str, overridden: Mapping[str, Any] | None) -> Any:
        node = self._flow.get_node(node_id, Component)
        ctx = Context.from_node(run, node, node_id)
        ctx.step.listed = False
        with ctx if node.per_run else ctx.enter_unreported():
            inputs = dict(overridden or node.spec.inputs)
            eager = [] if node.is_replaced else list(self._dependencies.iter_eager_inputs(node_id, inputs))
            resolved = {name: resolve_input_value(run, node.spec, name, inputs[name]) for name in eager}
            if run.request.vars:  # Like an override, a request's variable can select the host that a node trusts.
                from orchestrator.core.http.host_access import validate_override_urls

                filled = {name: resolved[name] for name in eager if any(iter_global_names(inputs[name]))}
                await validate_override_urls(node.env, filled, self._flow.canvas.nodes.values())
            inputs |= resolved
            resolved_node = (
                create_node(node.spec, node.env, inputs) if eager or overridden or node_id in self._watchers else node
            )
            assert isinstance(resolved_node, Component)
            instance = await resolved_node.create_instance(ctx)
            if node.per_run:
                ctx.step.output = instance.value if isinstance(instance, SelectedOutput) else instance
            return instance


def resolve_input_value(run: Run, spec: NodeSpec, name: str, value: Any) -> Any:
    """Resolve the node references and placeholders in `value`, which is the input `name` of the node `spec`."""
    lookup = placeholders.create_flowise_lookup(run)
    if not placeholders.is_node_reference(value):
        lookup = lookup if name in spec.templated else restrict_to_globals(lookup)
        return fill_input(name, value, lookup, placeholders.collect_texts(run.env.resolve_variables()))
    references: Sequence[str] = list(dict.fromkeys(value)) if isinstance(value, list) else [value]
    instances = [placeholders.resolve_placeholders(reference, lookup) for reference in references]
    instances = [
        instance
        for instance, reference in zip(instances, references, strict=True)
        if instance is not reference and instance is not None
    ]
    return instances if isinstance(value, list) else next(iter(instances), None)
