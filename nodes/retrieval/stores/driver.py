"""The base class of the vector stores that use a vendor's synchronous client."""

import asyncio
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from threading import Lock
from typing import Any, ClassVar

from orchestrator.core.types.errors import FlowError, OrchestratorError, RunError
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.retrieval.stores.base import VectorStore


class _SharedClient:
    """A client that is created on first use, and closed when its flow is garbage-collected."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._client: Any = None

    def get_or_create(self, create_client: Callable[[], Any]) -> Any:
        with self._lock:
            if self._client is None:
                self._client = create_client()
                weakref.finalize(self, self._client.close)
            return self._client


class DriverStore(VectorStore):
    """A vector store whose calls run in a thread, on one client for each flow and server."""

    extra: ClassVar[str]
    driver_module: ClassVar[str]
    """The top-level module that `extra` installs."""

    @abstractmethod
    def get_client_options(self) -> Mapping[str, Any]:
        """Return the argument of `create_client`. The values are hashable, and identify the client."""

    @abstractmethod
    def create_client(self, options: Mapping[str, Any]) -> Any:
        """Return a thread-safe client that has a `close` method."""

    def needs(self) -> Iterable[Need]:
        return [self.get_extra_requirement(self.extra, self.driver_module)]

    async def call_driver[T](self, operation: Callable[[Any], T]) -> T:
        """Return the result of `operation(client)`, and convert an exception of the driver to a `RunError`."""
        options = self.get_client_options()
        # The cache is the flow's, because overrides create new instances of this node.
        client = self.env.shared_cache.setdefault((self.extra, *options.items()), _SharedClient())
        try:
            return await asyncio.to_thread(lambda: operation(client.get_or_create(lambda: self.create_client(options))))
        except OrchestratorError:
            raise
        except Exception as error:
            cause = f"A request to {self.stand_in} failed: {type(error).__name__}: {error}"
            raise RunError(cause, "Check the server's address and credentials, and the node's inputs.") from error

    def create_missing_error(self) -> FlowError:
        """Return the error of a search in a collection that does not exist."""
        return FlowError(
            f"The server lacks {self.stand_in}.", "Fill it with `orchestrator upsert`.", code="empty-store"
        )
