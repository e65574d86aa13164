"""The Milvus vector store."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field

from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.core.types.javascript_values import to_text, try_parse_json_container
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit
from orchestrator.nodes.base.file_access import get_path_requirement, require_bound_path
from orchestrator.nodes.retrieval.api_client import get_optional_key
from orchestrator.nodes.retrieval.stores.base import (
    CHUNK_ID_PREFIX,
    DERIVED_METADATA_KEYS,
    OWNER_METADATA_KEY,
    SERVER_ADDRESS_PATTERN,
    VectorRow,
)
from orchestrator.nodes.retrieval.stores.driver import DriverStore

_ID_FIELD, _TEXT_FIELD, _VECTOR_FIELD = "langchain_primaryid", "langchain_text", "langchain_vector"
_MAX_TEXT_BYTES = 65_535
_EMPTY_VALUES = {"VARCHAR": "", "BOOL": False, "JSON": {}, "ARRAY": []}
"""The value of a field that a chunk's metadata lacks, by data type. It is 0 for the other types."""


@dataclass(frozen=True)
class _Schema:
    """The fields of a collection. Flowise generates integer ids, and creates a field for each metadata key."""

    id_field: str
    text_field: str
    vector_field: str
    metadata_types: Mapping[str, str]
    """The name of the data type of each other field."""
    generates_ids: bool
    is_dynamic: bool
    """Whether a row may have fields that the schema does not declare."""

    @property
    def output_fields(self) -> list[str]:
        return [self.text_field, *self.metadata_types, *(["$meta"] if self.is_dynamic else [])]

    def to_source(self, row: Mapping[str, Any]) -> Source:
        metadata = {
            name: try_parse_json_container(value) if name in self.metadata_types else value
            for name, value in row.items()
            if name not in (self.id_field, self.text_field) and value is not None
        }
        if not metadata.get(OWNER_METADATA_KEY):
            metadata.pop(OWNER_METADATA_KEY, None)
        return Source(row[self.text_field], metadata)

    def to_record(self, row: VectorRow) -> dict[str, Any]:
        metadata = json.loads(json.dumps(row.source.metadata, default=str))
        record = dict(metadata) if self.is_dynamic else {}
        for name, data_type in self.metadata_types.items():
            value = _EMPTY_VALUES.get(data_type, 0) if metadata.get(name) is None else metadata[name]
            record[name] = to_text(value) if data_type == "VARCHAR" else value
        record |= {self.id_field: row.id, self.text_field: row.source.text, self.vector_field: row.vector.tolist()}
        if self.generates_ids:
            del record[self.id_field]
        return record

    def list_unstorable_keys(self, rows: Iterable[VectorRow]) -> list[str]:
        """Return the metadata keys of `rows` that have no field, except those that a loader or a splitter derives."""
        names = {name for row in rows for name, value in row.source.metadata.items() if value is not None}
        unstorable = names - self.metadata_types.keys() - DERIVED_METADATA_KEYS
        return sorted(unstorable & {OWNER_METADATA_KEY} if self.is_dynamic else unstorable)


