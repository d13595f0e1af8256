"""The Milvus collection: ids and vectors, and no text. All calls block.

Filters are built only from numbers and from hexadecimal keys that the server made, never from a
caller's ids.
"""

import hashlib
import json
from collections.abc import Sequence

from pymilvus import DataType, MilvusClient

from longtalk_server.contracts.peers import EncoderInfo, VectorHit, VectorQuery
from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Vectors
from longtalk_server.store.sessions import Session, owner_of

_PREFIX = "longtalk_"
_FLUSH_ROWS = 200
"""In Milvus Lite, each row that is not yet flushed slows every search."""


class VectorIndex:
    def __init__(self, uri: str, token: str, encoder: EncoderInfo) -> None:
        self.is_lite = "://" not in uri
        # Milvus Lite closes a connection that pings it while idle.
        options = {"grpc.keepalive_permit_without_calls": not self.is_lite}
        self._client = MilvusClient(uri, token=token, grpc_options=options)
        self._name = _PREFIX + _hash(encoder.version)
        self._dimensions = encoder.dimensions
        self._unflushed = 0
        self.is_new = not self._client.has_collection(self._name)
        if self.is_new:
            self.recreate()
        self._client.load_collection(self._name)

    def recreate(self) -> None:
        """Starts from nothing. Another encoder's collection goes too: erasure would not reach it."""
        for name in self._client.list_collections():
            if name.startswith(_PREFIX):
                self._client.drop_collection(name)
        schema = self._client.create_schema()
        schema.add_field("id", DataType.VARCHAR, is_primary=True, max_length=96)
        schema.add_field("owner", DataType.VARCHAR, max_length=32)
        schema.add_field("session", DataType.VARCHAR, max_length=32)
        schema.add_field("seq", DataType.INT64)
        schema.add_field("vector", DataType.FLOAT_VECTOR, dim=self._dimensions)
        # Every search is filtered to one user, where an approximate index misses most neighbours.
        index = self._client.prepare_index_params()
        index.add_index("vector", index_type="FLAT", metric_type="IP")
        self._client.create_collection(self._name, schema=schema, index_params=index)
        self._client.load_collection(self._name)

    def write(self, session: Session, spans: Sequence[Span], matrix: Vectors) -> None:
        scope = {"owner": session.owner, "session": session.key}
        rows = [
            {
                "id": f"{session.key}:{span.seq}:{span.start}:{span.end}",
                "seq": span.seq,
                "vector": vector,
                **scope,
            }
            for span, vector in zip(spans, matrix.tolist(), strict=True)
        ]
        if rows:
            self._client.upsert(self._name, rows)
        self._unflushed += len(rows)
        if self.is_lite and self._unflushed >= _FLUSH_ROWS:
            self._client.flush(self._name)
            self._unflushed = 0

    def drop(self, key: str) -> None:
        self._client.delete(self._name, filter=f'session == "{key}"')

    def search(self, query: VectorQuery) -> list[VectorHit]:
        wanted = f'(session == "{query.session}" and seq < {query.before})'
        if query.across_sessions:
            wanted += (
                f' or (owner == "{owner_of(query.tenant, query.user_id)}" and session != "{query.session}")'
            )
        hits = []
        for hit in self._client.search(self._name, [list(query.vector)], filter=wanted, limit=query.limit)[0]:
            key, *span = hit["id"].split(":")
            if int(span[1]) >= 0:  # Version 0.1 also wrote summaries, which stay until the next reindex.
                hits.append(VectorHit(key, Span(*map(int, span)), hit["distance"]))
        return hits

    def close(self) -> None:
        self._client.close()


def _hash(version: str) -> str:
    return hashlib.sha256(json.dumps([version]).encode()).hexdigest()[:32]
