"""Embedding of texts in concurrent batches, with a cache so that no text is embedded twice."""

import asyncio
import math
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import sha256
from typing import ClassVar, Protocol
from uuid import uuid4

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from orchestrator.core.runtime.context import StepSource
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.types.errors import OrchestratorError, RunError
from orchestrator.nodes.retrieval.embeddings import cache

Matrix = NDArray[np.float32]
_MAX_CONCURRENT_BATCHES = 4


class BatchEmbedder(StepSource, Protocol):
    """A node that embeds one batch of texts per call."""

    max_batch_size: ClassVar[int]
    max_batch_tokens: ClassVar[float]
    always_strips_newlines: ClassVar[bool]
    batch_size: int
    strip_new_lines: bool

    @property
    def cache_key(self) -> str: ...

    async def embed_batch(self, texts: list[str], *, is_query: bool) -> Sequence[Sequence[float]]: ...


class NodeEmbeddings(Embeddings):
    """The LangChain embeddings that an embedding node builds."""

    def __init__(self, node: BatchEmbedder) -> None:
        self.node = node

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        return await self._embed_texts(texts, is_query=False)

    async def aembed_query(self, text: str) -> list[float]:
        return (await self._embed_texts([text], is_query=True))[0]

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return asyncio.run(self.aembed_documents(texts))

    def embed_query(self, text: str) -> list[float]:
        return asyncio.run(self.aembed_query(text))

    async def _embed_texts(self, texts: list[str], *, is_query: bool) -> list[list[float]]:
        node = self.node
        if node.always_strips_newlines or node.strip_new_lines:
            texts = [text.replace("\n", " ") for text in texts]
        try:
            vectors = list(map(list, await node.embed_batch(texts, is_query=is_query)))
        except OrchestratorError as error:
            raise error.attach_node(node.spec.id, node.title) from error.__cause__
        except Exception as error:
            cause = f"The embedding call failed: {type(error).__name__}: {error}"
            raise RunError(cause, code="model").attach_node(node.spec.id, node.title) from error
        if len(vectors) != len(texts):
            raise RunError(f"The service embedded {len(vectors)} of {len(texts)} texts.").attach_node(
                node.spec.id, node.title
            )
        return vectors


class StubEmbeddings(Embeddings):
    """Bag-of-words vectors, so that a dry run finds the passage that shares the most words with the question."""

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(map(self.embed_query, texts))

    def embed_query(self, text: str) -> list[float]:
        vector = [0.0] * 512
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(word.encode()) % len(vector)] += 1
        return vector


async def embed_all(
    env: Environment, embeddings: Embeddings, texts: Sequence[str], on_progress: Callable[[int], object] = int
) -> Matrix:
    """Return a matrix with one row for each of `texts`. `on_progress` receives the size of each completed batch."""
    if not texts:
        return np.array([], np.float32)
    arguments = embeddings, texts, on_progress
    return await env.policy.call_service(
        lambda: _embed_with_cache(env, *arguments), stub=lambda: _embed_without_cache(*arguments)
    )


async def _embed_without_cache(
    embeddings: Embeddings, texts: Sequence[str], on_progress: Callable[[int], object]
) -> Matrix:
    on_progress(len(texts))
    return np.array(await embeddings.aembed_documents(list(texts)), np.float32)


def _split_batches(texts: Mapping[bytes, str], max_size: int, max_tokens: float) -> Iterator[list[bytes]]:
    """Yield the keys of `texts` in batches. A text's size in UTF-8 is an upper bound on its token count."""
    batch: list[bytes] = []
    batch_tokens = 0
    for key, text in texts.items():
        token_count = len(text.encode(errors="replace"))
        if batch and (len(batch) == max_size or batch_tokens + token_count > max_tokens):
            yield batch
            batch, batch_tokens = [], 0
        batch.append(key)
        batch_tokens += token_count
    if batch:
        yield batch


async def _embed_with_cache(
    env: Environment, embeddings: Embeddings, texts: Sequence[str], on_progress: Callable[[int], object]
) -> Matrix:
    # Each batch is cached on arrival, so that a later failure does not discard vectors that were paid for.
    if isinstance(embeddings, NodeEmbeddings):
        model_key, max_size = embeddings.node.cache_key, min(embeddings.node.batch_size, embeddings.node.max_batch_size)
        max_tokens = embeddings.node.max_batch_tokens
    else:  # A custom object has no stable cache key, so its cached vectors are valid only for its lifetime.
        model_key = env.shared_cache.setdefault(("embeddings", id(embeddings)), (uuid4().hex, embeddings))[0]
        max_size, max_tokens = 512, math.inf
    keys = [sha256(f"{model_key}\0{text}".encode(errors="replace")).digest() for text in texts]
    vectors = await asyncio.to_thread(cache.load_vectors, keys)
    uncached_texts = {key: text for key, text in zip(keys, texts, strict=True) if key not in vectors}
    on_progress(len(texts) - len(uncached_texts))
    batches = _split_batches(uncached_texts, max_size, max_tokens)

    async def embed_batches() -> None:
        for batch in batches:
            rows = np.array(await embeddings.aembed_documents([uncached_texts[key] for key in batch]), np.float32)
            new_vectors = {key: row.tobytes() for key, row in zip(batch, rows, strict=True)}
            vectors.update(new_vectors)
            await asyncio.to_thread(cache.store_vectors, new_vectors, env.settings.limits.vector_cache_mb)
            on_progress(len(batch))

    workers = [asyncio.create_task(embed_batches()) for _ in range(_MAX_CONCURRENT_BATCHES)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    if len(set(map(len, vectors.values()))) > 1:
        raise RunError(
            "The embedding model returned vectors whose dimensions differ from its earlier vectors.",
            "Delete the vector cache.",
        )
    return np.frombuffer(b"".join(vectors[key] for key in keys), np.float32).reshape(len(keys), -1)
