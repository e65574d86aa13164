"""A fake Weaviate server with one collection. It serves the schema over HTTP, and data with the vendor's gRPC stubs."""

import re
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID, uuid4

import numpy as np

from tests.support.vendor import VendorResponse


def _matches_filter(properties, condition):
    operator = condition.Operator.Name(condition.operator).removeprefix("OPERATOR_")
    if operator in ("AND", "OR", "NOT"):
        results = [_matches_filter(properties, operand) for operand in condition.filters]
        return {"AND": all(results), "OR": any(results), "NOT": not all(results)}[operator]
    actual, expected = properties.get(condition.target.property), getattr(condition, condition.WhichOneof("test_value"))
    if operator == "CONTAINS_ANY":
        return actual in expected.values
    return actual is not None and actual > expected if operator == "GREATER_THAN" else actual == expected


class FakeWeaviate:
    def __init__(self):
        self.exists, self.objects, self.authorizations = False, {}, []

    def handle_http_request(self, request):
        match request.method, request.path:
            case "GET", "/v1/meta":
                return {"version": "1.35.0"}
            case "POST", "/v1/schema":
                assert not self.exists
                self.exists = True
                return request.json
            case "GET", "/v1/schema/Docs" if self.exists:
                return {"class": "Docs"}
        return VendorResponse({}, 404)

    def search_objects(self, request, context):
        import grpc
        from weaviate.proto.v1 import search_get_pb2

        self.authorizations.append(dict(context.invocation_metadata()).get("authorization"))
        if not self.exists or request.collection != "Docs":
            context.abort(grpc.StatusCode.UNKNOWN, f"could not find class {request.collection} in schema")
        assert not (request.after and request.HasField("filters")), "A cursor excludes filters."
        near = request.near_vector
        vector = np.frombuffer(near.vectors[0].vector_bytes if near.vectors else near.vector_bytes, "<f4")
        rows = sorted(
            (1 - float(embedding @ vector) if len(vector) else 0, key, properties)
            for key, (properties, embedding) in self.objects.items()
            if key > request.after and (not request.HasField("filters") or _matches_filter(properties, request.filters))
        )
        returns_all = request.properties.return_all_nonref_properties or not request.HasField("properties")
        reply = search_get_pb2.SearchReply()
        for distance, key, properties in rows[: request.limit]:
            metadata = {"id_as_bytes": UUID(key).bytes, "distance": distance, "distance_present": True}
            result = reply.results.add(metadata=metadata)
            # An object has every property of the schema, and those that it does not set are null.
            names = {name for other_properties, _ in self.objects.values() for name in other_properties}
            for name in names if returns_all else ():
                kind = {str: "text_value", float: "number_value"}.get(type(properties.get(name)), "null_value")
                setattr(result.properties.non_ref_props.fields[name], kind, properties.get(name, 0))
        return reply

    def insert_objects(self, request, context):
        from weaviate.proto.v1 import batch_pb2

        reply = batch_pb2.BatchObjectsReply()
        for index, item in enumerate(request.objects):
            properties, vector = dict(item.properties.non_ref_properties), np.frombuffer(item.vector_bytes, "<f4")
            if not all(re.fullmatch(r"(?!(id|_id|_additional)$)[_a-z][_0-9A-Za-z]*", name) for name in properties):
                reply.errors.add(index=index, error="invalid property name")
            elif any(len(embedding) != len(vector) for _, embedding in self.objects.values()):
                reply.errors.add(index=index, error="new node has a vector with different dimensions")
            else:
                self.objects[item.uuid] = properties, vector
        return reply

    def delete_objects(self, request, context):
        from weaviate.proto.v1 import batch_delete_pb2

        for key in [key for key in self.objects if _matches_filter({"_id": key}, request.filters)]:
            del self.objects[key]
        return batch_delete_pb2.BatchDeleteReply()


def set_up_weaviate(request, monkeypatch):
    import grpc
    from weaviate.proto.v1 import weaviate_pb2_grpc

    fake, vendor, servicer = FakeWeaviate(), request.getfixturevalue("vendor"), weaviate_pb2_grpc.WeaviateServicer()
    vendor.set_responses(fake.handle_http_request)
    servicer.Search, servicer.BatchObjects = fake.search_objects, fake.insert_objects
    servicer.BatchDelete = fake.delete_objects
    server = grpc.server(ThreadPoolExecutor(1))
    weaviate_pb2_grpc.add_WeaviateServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    request.addfinalizer(lambda: server.stop(None))

    def insert_chunk(text, metadata, vector):
        fake.exists = True
        fake.objects[str(uuid4())] = metadata | {"text": text}, np.array(vector, "<f4")

    insert_chunk.authorizations = fake.authorizations
    hosts = {"weaviateHost": vendor.url.removeprefix("http://"), "weaviateGrpcHost": f"127.0.0.1:{port}"}
    return {"weaviateConnectionType": "custom", "weaviateIndex": "Docs", **hosts}, insert_chunk
