"""`OpenAIEmbeddings` over the same transport as the chat model."""

import base64
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from langchain_openai import OpenAIEmbeddings
from pydantic import model_validator

from orchestrator.core.llm.openai_transport.endpoint import OpenAIEndpoint

MAX_INPUTS = 2048
MAX_TOKENS = 300_000
"""OpenAI's limits for one request. A token is at least one byte, so counting bytes avoids a tokeniser."""

_base_validator: Any = OpenAIEmbeddings.validate_environment


class FastOpenAIEmbeddings(OpenAIEmbeddings):
    """Sends texts without splitting them, so the server rejects a text that is too long for the model."""

    check_embedding_ctx_length: bool = False
    _endpoint: OpenAIEndpoint | None = None

    @model_validator(mode="after")
    def validate_environment(self) -> Self:
        """Build the SDK's clients only if a setting requires them, because that loads a trust store for each."""
        self._endpoint = OpenAIEndpoint.from_model(self, "embeddings")
        if self._endpoint is None or self.check_embedding_ctx_length:
            _base_validator(self)
        return self

    def embed_documents(self, texts: list[str], chunk_size: int | None = None, **kwargs: Any) -> list[list[float]]:
        if self.client is None:
            _base_validator(self)
        return super().embed_documents(texts, chunk_size, **kwargs)

    async def aembed_documents(
        self, texts: list[str], chunk_size: int | None = None, **kwargs: Any
    ) -> list[list[float]]:
        if self._endpoint is None or self.check_embedding_ctx_length:
            return await super().aembed_documents(texts, chunk_size, **kwargs)
        fields = {"encoding_format": "base64", "model": self.model, **self.model_kwargs, **kwargs}
        if self.dimensions is not None:
            fields.setdefault("dimensions", self.dimensions)
        fields.update(fields.pop("extra_body", None) or {})
        vectors: list[list[float]] = []
        for batch in _split_batches(texts, min(chunk_size or self.chunk_size, MAX_INPUTS)):
            response = await self._endpoint.post_json({**fields, "input": batch})
            rows = sorted(response.get("data") or (), key=lambda row: row.get("index") or 0)
            if len(rows) != len(batch):
                raise ValueError(response.get("error") or f"The server embedded {len(rows)} of {len(batch)} texts.")
            vectors += (_decode_vector(row["embedding"]) for row in rows)
        return vectors


def _split_batches(texts: list[str], max_count: int) -> Iterator[list[str]]:
    batch: list[str] = []
    byte_count = 0
    for text in texts:
        length = len(text.encode(errors="replace"))
        if batch and (len(batch) == max_count or byte_count + length > MAX_TOKENS):
            yield batch
            batch, byte_count = [], 0
        batch.append(text)
        byte_count += length
    if batch:
        yield batch


def _decode_vector(embedding: str | list[float]) -> list[float]:
    return np.frombuffer(base64.b64decode(embedding), "<f4").tolist() if isinstance(embedding, str) else embedding
