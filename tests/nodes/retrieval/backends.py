"""Vector database backends on loopback.

Each `set_up_*` function returns the inputs of the store node and a function that inserts a chunk in the format that
Flowise writes.
"""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import numpy as np
import pytest

from tests.nodes.retrieval.elasticsearch_backend import set_up_elasticsearch
from tests.nodes.retrieval.milvus_backend import set_up_milvus
from tests.nodes.retrieval.redis_backend import set_up_redis
from tests.nodes.retrieval.weaviate_backend import set_up_weaviate
from tests.support.scripted_model import build_embeddings_response
from tests.support.vendor import VendorResponse


def set_up_faiss(request, monkeypatch):
    import faiss

    def insert_chunk(text, metadata, vector):
        index = faiss.IndexFlatL2(len(vector))
        index.add(np.array([vector], np.float32))
        Path("index").mkdir()
        faiss.write_index(index, "index/faiss.index")
        Path("index/docstore.json").write_text(
            json.dumps([[["x", {"pageContent": text, "metadata": metadata}]], {0: "x"}])
        )

    return {"basePath": "/index"}, insert_chunk


def set_up_qdrant(request, monkeypatch):
    """Serve Qdrant's embedded engine, and validate each request with the REST models of its client."""
    from qdrant_client import QdrantClient, models

    client, vendor = QdrantClient(":memory:"), request.getfixturevalue("vendor")
    request.addfinalizer(client.close)

    def execute_operation(method, path, body):
        match method, path:
            case "PUT", "":
                return client.create_collection("c", models.CreateCollection(**body).vectors)
            case "GET", "":
                return {}
            case "PUT", "/index":
                return bool(models.CreateFieldIndex(**body))
            case "PUT", "/points":
                return client.upsert("c", models.PointsList(**body).points).model_dump(mode="json")
            case "POST", "/points/delete":
                selector = models.FilterSelector if "filter" in body else models.PointIdsList
                return client.delete("c", selector(**body)).model_dump(mode="json")
            case "POST", "/points/scroll":
                points, next_offset = client.scroll("c", **models.ScrollRequest(**body).model_dump(exclude_none=True))
                return {"points": [point.model_dump(mode="json") for point in points], "next_page_offset": next_offset}
            case "POST", "/points/query":
                return client.query_batch_points("c", [models.QueryRequest(**body)])[0].model_dump(mode="json")
        raise AssertionError(path)

    def handle_request(http_request):
        path = http_request.path.removeprefix("/collections/c")
        if not client.collection_exists("c") and (http_request.method, path) != ("PUT", ""):
            return VendorResponse({"status": {"error": "Collection `c` doesn't exist!"}}, 404)
        return {"result": execute_operation(http_request.method, path, http_request.body and http_request.json)}

    def insert_chunk(text, metadata, vector):
        execute_operation("PUT", "", {"vectors": {"size": len(vector), "distance": "Cosine"}})
        point = {"id": str(uuid4()), "vector": vector, "payload": {"content": text, "metadata": metadata}}
        execute_operation("PUT", "/points", {"points": [point]})

    vendor.set_responses(handle_request)
    return {"qdrantServerUrl": vendor.url, "qdrantCollection": "c"}, insert_chunk


