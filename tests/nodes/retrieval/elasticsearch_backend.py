"""A fake Elasticsearch 8 server with one index, which enforces the documented rules of the APIs that it serves."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np

_SHARDS = {"total": 1, "successful": 1, "skipped": 0}
_SCROLL_PAGE_SIZE = 2


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.authorizations.append(self.headers["authorization"])
        if "compatible-with=8" in self.headers["accept"]:
            lines = list(map(json.loads, body.splitlines()))
            status, reply = self.server.execute_request(self.command, url.path, dict(parse_qsl(url.query)), lines)
        else:
            status, reply = 400, {"error": {"type": "media_type_header_exception"}}
        content = b"" if self.command == "HEAD" else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("X-Elastic-Product", "Elasticsearch")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_HEAD = do_POST = do_PUT = do_DELETE = handle_request

    def log_message(self, *_):
        pass


def _matches_query(document, query):
    """Evaluate `query` under dynamic mapping, which analyses a string and stores it whole in `keyword`."""
    if "bool" in query:
        return any(_matches_query(document, clause) for clause in query["bool"]["should"])
    [(path, expected)] = query["term"].items()
    value = document["metadata"].get(path.split(".")[1])
    if path.endswith(".keyword"):
        return isinstance(value, str) and value == expected
    return expected in re.findall(r"[\w.]+", value.lower()) if isinstance(value, str) else value == expected


def _build_hit(key, document, source_fields):
    return {"_id": key} | ({"_source": {name: document[name] for name in source_fields}} if source_fields else {})


class FakeElasticsearch(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.dimensions, self.documents, self.authorizations = None, {}, []
        self._searchable, self._scroll_hits = {}, []

    def execute_request(self, method, path, params, lines):
        match method, path:
            case "PUT", "/docs":
                field = lines[0]["mappings"]["properties"]["embedding"]
                assert (self.dimensions, field["type"], field["similarity"]) == (None, "dense_vector", "l2_norm")
                self.dimensions = field["dims"]
            case _ if self.dimensions is None:
                return 404, {"error": {"type": "index_not_found_exception"}}
            case "PUT", "/docs/_bulk":
                return 200, self._execute_bulk(iter(lines), refresh=params.get("refresh") == "true")
            case "POST", "/docs/_search" if "scroll" in params:
                self._scroll_hits = [_build_hit(*item, lines[0]["_source"]) for item in self._searchable.items()]
                return 200, self._read_scroll_page()
            case "POST", "/_search/scroll":
                return 200, self._read_scroll_page()
            case "POST", "/docs/_search":
                return 200, {"hits": {"hits": self._search_index(**lines[0])}}
            case _:
                assert (method, path) in [("HEAD", "/docs"), ("DELETE", "/_search/scroll")]
        return 200, {}

    def _read_scroll_page(self):
        page, self._scroll_hits = self._scroll_hits[:_SCROLL_PAGE_SIZE], self._scroll_hits[_SCROLL_PAGE_SIZE:]
        return {"_scroll_id": "scroll", "_shards": _SHARDS, "hits": {"hits": page}}

    def _execute_bulk(self, lines, *, refresh):
        items = []
        for line in lines:
            [(action, target)] = line.items()
            if action == "delete":
                del self.documents[target["_id"]]
            elif len((document := next(lines))["embedding"]) == self.dimensions:
                self.documents[target["_id"]] = document
            else:
                target["error"] = {"reason": "The field [embedding] has a different number of dimensions"}
            items.append({action: target})
        if refresh:
            self._searchable = dict(self.documents)
        return {"items": items}

    def _search_index(self, knn, size, _source):
        assert knn["k"] <= knn["num_candidates"] <= 10_000
        hits = [
            _build_hit(key, document, _source)
            | {"_score": 1 / (1 + np.sum(np.subtract(document[knn["field"]], knn["query_vector"]) ** 2))}
            for key, document in self._searchable.items()
            if all(_matches_query(document, query) for query in knn.get("filter", ()))
        ]
        return sorted(hits, key=lambda hit: -hit["_score"])[: min(size, knn["k"])]


def set_up_elasticsearch(request, monkeypatch):
    server = FakeElasticsearch()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    request.addfinalizer(server.server_close)
    request.addfinalizer(server.shutdown)
    monkeypatch.setenv("ELASTICSEARCH_URL", f"http://127.0.0.1:{server.server_port}")

    def insert_chunk(text, metadata, vector):
        server.dimensions = len(vector)
        lines = [{"index": {"_id": "x"}}, {"text": text, "metadata": metadata, "embedding": vector}]
        server.execute_request("PUT", "/docs/_bulk", {"refresh": "true"}, lines)

    insert_chunk.authorizations = server.authorizations
    return {"indexName": "docs"}, insert_chunk
