"""The Milvus collection: ids and vectors, and no text. All calls block, each for a bounded time.

Filters are built only from numbers and from hexadecimal keys that the server made, never from a
caller's ids. A Milvus server spreads users by a partition key. Milvus Lite ignores such a key, so there each
tenant has up to 16 partitions, and a search or a purge touches one.
"""

import hashlib
import json
import logging
import math
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import grpc
from pymilvus import DataType, MilvusClient, MilvusException

from longtalk_server.contracts.peers import EncoderInfo, VectorHit, VectorQuery
from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Vectors
from longtalk_server.errors import UnavailableError
from longtalk_server.store.sessions import Session, owner_of

log = logging.getLogger(__name__)

AWAY_S = 2.0
"""After a failure, calls fail at once for this long."""
_SEARCH_S, _WRITE_S, _LOAD_S = 5.0, 15.0, 120.0
_SOLE_PREFIX = "longtalk_"
"""The start of a collection's name if it bears no installation's number."""
_PARTITION_DIGITS = 2
"""A purge refills a whole partition, but every partition makes Milvus Lite's writes and its start slower."""
_FLUSH_ROWS = 200
"""Milvus Lite is flushed after this many rows, since each unflushed row slows every search."""


def partition_of(tenant: str, user_id: str, key: str) -> str:
    """A session that names no user is only ever searched alone, so it goes by its own key."""
    return f"t{_hash(tenant)[:12]}_{(owner_of(tenant, user_id) if user_id else key)[:_PARTITION_DIGITS]}"


