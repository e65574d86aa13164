"""Embedding nodes for Amazon Bedrock and Vertex AI, whose SDKs authenticate the requests."""

import asyncio
from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import AliasChoices, Field

from orchestrator.core.http.retry import compute_retry_delay
from orchestrator.nodes.base.service import MAX_RETRIES
from orchestrator.nodes.models.bedrock import BEDROCK, BedrockConnection
from orchestrator.nodes.models.vertex import VERTEX, VertexConnection
from orchestrator.nodes.retrieval.embeddings.providers import Embedding, Vectors

if TYPE_CHECKING:
    from langchain_aws import BedrockEmbeddings
    from langchain_google_genai import GoogleGenerativeAIEmbeddings


class BedrockEmbedding(BedrockConnection, Embedding, export="AWSBedrockEmbeddings"):
    """Titan, Nova and Cohere embeddings on Amazon Bedrock."""

    service = BEDROCK
    max_batch_size = 16  # Titan takes one text per request, so only separate batches run concurrently.
    always_strips_newlines = True

    model_name: str = Field("amazon.titan-embed-text-v1", validation_alias=AliasChoices("customModel", "model"))
    input_type: str = ""
    """Cohere's input type. As in Flowise, it applies to both passages and questions."""

    @cached_property
    def _client(self) -> BedrockEmbeddings:
        from langchain_aws import BedrockEmbeddings

        cohere_fields = {"truncate": "END"} | ({"input_type": self.input_type} if self.input_type else {})
        is_cohere = "cohere." in self.model_name
        return BedrockEmbeddings(
            client=self.create_client(),
            model_id=self.model_name,
            provider="cohere" if is_cohere else "amazon",
            model_kwargs=cohere_fields if is_cohere else None,
        )

    async def embed_batch(self, texts: list[str], *, is_query: bool) -> Vectors:
        if is_query:
            return [await asyncio.to_thread(self._client.embed_query, texts[0])]
        return await asyncio.to_thread(self._client.embed_documents, texts)


class VertexEmbedding(VertexConnection, Embedding, export="googlevertexaiEmbeddings"):
    """Google's embeddings on Vertex AI."""

    service = VERTEX
    max_batch_tokens = 20_000

    model_name: str = "text-embedding-004"

    @cached_property
    def _client(self) -> GoogleGenerativeAIEmbeddings:
        from langchain_google_genai import GoogleGenerativeAIEmbeddings

        options = self.build_genai_options(self.service.resolve_endpoint(self)[0])
        # Flowise sends no task type, so its indexes have the API's default for passages too.
        return GoogleGenerativeAIEmbeddings(model=self.model_name, task_type="RETRIEVAL_QUERY", **options)

    async def embed_batch(self, texts: list[str], *, is_query: bool) -> Vectors:
        if self.model_name.startswith("gemini"):  # These models take one text per request.
            return [vector for text in texts for vector in await self._embed_with_retries([text])]
        return await self._embed_with_retries(texts)

    async def _embed_with_retries(self, texts: list[str], retry_count: int = 0) -> Vectors:
        try:
            return await asyncio.to_thread(self._client.embed_documents, texts)
        except Exception as error:  # LangChain wraps the SDK's error, whose `code` is the HTTP status.
            delay = compute_retry_delay(getattr(error.__cause__, "code", 0), {}, retry_count)
            if delay is None or retry_count == MAX_RETRIES:
                raise
        await asyncio.sleep(delay)
        return await self._embed_with_retries(texts, retry_count + 1)