class Milvus(DriverStore, export=("milvus", "milvusUpsert", "milvusExistingCollection")):
    """A Milvus or Zilliz Cloud collection whose index has the L2 metric."""

    tested = "real"
    extra, driver_module = "milvus", "pymilvus"

    # The client always receives a URL, because for a file name it would start Milvus Lite and write to that path.
    milvus_server_url: str = Field(pattern=SERVER_ADDRESS_PATTERN)
    """The address of the server."""
    milvus_collection: str
    """The name of the collection."""
    milvus_partition: str = "_default"
    """No effect: an upsert writes to the default partition, and a search reads all partitions."""
    milvus_text_field: str = _TEXT_FIELD
    """The field that holds the text, in a collection that has no `langchain_text`."""
    milvus_filter: str = ""
    """A Milvus filter expression that applies to each search."""
    file_upload: bool = False
    """Whether a session's uploads are written to the store, where only that session finds them."""
    secure: bool = False
    """Whether the connection uses TLS."""
    client_pem_path: str = ""
    """The path of the client certificate, if `secure` is true."""
    client_key_path: str = ""
    """The path of the client's private key, if `secure` is true."""
    ca_pem_path: str = ""
    """The path of the CA certificate, if `secure` is true."""
    server_name: str = ""
    """The name in the server's certificate, if `secure` is true."""

    @property
    def stand_in(self) -> str:
        return f"the Milvus collection {self.milvus_collection}"

    @property
    def stores_uploads(self) -> bool:
        return self.file_upload

    @property
    def _certificate_paths(self) -> dict[str, str]:
        """The TLS files by option of the client, which reads `ca_pem_path` only together with a client certificate."""
        paths = {
            "client_pem_path": self.client_pem_path,
            "client_key_path": self.client_key_path,
            "ca_pem_path" if self.client_pem_path else "server_pem_path": self.ca_pem_path,
        }
        return {option: path for option, path in paths.items() if path and self.secure}

    def needs(self) -> Iterable[Need]:
        return *super().needs(), *(get_path_requirement(self, path) for path in self._certificate_paths.values())

    def problems(self) -> Iterable[Problem]:
        yield from super().problems()
        if self.milvus_partition != "_default":
            fix = "As in Flowise, an upsert writes to the default partition and a search reads all partitions."
            yield Problem("unhonoured", "The input milvusPartition has no effect.", fix, fatal=False)

    def get_client_options(self) -> Mapping[str, Any]:
        url = self.milvus_server_url if "://" in self.milvus_server_url else f"http://{self.milvus_server_url}"
        server = urlsplit(self.env.rewrite_host(url))
        default_port = "" if server.port else ":443" if server.scheme == "https" else ":19530"
        return {
            "uri": f"{server.scheme}://{server.netloc}{default_port}",
            "token": get_optional_key(self, "MILVUS_TOKEN", url, "MILVUS_URL") or "",
            "secure": self.secure or server.scheme == "https",
            "server_name": self.server_name if self.secure else "",
            **{option: str(require_bound_path(self, path)) for option, path in self._certificate_paths.items()},
        }

    @property
    def _timeout_seconds(self) -> float:
        return self.env.settings.limits.http_seconds

    def create_client(self, options: Mapping[str, Any]) -> Any:
        return _import_pymilvus().MilvusClient(**options, timeout=self._timeout_seconds)

    def _call_method(self, method: Any, *arguments: Any, **options: Any) -> Any:
        """Call the client's `method` on the collection. Without a timeout, the client would retry for minutes."""
        return method(self.milvus_collection, *arguments, timeout=self._timeout_seconds, **options)

    def _load_collection(self, client: Any) -> _Schema | None:
        """Load the collection into the server's memory and return its schema, or return None if it does not exist."""
        if not self._call_method(client.has_collection):
            return None
        self._call_method(client.load_collection)
        description = self._call_method(client.describe_collection)
        fields = {field["name"]: field for field in description["fields"] if not field.get("is_function_output")}
        types = {name: field["type"].name for name, field in fields.items()}
        id_field = next(name for name, field in fields.items() if field.get("is_primary"))
        text_field = _TEXT_FIELD if _TEXT_FIELD in types else self.milvus_text_field
        vector_fields = [name for name in types if types[name] == "FLOAT_VECTOR"]
        if text_field not in types or not vector_fields:
            cause = f"The collection {self.milvus_collection} needs the field {text_field} and a float vector field."
            raise FlowError(cause, f"Set milvusTextField to one of its fields: {', '.join(types)}.", code="bad-input")
        return _Schema(
            id_field,
            text_field,
            vector_fields[-1],
            {
                name: type_
                for name, type_ in types.items()
                if name not in (id_field, text_field) and "VECTOR" not in type_
            },
            generates_ids=bool(description["auto_id"] or fields[id_field].get("auto_id")),
            is_dynamic=bool(description["enable_dynamic_field"]),
        )

    async def find_nearest(
        self, vector: list[float], k: int, metadata_filter: Mapping[str, Any], owners: list[str]
    ) -> list[SearchHit]:
        conditions = [self.milvus_filter.strip(), *(_build_condition(*item) for item in metadata_filter.items())]

        def search_collection(client: Any) -> list[SearchHit]:
            if not (schema := self._load_collection(client)):
                raise self.create_missing_error()
            if OWNER_METADATA_KEY in schema.metadata_types:
                conditions.append(_build_condition(OWNER_METADATA_KEY, ["", *owners]))
            [hits] = self._call_method(
                client.search,
                [vector],
                anns_field=schema.vector_field,
                limit=k,
                filter=" and ".join(f"({condition})" for condition in conditions if condition),
                output_fields=schema.output_fields,
                search_params={"metric_type": "L2"},
                consistency_level="Session",
            )
            return [SearchHit(schema.to_source(hit["entity"]), 1 / (1 + hit["distance"])) for hit in hits]

        return await self.call_driver(search_collection)

    def convert_similarity(self, cosine: float) -> float:
        return 1 / (3 - 2 * cosine)  # Flowise's score is 1 / (1 + squared distance).

    def _iter_rows(self, client: Any, output_fields: list[str]) -> Iterator[Mapping[str, Any]]:
        options = {"output_fields": output_fields, "consistency_level": "Strong"}
        with closing(self._call_method(client.query_iterator, **options)) as pages:
            while page := pages.next():
                yield from page

    async def list_chunk_ids(self, prefix: str) -> set[str]:
        def read_ids(client: Any) -> set[str]:
            if not (schema := self._load_collection(client)) or schema.generates_ids:
                return set()
            ids = (str(row[schema.id_field]) for row in self._iter_rows(client, [schema.id_field]))
            return {chunk_id for chunk_id in ids if chunk_id.startswith(prefix)}

        return await self.call_driver(read_ids)

    async def find_external_chunks(self, texts: Collection[str]) -> list[Source]:
        def read_sources(client: Any) -> list[Source]:
            if not (schema := self._load_collection(client)):
                return []
            return [
                schema.to_source(row)
                for row in self._iter_rows(client, schema.output_fields)
                if row[schema.text_field] in texts and not str(row[schema.id_field]).startswith(CHUNK_ID_PREFIX)
            ]

        return await self.call_driver(read_sources)

    async def ensure_collection(self, dimensions: int) -> None:
        def create_collection(client: Any) -> None:
            if self._call_method(client.has_collection):
                return
            types = _import_pymilvus().DataType
            schema = client.create_schema(enable_dynamic_field=True)
            schema.add_field(_ID_FIELD, types.VARCHAR, is_primary=True, max_length=36)
            schema.add_field(_TEXT_FIELD, types.VARCHAR, max_length=_MAX_TEXT_BYTES)
            schema.add_field(OWNER_METADATA_KEY, types.VARCHAR, max_length=_MAX_TEXT_BYTES)
            schema.add_field(_VECTOR_FIELD, types.FLOAT_VECTOR, dim=dimensions)
            index_params = client.prepare_index_params()
            index_params.add_index(_VECTOR_FIELD, index_type="AUTOINDEX", metric_type="L2")
            self._call_method(client.create_collection, schema=schema, index_params=index_params)

        await self.call_driver(create_collection)

    async def write_rows(self, rows: Sequence[VectorRow]) -> None:
        def insert_records(client: Any) -> None:
            if not (schema := self._load_collection(client)):
                raise self.create_missing_error()
            if names := schema.list_unstorable_keys(rows):
                cause = f"The collection {self.milvus_collection} has no field for the metadata {', '.join(names)}."
                raise FlowError(cause, "Upsert into a new collection, which accepts any metadata.", code="bad-input")
            self._call_method(
                client.insert if schema.generates_ids else client.upsert, list(map(schema.to_record, rows))
            )

        await self.call_driver(insert_records)

    async def delete_chunks(self, ids: Sequence[str]) -> None:
        await self.call_driver(lambda client: self._call_method(client.delete, ids=list(ids)))

    async def delete_uploads(self, owners: Sequence[str]) -> None:
        def delete_records(client: Any) -> None:
            if (schema := self._load_collection(client)) and OWNER_METADATA_KEY in schema.metadata_types:
                self._call_method(client.delete, filter=_build_condition(OWNER_METADATA_KEY, list(owners)))

        await self.call_driver(delete_records)


def _build_condition(name: str, value: Any) -> str:
    """Return the expression that the field `name` equals `value`, or one of its items if it is a list."""
    if not (name.isascii() and name.isidentifier()):
        raise FlowError(f"The filter's key {name!r} is not a Milvus field name.", "Correct it.", code="bad-input")
    return f"{name} {'in' if isinstance(value, list) else '=='} {json.dumps(value, ensure_ascii=False)}"


@cache
def _import_pymilvus() -> Any:
    """Import the client with python-dotenv disabled, because it would load a `.env` file into `os.environ`."""
    was_set = "PYTHON_DOTENV_DISABLED" in os.environ
    os.environ.setdefault("PYTHON_DOTENV_DISABLED", "1")
    try:
        return import_module("pymilvus")
    finally:
        if not was_set:
            os.environ.pop("PYTHON_DOTENV_DISABLED", None)