@contextmanager
def run_chroma_server(directory):
    if not (executable := shutil.which("chroma", path=Path(sys.executable).parent)):
        pytest.skip("chromadb is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [executable, "run", "--path", directory, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def set_up_chroma(request, monkeypatch):
    import httpx

    url, name = request.getfixturevalue("chroma_server"), uuid4().hex

    def insert_chunk(text, metadata, vector):
        collections = f"{url}/api/v2/tenants/default_tenant/databases/default_database/collections"
        collection = httpx.post(collections, json={"name": name}).json()
        record = {"ids": [str(uuid4())], "embeddings": [vector], "documents": [text], "metadatas": [metadata]}
        httpx.post(f"{collections}/{collection['id']}/add", json=record).raise_for_status()

    return {"chromaURL": url, "collectionName": name}, insert_chunk


def set_up_postgres(request, monkeypatch):
    import psycopg

    url = urlsplit(request.getfixturevalue("postgres"))
    for name, value in {
        "PGHOST": url.hostname,
        "PGPORT": url.port,
        "PGUSER": url.username,
        "PGPASSWORD": url.password,
    }.items():
        monkeypatch.setenv(name, str(value))

    def insert_chunk(text, metadata, vector):
        with psycopg.connect(url.geturl()) as connection:
            connection.execute("""CREATE EXTENSION vector; CREATE TABLE documents
                (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), "pageContent" text, metadata jsonb,
                embedding vector)""")
            connection.execute(
                "INSERT INTO documents VALUES (DEFAULT, %s, %s, %s)", [text, json.dumps(metadata), str(vector)]
            )

    return {"host": url.hostname, "port": url.port, "database": url.path[1:]}, insert_chunk


def _matches_filter(metadata, metadata_filter):
    def matches_condition(name, condition):
        if name in ("$and", "$or"):
            return (all if name == "$and" else any)(_matches_filter(metadata, part) for part in condition)
        [(operator, value)] = condition.items() if isinstance(condition, dict) else [("$eq", condition)]
        return (
            (name in metadata) == value
            if operator == "$exists"
            else metadata.get(name) in np.atleast_1d(value).tolist()
        )

    return all(matches_condition(*item) for item in metadata_filter.items())


def set_up_pinecone(request, monkeypatch):
    vendor, records = request.getfixturevalue("vendor"), {}
    monkeypatch.setenv("PINECONE_CONTROLLER_HOST", vendor.url)
    monkeypatch.setenv("PINECONE_API_KEY", "pinecone-key")

    def handle_request(http_request):
        assert http_request.headers["api-key"] == "pinecone-key"
        assert http_request.headers["x-pinecone-api-version"] == "2026-10"
        if http_request.path == "/indexes/i":
            dimension = len(build_embeddings_response({"input": ["a"]})["data"][0]["embedding"])
            field = {"type": "dense_vector", "metric": "cosine", "dimension": dimension}
            return {"host": urlsplit(vendor.url).netloc, "schema": {"fields": {"embedding": field}}}
        params = http_request.query or http_request.json
        assert params["namespace"] == "n"
        match http_request.path:
            case "/vectors/upsert":
                assert not any(
                    isinstance(value, dict) for row in params["vectors"] for value in row["metadata"].values()
                )
                records.update((row["id"], row) for row in params["vectors"])
            case "/vectors/delete":
                for key in params.get("ids") or [
                    key for key in records if _matches_filter(records[key]["metadata"], params["filter"])
                ]:
                    del records[key]
            case "/vectors/list":
                ids = [
                    key
                    for key in sorted(records)
                    if key.startswith(params["prefix"]) and key > params.get("paginationToken", "")
                ]
                return {"vectors": [{"id": key} for key in ids[:2]]} | (
                    {"pagination": {"next": ids[1]}} if ids[2:] else {}
                )
            case "/query":
                rows = [row for row in records.values() if _matches_filter(row["metadata"], params.get("filter", {}))]
                scored = [row | {"score": float(np.dot(row["values"], params["vector"]))} for row in rows]
                return {"matches": sorted(scored, key=lambda row: -row["score"])[: params["topK"]]}
        return {}

    def insert_chunk(text, metadata, vector):
        records["x"] = {"id": "x", "values": vector, "metadata": metadata | {"text": text}}

    vendor.set_responses(handle_request)
    return {"pineconeIndex": "i", "pineconeNamespace": "n"}, insert_chunk


def set_up_mongodb(request, monkeypatch):
    """Replace the MongoDB client with a fake, because vector search requires Atlas."""
    records = {}

    class Client(dict):
        def close(self):
            pass

    class Collection:
        def insert_many(self, rows):
            records.update((row["_id"], row) for row in rows)

        def find(self, metadata_filter, _):
            if "_id" not in metadata_filter:
                return [row for row in records.values() if _matches_filter(row, metadata_filter)]
            return [
                row
                for key, row in records.items()
                if metadata_filter["_id"]["$gte"] <= key <= metadata_filter["_id"]["$lte"]
            ]

        def delete_many(self, metadata_filter):
            for key in metadata_filter["_id"]["$in"]:
                del records[key]

        def aggregate(self, stages):
            search = stages[0]["$vectorSearch"]
            rows = [dict(row) for row in records.values() if _matches_filter(row, search.get("filter", {}))]
            scored = [row | {"_score": (1 + np.dot(row[search["path"]], search["queryVector"])) / 2} for row in rows]
            return sorted(scored, key=lambda row: -row["_score"])[: search["limit"]]

    def insert_chunk(text, metadata, vector):
        records["x"] = {"_id": "x", "text": text, "embedding": vector, **metadata}

    monkeypatch.setenv("MONGODB_URI", "mongodb://scripted")
    monkeypatch.setattr("pymongo.MongoClient", lambda **_: Client(d={"c": Collection()}))
    return {"databaseName": "d", "collectionName": "c", "indexName": "i"}, insert_chunk


def set_up_supabase(request, monkeypatch):
    """Serve a fake PostgREST API for a table that does not generate ids."""
    vendor, records = request.getfixturevalue("vendor"), []
    monkeypatch.setenv("SUPABASE_URL", vendor.url)
    monkeypatch.setenv("SUPABASE_API_KEY", "supabase-key")

    def matches_condition(row, condition):
        key, (operator, _, value) = row["metadata"].get("chunkId"), condition.partition(".")
        return (
            not key
            if operator == "is"
            else key and (key.startswith(value[:-1]) if operator == "like" else key in value)
        )

    def handle_request(http_request):
        assert http_request.headers["apikey"] == "supabase-key"
        match http_request.method, http_request.path.removeprefix("/rest/v1/"):
            case "POST", "rpc/match":
                rows = [row for row in records if _matches_filter(row["metadata"], http_request.json["filter"])]
                scored = [
                    row | {"similarity": np.dot(row["embedding"], http_request.json["query_embedding"])} for row in rows
                ]
                return sorted(scored, key=lambda row: -row["similarity"])[: http_request.json["match_count"]]
            case "POST", "t":
                if "id" not in http_request.json[0]:
                    return VendorResponse({"code": "23502"}, 400)
                records.extend(http_request.json)
            case "DELETE", "t":
                records[:] = [
                    row for row in records if not matches_condition(row, http_request.query["metadata->>chunkId"])
                ]
            case "GET", "t":
                rows = [
                    row | row["metadata"]
                    for row in records
                    if matches_condition(row, http_request.query["metadata->>chunkId"])
                ]
                return rows[int(http_request.query["offset"]) :][:2]
        return VendorResponse("", 201)

    def insert_chunk(text, metadata, vector):
        records.append({"id": "x", "content": text, "metadata": metadata, "embedding": vector})

    vendor.set_responses(handle_request)
    return {"supabaseProjUrl": vendor.url, "tableName": "t", "queryName": "match"}, insert_chunk


BACKENDS = {
    "supabase": set_up_supabase,
    "faiss": set_up_faiss,
    "qdrant": set_up_qdrant,
    "chroma": set_up_chroma,
    "postgres": set_up_postgres,
    "pinecone": set_up_pinecone,
    "mongoDBAtlas": set_up_mongodb,
    "redis": set_up_redis,
    "elasticsearch": set_up_elasticsearch,
    "weaviate": set_up_weaviate,
    "milvus": set_up_milvus,
}
DRIVER_STORES = ("redis", "elasticsearch", "weaviate", "milvus")
SLOW_BACKENDS = {"qdrant", "chroma", "postgres", "mongoDBAtlas", *DRIVER_STORES}


def build_store_params(names):
    return [pytest.param(name, marks=[pytest.mark.slow] if name in SLOW_BACKENDS else []) for name in names]


def parametrize_stores(*types):
    return pytest.mark.parametrize("store", build_store_params(types), indirect=True)


def get_counts(response):
    return response["numAdded"], response["numSkipped"], response["numDeleted"]
