"""Embedding nodes. Each implements the request for one batch; batching and caching are in `embedder`."""

import asyncio
import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote

from pydantic import AliasChoices, Field, PositiveInt, SecretStr

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.fields import Json, drop_none_values
from orchestrator.core.types.javascript_values import to_json_text
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Component, TestLevel
from orchestrator.nodes.base.service import MAX_RETRIES, Service
from orchestrator.nodes.models.azure import AZURE, build_deployment_options, get_deployment_name
from orchestrator.nodes.models.openai import OPENAI, build_request_headers

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings


Vectors = Sequence[Sequence[float]]
LOCAL_MODEL_PREFIX = "local:"


class Embedding(Component):
    tested: ClassVar[TestLevel] = "wire"
    service: ClassVar[Service]
    max_batch_size: ClassVar[int] = 96
    """The maximum number of texts in one request, regardless of `batch_size`."""
    max_batch_tokens: ClassVar[float] = math.inf
    """The maximum number of tokens in all texts of one request."""
    always_strips_newlines: ClassVar[bool] = False
    """Whether Flowise always replaces newlines with spaces for this provider, as it did for existing indexes."""

    model_name: str
    """The provider's name of the embedding model."""
    base_url: str | None = Field(
        default=None, validation_alias=AliasChoices("basepath", "basePath", "baseUrl", "endpoint", "overrideEndpoint")
    )
    """The base URL of the API. Another host receives only the key that `[credentials]` binds to it."""
    batch_size: PositiveInt = 512
    """The maximum number of texts in one request. The provider's own limit also applies."""
    strip_new_lines: bool = False
    """Whether newlines are replaced with spaces. For some providers they always are."""

    @abstractmethod
    async def embed_batch(self, texts: list[str], *, is_query: bool) -> Vectors: ...

    @cached_property
    def effective_node(self) -> Embedding:
        """This node, or the replacement that the `[models]` setting configures."""
        return self.with_model_name(self.env.settings.models.get(self.model_name, ""))

    def with_model_name(self, model_name: str) -> Embedding:
        if model_name.startswith(LOCAL_MODEL_PREFIX):
            return LocalEmbedding(spec=self.spec, env=self.env, model_name=model_name.removeprefix(LOCAL_MODEL_PREFIX))
        return self.model_copy(update={"model_name": model_name}) if model_name else self

    def needs(self) -> Iterable[Need]:
        return self.effective_node.service.needs(self.effective_node, self.effective_node.base_url)

    @property
    def stand_in(self) -> str:
        return f"the embedding model {self.effective_node.model_name}"

    @property
    def cache_key(self) -> str:
        """Everything that determines a text's vector. Renaming a subclass or a field invalidates cached vectors."""
        settings = self.model_dump(exclude={"spec", "env", "batch_size", "timeout"})
        return to_json_text(
            [type(self).__name__, self.env.rewrite_host(self.base_url or self.service.get_base_url()), settings]
        )

    async def build(self, ctx: Context) -> Embeddings:
        from orchestrator.nodes.retrieval.embeddings.embedder import NodeEmbeddings

        return NodeEmbeddings(self.effective_node)

    async def build_stub(self, ctx: Context) -> Embeddings:
        from orchestrator.nodes.retrieval.embeddings.embedder import StubEmbeddings

        return StubEmbeddings()

    async def post_json(self, path: str, body: dict[str, Any]) -> Any:
        return (
            await self.service.call(self, "POST", path, base_url=self.base_url, retries=MAX_RETRIES, json=body)
        ).json()


