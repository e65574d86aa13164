"""The Weaviate vector store."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, Literal
from urllib.parse import urlsplit
from uuid import UUID

from pydantic import Field

from orchestrator.core.types.errors import FlowError, RunError
from orchestrator.core.types.fields import Json
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit
from orchestrator.nodes.base.documents import flatten_metadata
from orchestrator.nodes.retrieval.api_client import get_optional_key
from orchestrator.nodes.retrieval.stores.base import (
    CHUNK_ID_PREFIX,
    OWNER_METADATA_KEY,
    SERVER_ADDRESS_PATTERN,
    VectorRow,
    get_id_range,
)
from orchestrator.nodes.retrieval.stores.driver import DriverStore
from orchestrator.nodes.retrieval.stores.weaviate_filters import convert_filter

_CLOUD_DOMAINS = (".weaviate.cloud", ".weaviate.network")
_HTTP_PORT, _GRPC_PORT = 8080, 50051
_RESERVED_PROPERTIES = {"id", "_id", "_additional", "vector"}
_PAGE_SIZE = 1000


class Weaviate(DriverStore, export=("weaviate", "weaviateUpsert", "weaviateExistingIndex")):
    """A Weaviate collection."""

    tested = "wire"
    extra = driver_module = "weaviate"

    weaviate_connection_type: Literal["cloud", "local", "custom"] | None = None
    """The kind of deployment. By default, a Weaviate Cloud host is recognized by its domain."""
    weaviate_scheme: Literal["http", "https"] | None = None
    """Legacy: the URL scheme in an export that predates `weaviateConnectionType`."""
    weaviate_host: str = Field("localhost", pattern=SERVER_ADDRESS_PATTERN)
    """The address of the HTTP API."""
    weaviate_http_secure: bool = False
    """Whether a `custom` connection uses HTTPS."""
    weaviate_grpc_host: str = Field("", pattern=SERVER_ADDRESS_PATTERN)
    """The address of the gRPC API. The default is the HTTP host, with port 50051."""
    weaviate_grpc_secure: bool = False
    """Whether a `custom` connection uses TLS for gRPC."""
    weaviate_index: str
    """The name of the collection."""
    weaviate_text_key: str = "text"
    """The property that holds the text."""
    weaviate_metadata_keys: Json[list[str]] = []
    """The properties to return as metadata. The default is all properties."""
    filter: Json[dict[str, Any]] = Field({}, alias="weaviateFilter")

    @property
    def stand_in(self) -> str:
        return f"the Weaviate collection {self.weaviate_index}"

    @property
    def _is_cloud(self) -> bool:
        if self.weaviate_connection_type:
            return self.weaviate_connection_type == "cloud"
        return self.weaviate_host.rstrip("/").endswith(_CLOUD_DOMAINS)

    @property
    def _server_url(self) -> str:
        """The origin of the HTTP API, to which the settings bind the API key."""
        is_secure = {
            None: self._is_cloud or self.weaviate_scheme == "https",
            "cloud": True,
            "local": False,
            "custom": self.weaviate_http_secure,
        }[self.weaviate_connection_type]
        return _build_url(self.weaviate_host, is_secure=is_secure)

    def _get_api_key(self, url: str) -> str | None:
        return get_optional_key(self, "WEAVIATE_API_KEY", url, "WEAVIATE_URL")

    def _get_key_requirement(self) -> Need:
        url = self._server_url
        fix = f"Set WEAVIATE_API_KEY, and set WEAVIATE_URL to {url}."
        return Need("credential", f"for {url}", bool(self._get_api_key(url)), fix)

    def needs(self) -> Iterable[Need]:
        yield from super().needs()
        if self._is_cloud:
            yield self._get_key_requirement()

    def get_client_options(self) -> Mapping[str, Any]:
        http_url = self._server_url
        http, api_key = urlsplit(self.env.rewrite_host(http_url)), self._get_api_key(http_url)
        if self._is_cloud:
            if not api_key:
                raise FlowError.from_problems([self._get_key_requirement().to_problem()])
            return {"cluster_url": http.netloc, "auth_credentials": api_key}
        grpc_url = self._get_grpc_url()
        # The client sends the key to both servers, and a flow may name any host for gRPC.
        if api_key and urlsplit(grpc_url).hostname != urlsplit(http_url).hostname and not self._get_api_key(grpc_url):
            requirement = self.get_setting_requirement("credentials", grpc_url, "WEAVIATE_API_KEY", met=False)
            raise FlowError.from_problems([requirement.to_problem()])
        grpc = urlsplit(self.env.rewrite_host(grpc_url))
        scheme_port = 443 if http.scheme == "https" else 80
        return {
            "http_host": _get_host(http.netloc),
            "http_port": http.port or (scheme_port if self.weaviate_connection_type is None else _HTTP_PORT),
            "http_secure": http.scheme == "https",
            "grpc_host": _get_host(grpc.netloc),
            "grpc_port": grpc.port or _GRPC_PORT,
            "grpc_secure": grpc.scheme == "https",
            "auth_credentials": api_key,
        }

    def _get_grpc_url(self) -> str:
        http = urlsplit(self._server_url)
        address = self.weaviate_grpc_host or _get_host(http.netloc)
        if self.weaviate_connection_type == "local":  # Flowise takes only the port from `weaviate_grpc_host`.
            port = urlsplit(_build_url(address, is_secure=False)).port or _GRPC_PORT
            return f"http://{_get_host(http.netloc)}:{port}"
        is_secure = self.weaviate_grpc_secure if self.weaviate_connection_type else http.scheme == "https"
        return _build_url(address, is_secure=is_secure)

    def create_client(self, options: Mapping[str, Any]) -> Any:
        import weaviate
        from weaviate.classes.init import AdditionalConfig, Timeout

        seconds = self.env.settings.limits.http_seconds
        config = AdditionalConfig(timeout=Timeout(init=seconds, query=seconds, insert=seconds))
        connect = weaviate.connect_to_weaviate_cloud if self._is_cloud else weaviate.connect_to_custom
        # The initial checks would request the client's latest version from PyPI.
        return connect(**options, additional_config=config, skip_init_checks=True)

    async def find_nearest(
        self, vector: list[float], k: int, metadata_filter: Mapping[str, Any], owners: list[str]
    ) -> list[SearchHit]:
        def search_collection(client: Any) -> list[Any]:
            from weaviate.exceptions import WeaviateQueryError

            filters = convert_filter(metadata_filter) if metadata_filter else None
            query = client.collections.use(self.weaviate_index).query
            try:
                return list(query.near_vector(vector, limit=k, filters=filters, return_metadata=["distance"]).objects)
            except WeaviateQueryError:
                if client.collections.exists(self.weaviate_index):
                    raise
                raise self.create_missing_error() from None

        return [
            SearchHit(self._to_source(item, self.weaviate_metadata_keys), 1 - item.metadata.distance)
            for item in await self.call_driver(search_collection)
        ]

    def _to_source(self, item: Any, metadata_keys: Collection[str] = ()) -> Source:
        """Convert an object. If there are `metadata_keys`, omit its other properties, except the owner."""
        properties = json.loads(json.dumps(item.properties, default=str))  # This converts dates and UUIDs to strings.
        text = properties.pop(self.weaviate_text_key, None) or ""
        names = (*metadata_keys, OWNER_METADATA_KEY) if metadata_keys else properties
        return Source(str(text), {name: properties[name] for name in names if properties.get(name) is not None})

    def _iter_objects(self, client: Any, **options: Any) -> Iterator[Any]:
        """Yield the objects of the collection in the order of their ids."""
        if client.collections.exists(self.weaviate_index):
            yield from client.collections.use(self.weaviate_index).iterator(cache_size=_PAGE_SIZE, **options)

    async def list_chunk_ids(self, prefix: str) -> set[str]:
        def read_ids(client: Any) -> set[str]:
            preceding_id = UUID(int=UUID(get_id_range(prefix)[0]).int - 1)
            ids = (str(item.uuid) for item in self._iter_objects(client, after=preceding_id, return_properties=[]))
            return set(takewhile(lambda chunk_id: chunk_id.startswith(prefix), ids))

        return await self.call_driver(read_ids)

    async def find_external_chunks(self, texts: Collection[str]) -> list[Source]:
        return await self.call_driver(
            lambda client: [
                source
                for item in self._iter_objects(client)
                if not str(item.uuid).startswith(CHUNK_ID_PREFIX) and (source := self._to_source(item)).text in texts
            ]
        )

    def to_stored_metadata(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        return {_to_property_name(name): value for name, value in flatten_metadata(metadata).items()}

    async def ensure_collection(self, dimensions: int) -> None:
        def create_collection(client: Any) -> None:
            if not client.collections.exists(self.weaviate_index):
                client.collections.create(self.weaviate_index)

        await self.call_driver(create_collection)

    async def write_rows(self, rows: Sequence[VectorRow]) -> None:
        def insert_objects(client: Any) -> Any:
            from weaviate.classes.data import DataObject

            objects: list[Any] = [
                DataObject(
                    self.to_stored_metadata(source.metadata) | {self.weaviate_text_key: source.text},
                    uuid=chunk_id,
                    vector=vector.tolist(),
                )
                for chunk_id, source, vector in rows
            ]
            return client.collections.use(self.weaviate_index).data.insert_many(objects)

        if errors := list((await self.call_driver(insert_objects)).errors.values()):
            cause = f"Weaviate rejected {len(errors)} of {len(rows)} chunks: {errors[0].message}"
            raise RunError(cause, f"Check the schema of {self.weaviate_index}, or upsert into a new collection.")

    async def delete_chunks(self, ids: Sequence[str]) -> None:
        def delete_objects(client: Any) -> None:
            from weaviate.classes.query import Filter

            client.collections.use(self.weaviate_index).data.delete_many(Filter.by_id().contains_any(ids))

        await self.call_driver(delete_objects)


def _build_url(address: str, *, is_secure: bool) -> str:
    return address.rstrip("/") if "://" in address else f"{'https' if is_secure else 'http'}://{address.rstrip('/')}"


def _get_host(authority: str) -> str:
    """Return `authority` without its port. An IPv6 address keeps its brackets."""
    return re.sub(r":\d+$", "", authority)


def _to_property_name(name: str) -> str:
    """Return the property that stores the metadata key `name`. Weaviate lowercases the first letter."""
    name = re.sub(r"\W", "_", name[:1].lower() + name[1:], flags=re.ASCII)
    return f"metadata_{name}" if name in _RESERVED_PROPERTIES or name[:1].isdigit() else name
