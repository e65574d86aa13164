"""A Redis server with the search module.

It is a fake that speaks RESP2, unless `REDIS_SEARCH_URL` names a real server, whose data the tests delete.
"""

import json
import os
import re
import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer

import numpy as np


class CommandError(Exception):
    pass


def _encode_reply(value):
    match value:
        case None:
            return b"$-1\r\n"
        case CommandError():
            return f"-{value}\r\n".encode()
        case int():
            return b":%d\r\n" % value
        case bytes():
            return b"$%d\r\n%s\r\n" % (len(value), value)
    return b"*%d\r\n" % len(value) + b"".join(map(_encode_reply, value))


class _Handler(StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        while header := self.rfile.readline():
            words = [self.rfile.read(int(self.rfile.readline()[1:]) + 2)[:-2] for _ in range(int(header[1:]))]
            try:
                reply = self.server.execute_command(words)
            except CommandError as error:
                reply = error
            self.wfile.write(_encode_reply(reply))


class FakeRedis(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.hashes, self.indexes = {}, {}

    def execute_command(self, words):
        match words:
            case [b"HSET", key, *pairs]:
                self.hashes.setdefault(key, {}).update(zip(pairs[::2], pairs[1::2], strict=True))
                return len(pairs) // 2
            case [b"HMGET", key, *names]:
                return [self.hashes[key].get(name) for name in names]
            case [b"DEL", *keys]:
                return sum(self.hashes.pop(key, None) is not None for key in keys)
            case [b"SCAN", _, b"MATCH", pattern, *_]:
                assert re.fullmatch(rb"(\\.|[^\\*?\[])*\*", pattern)
                prefix = re.sub(rb"\\(.)", rb"\1", pattern[:-1])
                return [b"0", [key for key in self.hashes if key.startswith(prefix)]]
            case [b"FT.CREATE", name, b"ON", b"HASH", b"PREFIX", b"1", prefix, *schema]:
                if name in self.indexes:
                    raise CommandError("Index already exists")
                assert schema[schema.index(b"DISTANCE_METRIC") + 1] == b"COSINE"
                self.indexes[name] = prefix, 4 * int(schema[schema.index(b"DIM") + 1])
                return b"OK"
            case [b"FT.SEARCH", name, query, *options]:
                return self._search_index(name, query, options)
        raise CommandError(f"ERR unknown command '{words[0].decode()}'")

    def _search_index(self, name, query, options):
        def get_option(keyword, offset=1):
            return options[options.index(keyword) + offset]

        if name not in self.indexes:
            raise CommandError(f"{name.decode()}: no such index")
        k, field, alias = re.fullmatch(rb"\*=>\[KNN (\d+) @(\w+) \$vector AS (\w+)\]", query).groups()
        assert (get_option(b"DIALECT"), get_option(b"SORTBY")) == (b"2", alias)
        (prefix, size), blob = self.indexes[name], get_option(b"PARAMS", 3)
        if len(blob) != size:
            raise CommandError(f"query vector blob size ({len(blob)}) does not match index's expected size ({size}).")
        distances = sorted(
            (1 - float(np.frombuffer(row[field], "<f4") @ np.frombuffer(blob, "<f4")), key)
            for key, row in self.hashes.items()
            if key.startswith(prefix) and len(row[field]) == size
        )[: int(k)]
        names = [get_option(b"RETURN", 2 + index) for index in range(int(get_option(b"RETURN")))]
        reply = [len(distances)]
        for distance, key in distances[: int(get_option(b"LIMIT", 2))]:
            row = self.hashes[key] | {alias: str(distance).encode()}
            reply += key, [word for name in names if name in row for word in (name, row[name])]
        return reply


def set_up_redis(request, monkeypatch):
    import redis

    if url := os.environ.get("REDIS_SEARCH_URL"):
        with redis.Redis.from_url(url) as client:
            client.flushall()
    else:
        server = FakeRedis()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        request.addfinalizer(server.server_close)
        request.addfinalizer(server.shutdown)
        url = f"redis://127.0.0.1:{server.server_address[1]}"
    monkeypatch.setenv("REDIS_URL", url)

    def insert_chunk(text, metadata, vector, escaped='-:"'):
        schema = f"content_vector VECTOR HNSW 6 TYPE FLOAT32 DIM {len(vector)} DISTANCE_METRIC COSINE"
        command = f"FT.CREATE docs[1] ON HASH PREFIX 1 doc:docs[1]: SCHEMA {schema} content TEXT metadata TEXT"
        encoded = re.sub(f"[{escaped}]", r"\\\g<0>", json.dumps(metadata, separators=(",", ":")))
        fields = {"content_vector": np.array(vector, "<f4").tobytes(), "content": text, "metadata": encoded}
        with redis.Redis.from_url(url, protocol=2) as client:
            client.execute_command(*command.split())
            client.hset("doc:docs[1]:0", mapping=fields)

    return {"indexName": "docs[1]"}, insert_chunk