class OpenAIEmbedding(Embedding, export=("openAIEmbeddings", "openAIEmbeddingsCustom")):
    """OpenAI's embeddings, or those of any server that implements the same API."""

    service = OPENAI
    max_batch_size = 2048
    always_strips_newlines = True

    model_name: str = "text-embedding-ada-002"
    dimensions: PositiveInt | None = None
    """The number of dimensions of a vector, for a model that can shorten its vectors."""
    encoding_format: str = Field("base64", examples=["base64", "float"])
    """The encoding of the vectors in the response."""
    timeout: float | None = None
    """The request timeout in milliseconds."""
    base_options: Json[dict[str, Any]] = {}
    """Extra request headers."""

    def build_client_options(self, url: str, key: str) -> dict[str, Any]:
        return {
            "model": self.model_name,
            "base_url": url,
            "api_key": SecretStr(key),
            "dimensions": self.dimensions,
            "timeout": self.timeout and self.timeout / 1000,
            "default_headers": build_request_headers(self, url, key, self.base_options) or None,
            "max_retries": MAX_RETRIES,
            "model_kwargs": {"encoding_format": self.encoding_format},
        }

    @cached_property
    def _client(self) -> Embeddings:
        from orchestrator.core.llm.openai_transport.embeddings import FastOpenAIEmbeddings

        return FastOpenAIEmbeddings(**self.build_client_options(*self.service.resolve_endpoint(self, self.base_url)))

    async def embed_batch(self, texts: list[str], *, is_query: bool) -> Vectors:
        return await self._client.aembed_documents(texts)


class AzureEmbedding(OpenAIEmbedding, export="azureOpenAIEmbeddings"):
    """A deployment of an OpenAI embedding model on Azure."""

    service = AZURE

    @cached_property
    def effective_node(self) -> Embedding:
        """The node for the deployment that the credential names, which takes precedence over `model_name`."""
        name = get_deployment_name(self, "AZURE_OPENAI_API_EMBEDDINGS_DEPLOYMENT_NAME") or self.model_name
        return self.with_model_name(self.env.settings.models.get(name, name))

    def build_client_options(self, url: str, key: str) -> dict[str, Any]:
        return build_deployment_options(self, self.model_name, url, key, super().build_client_options)

    @property
    def cache_key(self) -> str:
        return to_json_text([super().cache_key, self.service.resolve_endpoint(self, self.base_url)[0]])


class LocalAIEmbedding(OpenAIEmbedding, export="localAIEmbeddings"):
    """Embeddings from a LocalAI server."""

    service = Service("http://localhost:8080/v1")
    encoding_format: str = "float"


class _OpenAICompatibleEmbedding(Embedding):
    """The subset of OpenAI's embeddings API that other vendors implement."""

    def get_extra_body(self, *, is_query: bool) -> dict[str, Any]:
        return {}

    async def embed_batch(self, texts: list[str], *, is_query: bool) -> Vectors:
        body = {"model": self.model_name, "input": texts, **self.get_extra_body(is_query=is_query)}
        response = await self.post_json("/v1/embeddings", body)
        return [row["embedding"] for row in sorted(response["data"], key=lambda row: row.get("index", 0))]


class MistralEmbedding(_OpenAICompatibleEmbedding, export="mistralAIEmbeddings"):
    """Mistral's embeddings."""

    service = Service("https://api.mistral.ai", "MISTRAL_API_KEY")
    max_batch_tokens = 16_000
    max_batch_size = 32
    always_strips_newlines = True
    model_name: str = "mistral-embed"


class VoyageEmbedding(_OpenAICompatibleEmbedding, export="voyageAIEmbeddings"):
    """Voyage AI's embeddings."""

    service = Service("https://api.voyageai.com", "VOYAGE_API_KEY")
    max_batch_tokens = 120_000
    model_name: str = "voyage-2"


class TogetherEmbedding(_OpenAICompatibleEmbedding, export="togetherAIEmbedding"):
    """Together AI's embeddings."""

    service = Service("https://api.together.xyz", "TOGETHER_API_KEY")


