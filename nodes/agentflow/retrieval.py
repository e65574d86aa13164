"""The knowledge sources of the Agent node, and the Retriever node."""

from collections.abc import Iterable
from typing import Any

from pydantic import Field

from orchestrator.core.templating.node_names import to_provider_name
from orchestrator.core.types.fields import InputModel, Json
from orchestrator.core.types.javascript_values import to_json_text
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.agentflow.base import AgentflowNode, AgentflowOutput, ComponentConfig, build_prefixed_config
from orchestrator.nodes.agentflow.execution_history import UpstreamState
from orchestrator.nodes.agentflow.variables import VariableResolver
from orchestrator.nodes.base.workflow_node import WorkflowContext
from orchestrator.nodes.retrieval.knowledge_bases import get_knowledge_requirements, search_knowledge


class _KnowledgeRow(InputModel):
    return_source_documents: bool = False
    """Whether an agent's result lists the retrieved passages as sources."""

    def _build_retriever_tool(self, name: str, description: str, retriever: ComponentConfig) -> ComponentConfig:
        name = to_provider_name(name, retriever.role)
        config = {"name": name, "description": description, "returnSourceDocuments": self.return_source_documents}
        return ComponentConfig("retrieverTool", config, f"{retriever.role}_tool", {"retriever": retriever})


class DocumentStoreRow(_KnowledgeRow):
    document_store: str = ""
    """The store that `[stores]` in the settings binds, in the form `id:name`."""
    doc_store_description: str = ""
    """The description of the search tool that an agent's model receives."""

    def to_tool_config(self, role: str) -> ComponentConfig:
        store = ComponentConfig("documentStoreVS", {"selectedStore": self.document_store}, role)
        return self._build_retriever_tool(self.document_store.partition(":")[2], self.doc_store_description, store)


class VectorStoreRow(_KnowledgeRow):
    vector_store: str = ""
    """The node type of the vector store."""
    vector_store_config: Json[dict[str, Any]] = {}
    """The inputs of the vector store's node type."""
    embedding_model: str = ""
    """The node type of the embedding model."""
    embedding_model_config: Json[dict[str, Any]] = {}
    """The inputs of the embedding model's node type."""
    knowledge_name: str = ""
    """The name of the search tool."""
    knowledge_description: str = ""
    """The description of the search tool that the model receives."""

    def to_tool_config(self, role: str) -> ComponentConfig:
        embeddings = ComponentConfig(self.embedding_model, self.embedding_model_config, f"{role}_embeddings")
        store = ComponentConfig(self.vector_store, self.vector_store_config, role, {"embeddings": embeddings})
        return self._build_retriever_tool(self.knowledge_name, self.knowledge_description, store)


class AgentflowRetriever(AgentflowNode, export="retrieverAgentflow"):
    """Searches document stores."""

    model_config = build_prefixed_config("retriever", exclude=("output_format",))

    knowledge_document_stores: Json[list[DocumentStoreRow]] = []
    """The stores to search. Without any, `[stores]` binds one to this node's id or label."""
    query: str = ""
    """The search text. If it is empty, the question is used."""
    output_format: str = Field("text", examples=["text", "textWithMetadata"])
    """Whether the output is the text of the passages, or JSON that includes their metadata."""

    @property
    def _store_ids(self) -> list[str]:
        """The selected stores. If there are none, "" selects the store that is bound under the node's name."""
        return [row.document_store for row in self.knowledge_document_stores if row.document_store] or [""]

    def needs(self) -> Iterable[Need]:
        return [requirement for store in self._store_ids for requirement in get_knowledge_requirements(self, store)]

    async def run_step(self, ctx: WorkflowContext, upstream: UpstreamState) -> AgentflowOutput:
        query = VariableResolver(upstream).resolve_text(self.query) or upstream.start_output["question"]
        ctx.step.input = {"question": self.redact_value(query)}
        ctx.record_sources(
            sources := [
                source for store in self._store_ids for source in await search_knowledge(ctx, self, store, query)
            ]
        )
        if self.output_format == "textWithMetadata":
            return self.build_reply(ctx, upstream, to_json_text([source.to_flowise_dict() for source in sources], 2))
        return self.build_reply(ctx, upstream, "\n".join(source.text for source in sources))