class VectorIndex:
    """A client of the collection. It connects at its first call, and again after any failure."""

    def __init__(
        self,
        uri: str,
        token: str,
        encoder: EncoderInfo,
        refill: Callable[[], object],
        installation: Callable[[], int] | None,
    ) -> None:
        """`refill` is called before an empty collection is made, so that a crash cannot leave it empty.

        `installation` gives the number that sets this store's collections apart, if others may use the URI.
        """
        self.is_lite = "://" not in uri
        self._uri, self._token, self._refill = uri, token, refill
        self._encoder, self._installation = encoder, installation
        self._client: MilvusClient | None = None
        self._partitions: set[str] | None = None
        """The collection's partitions, or None until it has been opened."""
        self._checking = threading.Lock()
        self._away_until_s = 0.0
        self._unflushed = 0

    @cached_property
    def _prefix(self) -> str:
        return f"longtalk{self._installation():016x}_" if self._installation else _SOLE_PREFIX

    @property
    def _name(self) -> str:
        return self._prefix + _hash(self._encoder.version + (f" {_PARTITION_DIGITS}" if self.is_lite else ""))

    def check(self) -> None:
        with self._calling():
            pass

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
        if not rows:
            return
        partition = partition_of(session.tenant, session.user_id, session.key) if self.is_lite else ""
        with self._calling() as (client, partitions):
            if partition and partition not in partitions:
                client.create_partition(self._name, partition, timeout=_WRITE_S)
                partitions.add(partition)
            client.upsert(self._name, rows, partition_name=partition, timeout=_WRITE_S)
            self._unflushed += len(rows)
            if self.is_lite and self._unflushed >= _FLUSH_ROWS:
                client.flush(self._name, timeout=_LOAD_S)
                self._unflushed = 0

    def drop(self, session: Session) -> None:
        partition = partition_of(session.tenant, session.user_id, session.key) if self.is_lite else ""
        with self._calling() as (client, partitions):
            if not partition or partition in partitions:
                wanted = f'owner == "{session.owner}" and session == "{session.key}"'
                client.delete(self._name, filter=wanted, partition_name=partition, timeout=_WRITE_S)

    def drop_partition(self, partition: str) -> None:
        """Drops a partition, which is the only way to make Milvus Lite free the bytes of deleted rows."""
        with self._calling() as (client, partitions):
            if partition in partitions:
                client.flush(self._name, timeout=_LOAD_S)  # This empties the write-ahead log.
                client.drop_partition(self._name, partition, timeout=_LOAD_S)
                partitions.remove(partition)

    def search(self, query: VectorQuery) -> list[VectorHit]:
        reach = f'(session == "{query.session}" and seq < {query.before})'
        if query.across_sessions:
            reach += f' or session != "{query.session}"'
        wanted = f'owner == "{owner_of(query.tenant, query.user_id)}" and ({reach})'
        within = [partition_of(query.tenant, query.user_id, query.session)] if self.is_lite else None
        with self._calling() as (client, _):
            (found,) = client.search(
                self._name,
                [list(query.vector)],
                wanted,
                query.limit,
                ["id"],
                partition_names=within,
                timeout=_SEARCH_S,
            )
        places = ((*hit["id"].split(":"), hit["distance"]) for hit in found)
        return [VectorHit(key, Span(*map(int, span)), score) for key, *span, score in places]

    def close(self) -> None:
        self._away_until_s = math.inf
        # A call that is opening the collection would try to reconnect for seconds, so it may finish first.
        if self._checking.acquire(timeout=_SEARCH_S):
            self._checking.release()
        self._disconnect()

    def _disconnect(self) -> None:
        client, self._client, self._partitions = self._client, None, None
        if client:
            client.close()
        if client and self.is_lite:
            from milvus_lite.server_manager import server_manager_instance  # type: ignore[import-untyped]

            server_manager_instance.release_server(self._uri)

    @contextmanager
    def _calling(self) -> Iterator[tuple[MilvusClient, set[str]]]:
        if time.monotonic() < self._away_until_s or not self._checking.acquire(timeout=_SEARCH_S):
            raise UnavailableError("Milvus cannot be reached.")
        client = None
        try:
            try:
                if (partitions := self._partitions) is None:
                    partitions = self._partitions = self._open()
                client = self._connect()
            finally:
                self._checking.release()
            yield client, partitions
        except (MilvusException, grpc.RpcError, ValueError) as error:  # The last is from a closed channel.
            if client in (None, self._client):
                self._partitions, self._away_until_s = (
                    None,
                    max(time.monotonic() + AWAY_S, self._away_until_s),
                )
            log.warning("A call to Milvus failed: %s", error)
            raise UnavailableError("Milvus cannot be reached.") from error

    def _open(self) -> set[str]:
        """Returns the collection's partitions. Milvus Lite's folder is made anew if it cannot be read."""
        if self.is_lite:
            self._disconnect()  # After a flush has failed, it refuses every write until it is started again.
        client = self._connect()
        try:
            return self._load(client)
        except MilvusException as error:
            if not self.is_lite or self._away_until_s == math.inf:  # Closing it under a call is no damage.
                raise
            log.warning("The vector index cannot be read, so it is rebuilt from the store: %s", error)
        self._disconnect()
        shutil.rmtree(self._uri)
        return self._load(self._connect())

    def _connect(self) -> MilvusClient:
        # Milvus Lite closes a connection that pings it while idle.
        options = {"grpc.keepalive_permit_without_calls": not self.is_lite}
        # A shared channel is never closed, and would be taken up by a Milvus Lite that gets the same port.
        self._client = self._client or MilvusClient(
            self._uri, token=self._token, timeout=_SEARCH_S, grpc_options=options, dedicated=True
        )
        return self._client

    def _load(self, client: MilvusClient) -> set[str]:
        if not client.has_collection(self._name, timeout=_LOAD_S if self.is_lite else _SEARCH_S):
            self._refill()
            self._drop_others(client, self._prefix)
            self._create(client)
        if not client.list_indexes(self._name, timeout=_WRITE_S):  # A step of its own, which may have failed.
            # Every search is filtered to one user, where an approximate index misses most neighbours.
            index = client.prepare_index_params()
            index.add_index("vector", index_type="FLAT", metric_type="IP")
            # There are no rows to wait for, and the client would sleep for half a second.
            client.create_index(self._name, index, timeout=_LOAD_S, sync=False)
        if self._installation:  # At each opening, since an older release may have run beside this one.
            self._drop_others(client, _SOLE_PREFIX)
        client.load_collection(self._name, timeout=_LOAD_S)
        return set(client.list_partitions(self._name, timeout=_WRITE_S) if self.is_lite else ())

    def _drop_others(self, client: MilvusClient, prefix: str) -> None:
        """Drops collections of other encoders or releases, which erasure would not reach."""
        for name in client.list_collections(timeout=_WRITE_S):
            if name.startswith(prefix):
                client.drop_collection(name, timeout=_LOAD_S)

    def _create(self, client: MilvusClient) -> None:
        schema = client.create_schema()
        schema.add_field("id", DataType.VARCHAR, is_primary=True, max_length=96)
        schema.add_field("owner", DataType.VARCHAR, max_length=32, is_partition_key=not self.is_lite)
        schema.add_field("session", DataType.VARCHAR, max_length=32)
        schema.add_field("seq", DataType.INT64)
        schema.add_field("vector", DataType.FLOAT_VECTOR, dim=self._encoder.dimensions)
        client.create_collection(self._name, schema=schema, timeout=_LOAD_S)


def _hash(text: str) -> str:
    return hashlib.sha256(json.dumps([text]).encode()).hexdigest()[:32]
