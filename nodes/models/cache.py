"""Cache nodes for model replies and embeddings."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import Problem
from orchestrator.core.types.fields import Wired
from orchestrator.nodes.base.node import Component

if TYPE_CHECKING:
    from langchain_core.caches import BaseCache


class InMemoryCache(Component, export="inMemoryCache"):
    """Answers a repeated prompt from the model's last 1,000 replies, while the flow stays loaded."""

    async def build(self, ctx: Context) -> BaseCache | None:
        from langchain_core import caches

        return caches.InMemoryCache(maxsize=1000)


class ExternalCache(InMemoryCache, export=("redisCache", "upstashRedisCache", "momentoCache")):
    """Behaves like `inMemoryCache` and uses no server. With a time to live, it caches nothing."""

    ttl: float | None = None
    """The time to live. If it is set, nothing is cached."""

    def problems(self) -> Iterable[Problem]:
        detail = "The input ttl is set, so no reply is cached." if self.ttl else "Replies are cached in this process."
        yield Problem("unhonoured", "The cache server is not used.", detail, fatal=False)

    async def build(self, ctx: Context) -> BaseCache | None:
        return None if self.ttl else await super().build(ctx)


class EmbeddingCache(Component, export=("inMemoryEmbeddingCache", "redisEmbeddingsCache")):
    """Returns its embeddings unchanged, because every passage's vector is already cached on disk."""

    embeddings: Wired[Any]
    """The embedding model."""

    async def build(self, ctx: Context) -> Any:
        return self.embeddings
