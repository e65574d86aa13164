"""Milvus Lite, served on loopback."""

import json

import pytest


def set_up_milvus(request, monkeypatch):
    monkeypatch.setenv("PYTHON_DOTENV_DISABLED", "1")
    manager = pytest.importorskip("milvus_lite.server_manager").ServerManager()
    from pymilvus import DataType, MilvusClient

    url = manager.start_and_get_uri(str(request.getfixturevalue("tmp_path") / "milvus.db"))
    request.addfinalizer(manager.release_all)

    def insert_chunk(text, metadata, vector):
        """Create the collection as Flowise does, with generated ids and a field for each metadata key."""
        fields = {name: value if isinstance(value, str) else json.dumps(value) for name, value in metadata.items()}
        client, schema = MilvusClient(url), MilvusClient.create_schema()
        schema.add_field("langchain_primaryid", DataType.INT64, is_primary=True, auto_id=True)
        schema.add_field("langchain_vector", DataType.FLOAT_VECTOR, dim=len(vector))
        for name in ("langchain_text", *fields):
            schema.add_field(name, DataType.VARCHAR, max_length=100)
        index_params = client.prepare_index_params()
        index_params.add_index("langchain_vector", "HNSW", metric_type="L2", params={"M": 8, "efConstruction": 64})
        client.create_collection("docs", schema=schema, index_params=index_params)
        client.insert("docs", [{"langchain_text": text, "langchain_vector": vector, **fields}])
        client.close()

    return {"milvusServerUrl": url, "milvusCollection": "docs"}, insert_chunk