class JinaEmbedding(_OpenAICompatibleEmbedding, export="jinaEmbeddings"):
    """Jina's embeddings."""

    service = Service("https://api.jina.ai", "JINA_API_KEY")
    always_strips_newlines = True
    unhonoured = {"allowLateChunking": "Flowise does not send it either."}

    model_name: str = "jina-embeddings-v3"
    model_dimensions: PositiveInt | None = None
    """The number of dimensions of a vector."""

    def get_extra_body(self, *, is_query: bool) -> dict[str, Any]:
        task = "retrieval.query" if is_query else "retrieval.passage"
        return drop_none_values(task=task, normalized=True, dimensions=self.model_dimensions)


class OllamaEmbedding(Embedding, export="ollamaEmbedding"):
    """Embeddings from an Ollama server."""

    service = Service("http://localhost:11434")
    max_batch_size = 32

    num_gpu: int | None = None
    """The number of layers that are offloaded to the GPU."""
    num_thread: int | None = None
    """The number of CPU threads."""
    use_mmap: bool | None = Field(None, alias="useMMap")
    """Whether the server memory-maps the model."""

    async def embed_batch(self, texts: list[str], *, is_query: bool) -> Vectors:
        options = self.model_dump(include={"num_gpu", "num_thread", "use_mmap"}, exclude_none=True)
        response = await self.post_json("/api/embed", {"model": self.model_name, "input": texts, "options": options})
        return list(response["embeddings"])


class GoogleEmbedding(Embedding, export="googleGenerativeAiEmbeddings"):
    """The embeddings of Google's Gemini API."""

    service = Service(
        "https://generativelanguage.googleapis.com", "GOOGLE_API_KEY", signature=("headers", "x-goog-api-key", "{}")
    )

    model_name: str = "gemini-embedding-001"
    tasktype: str = "TASK_TYPE_UNSPECIFIED"
    """The task type of every request, such as `RETRIEVAL_DOCUMENT`."""

    async def embed_batch(self, texts: list[str], *, is_query: bool) -> Vectors:
        model = "models/" + quote(self.model_name.removeprefix("models/"), safe="")
        requests = [
            {"model": model, "content": {"parts": [{"text": text}]}, "taskType": self.tasktype} for text in texts
        ]
        response = await self.post_json(f"/v1beta/{model}:batchEmbedContents", {"requests": requests})
        return [row["values"] for row in response["embeddings"]]


class CohereEmbedding(Embedding, export="cohereEmbeddings"):
    """Cohere's embeddings. As in Flowise, passages and questions use different input types."""

    service = Service("https://api.cohere.com", "COHERE_API_KEY")

    model_name: str = "embed-english-v2.0"

    async def embed_batch(self, texts: list[str], *, is_query: bool) -> Vectors:
        body = {
            "model": self.model_name,
            "texts": texts,
            "input_type": "search_query" if is_query else "search_document",
        }
        return list((await self.post_json("/v1/embed", body))["embeddings"])


class HuggingFaceEmbedding(Embedding, export="huggingFaceInferenceEmbeddings"):
    """Embeddings from Hugging Face's inference service, or from a custom endpoint."""

    service = Service("https://router.huggingface.co", "HF_TOKEN")
    max_batch_size = 32
    always_strips_newlines = True

    model_name: str = "sentence-transformers/distilbert-base-nli-mean-tokens"

    async def embed_batch(self, texts: list[str], *, is_query: bool) -> Vectors:
        path = f"/hf-inference/models/{quote(self.model_name)}/pipeline/feature-extraction"
        return list(await self.post_json("" if self.base_url else path, {"inputs": texts}))


class LocalEmbedding(Embedding):
    """A sentence model that runs in this process. It reads local files, so only the settings can select it."""

    tested = "real"
    service = Service("", extra="local-embeddings", module="onnxruntime")
    max_batch_size = 16

    async def embed_batch(self, texts: list[str], *, is_query: bool) -> Vectors:
        from orchestrator.nodes.retrieval.embeddings.sentence_model import embed_sentences

        directory = self.env.settings.resolve_path(self.model_name)
        return await asyncio.to_thread(embed_sentences, directory if directory.is_dir() else self.model_name, texts)
