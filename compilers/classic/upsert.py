"""Upsert documents into a vector store by building the nodes upstream of it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import batched
from typing import cast

from orchestrator.compilers.classic.dependencies import DependencyGraph
from orchestrator.compilers.classic.instance_builder import InstanceBuilder, resolve_input_value
from orchestrator.compilers.model.canvas import Canvas, Connection
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.compilers.model.topology import find_reachable
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.runtime.lazy import PerLoopLock
from orchestrator.core.runtime.run import ClassicRunState, Run
from orchestrator.core.templating import placeholders
from orchestrator.core.templating.classic_inputs import iter_global_names
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.javascript_values import to_json_text
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.core.types.request import Request, Upload
from orchestrator.core.types.result import Result, Source
from orchestrator.nodes.base.documents import to_sources
from orchestrator.nodes.base.node import create_node, get_node_type
from orchestrator.nodes.retrieval.knowledge_bases import DocumentStore
from orchestrator.nodes.retrieval.loaders.base import FileLoader
from orchestrator.nodes.retrieval.stores.base import OWNER_METADATA_KEY, ProgressCallback, UpsertResult, VectorStore
from orchestrator.nodes.retrieval.stores.local import MemoryStore

_write_lock = PerLoopLock()
"""Serializes upserts into stores that are rewritten in full."""


class UpsertFlow(CompiledFlow):
    """An upsert into one store. Any `uploads` replace its documents, each read by the first compatible loader."""

    def __init__(self, canvas: Canvas, env: Environment, store_id: str, uploads: Sequence[Upload] = ()) -> None:
        self.store_id, self._uploads = store_id, uploads
        canvas = _remove_downstream_nodes(canvas, store_id)
        super().__init__(_substitute_uploads(canvas, store_id, uploads) if uploads else canvas, env)
        self._instance_builder = InstanceBuilder(DependencyGraph(self, lambda: [store_id], upsert_store_id=store_id))

    async def run(self, run: Run) -> None:
        run.set_answer((await self.load_and_upsert(run)).to_flowise_dict())

    async def load_chunks(self, run: Run) -> tuple[VectorStore, list[Source]]:
        """Build the store, and return it with the chunks that its loaders produce."""
        if problems := [problem for problem in self.problems if problem.fatal]:
            raise FlowError.from_problems(problems)
        self.check_requirements(run.request.overrides)
        await self._instance_builder.build_instances(run)
        store = getattr(run.get_state(ClassicRunState).instances.get(self.store_id), "node", None)
        with self._enter_store_context(run) as ctx:
            if isinstance(store, DocumentStore):
                store = getattr(await store.knowledge.open_retriever(ctx, for_upsert=True), "node", None)
            if not isinstance(store, VectorStore):
                raise FlowError("The store is replaced by a custom retriever.", "Populate that retriever directly.")
            if not (sources := to_sources(store.document)):
                raise FlowError(
                    "No text reaches it.", "Connect a loader whose documents have text.", code="no-documents"
                )
        return store, sources

    async def load_and_upsert(self, run: Run, progress: ProgressCallback | None = None) -> UpsertResult:
        """Load and upsert the chunks. If the request has a session, its uploads are private to that session."""
        store, sources = await self.load_chunks(run)
        return await self.upsert_chunks(run, store, sources, progress)

    async def upsert_chunks(
        self, run: Run, store: VectorStore, sources: list[Source], progress: ProgressCallback | None = None
    ) -> UpsertResult:
        with self._enter_store_context(run):
            if (session := run.request.session) and self._uploads:
                if not store.stores_uploads:
                    fix = "Send them with a question as file:rag, or without a session to share them."
                    raise FlowError("File Upload is off, so it cannot keep uploads to one session.", fix)
                owner_metadata = {OWNER_METADATA_KEY: run.request.prefix_with_owner(session)}
                sources = [Source(source.text, source.metadata | owner_metadata) for source in sources]
            return await self.env.policy.await_service(
                lambda: self._write_chunks(run, store, sources, progress), stub=lambda: UpsertResult(sources)
            )

    async def _write_chunks(
        self, run: Run, store: VectorStore, sources: list[Source], progress: ProgressCallback | None
    ) -> UpsertResult:
        is_complete_set = not (self._uploads or run.request.overrides or run.request.vars)
        if isinstance(store, MemoryStore) and not is_complete_set:
            run.add_notice(f'"{store.title}" is in memory, so questions will find only the flow\'s own documents.')
        async with _write_lock.get_lock() if store.exclusive else nullcontext():
            return await store.upsert_sources(sources, is_complete_set=is_complete_set, progress=progress)

    def _enter_store_context(self, run: Run) -> AbstractContextManager[Context]:
        return Context.from_node(run, self.nodes[self.store_id], "upsert").enter_unreported()


def find_store_nodes(canvas: Canvas, *, prefer_with_loader: bool) -> list[NodeSpec]:
    """Return the stores on `canvas`. With `prefer_with_loader`, return only those with a loader, if any."""
    stores = [canvas.nodes[node_id] for node_id in canvas.filter_node_ids(VectorStore | DocumentStore)]
    return [spec for spec in stores if prefer_with_loader and spec.inputs.get("document")] or stores


async def index_uploads(flow: CompiledFlow, run: Run, uploads: Sequence[Upload]) -> None:
    """Index the `file:rag` uploads of a request for this and later turns of its session."""
    stores = [node for node in flow.nodes.values() if isinstance(node, VectorStore) and not node.is_replaced]
    if not stores:
        raise FlowError(
            "The flow has no vector store for a file:rag upload.", "Send it as file:full.", code="bad-request"
        )
    store_id = max(stores, key=lambda node: node.stores_uploads).spec.id
    upsert = UpsertFlow(flow.canvas, flow.env, store_id, uploads)
    session = run.result.session
    upload_run = Run(run.env, run.request.model_copy(update={"session": session}), Result(session=session))
    store, sources = await upsert.load_chunks(upload_run)
    if store.stores_uploads:
        await run.env.call_external(
            "upsert", lambda: upsert.upsert_chunks(upload_run, store, sources), files=[u.name for u in uploads]
        )
        return
    stored_uploads = run.session_state.get("uploads", {})
    names = {source.metadata.get("source") for source in sources} & {upload.name for upload in uploads}
    earlier = [chunk for chunk in stored_uploads.get(store_id, []) if chunk["metadata"].get("source") not in names]
    run.session_state["uploads"] = stored_uploads | {
        store_id: earlier + [source.to_flowise_dict() for source in sources]
    }


def find_upload_stores(flow: CompiledFlow) -> list[VectorStore]:
    """Return the stores that persist uploads outside the session."""
    stores = (node for node in flow.nodes.values() if isinstance(node, VectorStore))
    return flow.env.policy.list_external(
        lambda: (store for store in stores if store.stores_uploads and not store.is_replaced)
    )


async def delete_uploads(stores: Sequence[VectorStore], requests: Sequence[Request]) -> None:
    """Delete the uploads of the sessions in `requests` from `stores`, without building upstream nodes."""
    for store in stores:
        spec, env, inputs = store.spec, store.env, dict(store.spec.inputs)
        namespaces: dict[str, tuple[Run, list[str]]] = {}
        templates = {
            key: inputs[key]
            for key in inputs
            if (key in spec.templated or any(iter_global_names(inputs[key])))
            and not placeholders.is_node_reference(inputs[key])
        }
        for request in requests:  # A namespace may be named after the session.
            run = Run(env, request, Result(session=request.session or ""))
            namespace_key = to_json_text([resolve_input_value(run, spec, *item) for item in templates.items()])
            namespaces.setdefault(namespace_key, (run, []))[1].append(request.prefix_with_owner(run.result.session))
        for run, owners in namespaces.values():
            with Context.from_node(run, store, "forget").enter_unreported():
                resolved_store = create_node(
                    spec,
                    env,
                    inputs | {key: resolve_input_value(run, spec, key, text) for key, text in templates.items()},
                )
                for batch in batched(owners, store.write_batch_size, strict=False):
                    await cast(VectorStore, resolved_store).delete_uploads(list(batch))


def _remove_downstream_nodes(canvas: Canvas, store_id: str) -> Canvas:
    """Return `canvas` without the nodes downstream of `store_id`."""
    successors = defaultdict(list)
    for connection in canvas.connections:
        successors[connection.source].append(connection.target)
    downstream = find_reachable(successors, successors[store_id]) - {store_id}
    nodes = {node_id: spec for node_id, spec in canvas.nodes.items() if node_id not in downstream}
    return replace(
        canvas, nodes=nodes, connections=[link for link in canvas.connections if link.target not in downstream]
    )


def _substitute_uploads(canvas: Canvas, store_id: str, uploads: Sequence[Upload]) -> Canvas:
    """Return `canvas` with `uploads` replacing the documents of `store_id`."""
    nodes, store = dict(canvas.nodes), canvas.nodes[store_id]
    if not issubclass(canvas.get_node_type(store_id), VectorStore):
        fix = "Put the files where [stores] says that its documents are."
        raise FlowError("A document store takes no uploads.", fix, code="bad-request").attach_node(*store.names)
    loaders = [
        nodes[name] for name in placeholders.find_referenced_node_ids(store.inputs.get("document")) if name in nodes
    ]
    splitter = next(
        (reference for spec in loaders if (reference := spec.inputs.get("textSplitter"))),
        _format_reference("uploads/splitter"),
    )
    default_loader = NodeSpec("uploads", "fileLoader", "Uploads", {"textSplitter": splitter})
    nodes["uploads/splitter"] = NodeSpec("uploads/splitter", "recursiveCharacterTextSplitter", "Uploads")
    files = defaultdict(list)
    for upload in uploads:
        spec, loader_type = next(
            (spec, loader_type)
            for spec in (*loaders, default_loader)
            if issubclass(loader_type := get_node_type(spec.origin, spec.type), FileLoader)
            and loader_type.supports_file(upload.name)
        )
        content = upload.data.rpartition("base64,")[2].partition(",")[0]
        files[spec.id].append(f"data:;base64,{content},filename:{upload.name}")
        nodes[spec.id] = replace(
            spec, inputs={**spec.inputs, loader_type.get_file_input_name(): files[spec.id]}, output="document"
        )
    nodes[store_id] = replace(store, inputs={**store.inputs, "document": list(map(_format_reference, files))})
    replaced_ids = {spec.id for spec in loaders}
    links = [link for link in canvas.connections if not (link.target == store_id and link.source in replaced_ids)]
    return replace(canvas, nodes=nodes, connections=links + [Connection(loader, store_id) for loader in files])


def _format_reference(node_id: str) -> str:
    return "{{" + node_id + ".data.instance}}"
