"""Index jobs: read and embed what is new, write it to Milvus, then commit it to the store."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from longtalk_server.contracts.peers import EncoderInfo, Tracking, VectorHit, VectorQuery
from longtalk_server.domain.events import Message, body
from longtalk_server.domain.readings import READER_VERSION
from longtalk_server.domain.spans import NOTES, Span
from longtalk_server.domain.vectors import Gist, Vectors, as_stored
from longtalk_server.errors import UnavailableError
from longtalk_server.indexer.bridge import Bridges
from longtalk_server.indexer.milvus import VectorIndex, partition_of
from longtalk_server.indexer.mirror import MIRRORED_CHUNKS, Mirror, VectorBlock, best_hits
from longtalk_server.memory.search.chunks import CHUNKER_VERSION, embeddable, keywords_of
from longtalk_server.memory.search.standing import embeddable_statements
from longtalk_server.runtime.fairness import InThread, Lanes, Pacer
from longtalk_server.runtime.reading import read_once
from longtalk_server.runtime.worker import Worker
from longtalk_server.runtime.yielding import Yielding
from longtalk_server.settings import Settings
from longtalk_server.store import Store
from longtalk_server.store.jobs import Job
from longtalk_server.store.sessions import Session

_STEP_MESSAGES, _STEP_CHARS = 64, 50_000
_EMBED_CHUNKS = 32
_COPY_EVENTS = 500
FEW_CHUNKS = 256
"""A session that names no user stays out of Milvus until it has so many, and is searched in the store.

Nothing else can reach it, and its coordinator mostly holds all of it. Never lower this without a reindex.
"""


class Indexer:
    def __init__(self, settings: Settings, store: Store, tracker: Tracking, encoder: EncoderInfo) -> None:
        self._store = store
        self._tracker = tracker
        self._encoder = EncoderInfo(
            f"{encoder.version} {CHUNKER_VERSION} {READER_VERSION}", encoder.dimensions
        )
        uri = settings.indexer.uri or str(settings.data / "milvus.db")
        token = settings.indexer.token.get_secret_value()
        self._milvus = VectorIndex(
            uri,
            token,
            self._encoder,
            refill=lambda: store.jobs.reindex(tenant=None),
            installation=store.counters.installation if settings.indexer.uri else None,
        )
        self._mirror = Mirror(store.vectors)
        self._bridges = Bridges(store, self._embed)
        self._threads, self._searches = Lanes(4), 0
        self._in_thread: InThread = partial(Lanes(1, computes=True).run, "")
        """The steps of a batch share one thread, so that they stay in step."""
        self._pacer = Pacer(lambda: self._searches > 0)
        self.worker = Worker(
            store.jobs,
            {"reindex": self._reindex, "index": self._index},
            only_when_due={"purge": self._purge},
            yielding=Yielding(settings.data),
        )

    async def open(self) -> None:
        """Connects to Milvus, and queues a refill if the index is empty or damaged. A failure is ignored."""
        with suppress(Exception):
            await asyncio.to_thread(self._milvus.check)

    async def index(self, session: str, *, can_wait: bool = False) -> None:
        await self.worker.release(session, can_wait=can_wait)

    async def index_all(self, sessions: list[str]) -> list[bool]:
        return await self.worker.step_all("index", sessions)

    async def search(self, query: VectorQuery) -> list[VectorHit]:
        self._searches += 1
        try:
            return await self._threads.run(query.tenant, self._search, query)
        finally:
            self._searches -= 1

    def close(self) -> None:
        self._milvus.close()

    def _search(self, query: VectorQuery) -> list[VectorHit]:
        if query.user_id and not self._milvus.is_lite:
            return self._milvus.search(query)
        if query.across_sessions:
            chunks = self._store.sessions.shared_chunks(query.tenant, query.user_id)
        elif _is_in_milvus(session := self._store.sessions.by_key(query.session)):
            chunks = {session.key: session.chunks}
        else:
            stored = self._store.vectors.load(session.key, first=0, last=query.before - 1)
            return best_hits([(session.key, VectorBlock.of(*stored))], query)
        if self._milvus.is_lite and sum(chunks.values()) in MIRRORED_CHUNKS:
            return self._mirror.search(chunks, query)
        return self._milvus.search(query)

    async def _index(self, job: Job) -> bool:
        session, messages, redone, is_all = await self._in_thread(self._backlog, job.session)
        if not messages:
            return True
        readings = await read_once(self._store, self._tracker, session, messages, self._in_thread)
        await self.worker.give_way()
        chunks, keywords = await self._in_thread(self._cut, messages)
        chunks = embeddable_statements(readings) | chunks
        matrix = as_stored(await self._embed(list(chunks.values())))
        lasts = session.session_id == NOTES or any(each.bears_on_profile for each in readings)

        def commit() -> None:
            # Milvus first: after a crash between the two, the step is repeated and writes the same rows.
            try:
                if _is_in_milvus(session, more_chunks=len(keywords)):
                    if not _is_in_milvus(session):
                        self._write_stored(session)
                    self._milvus.write(session, list(chunks), matrix)
            except UnavailableError:
                self._store.jobs.enqueue(session.key, "reindex", 0)
            indexed = max(session.indexed, messages[-1].seq)
            replacing = {each.seq for each in messages if each.seq <= session.searchable}
            self._store.images.adopt(session, messages)
            self._store.vectors.save(
                session, list(chunks), matrix, keywords, indexed=indexed, lasts=lasts, replacing=replacing
            )
            self._mirror.write(session.key, list(chunks), matrix)
            if hidden := [each.seq for each in messages if each.hidden or each.seq in replacing]:
                self._store.hides.note_indexed(session, hidden)
            if redone:
                self._store.images.note_indexed(session.key, redone)

        await self._in_thread(commit)
        return is_all and not any(message.images for message in messages)

    async def _embed(self, gists: Sequence[Gist]) -> Vectors:
        batches = [np.empty((0, self._encoder.dimensions), np.float32)]
        for start in range(0, len(gists), _EMBED_CHUNKS):
            batches.append(await self._tracker.embed(gists[start : start + _EMBED_CHUNKS]))
            await self.worker.give_way()
        return np.concatenate(batches)

    def _backlog(self, key: str) -> tuple[Session, list[Message], list[tuple[int, int]], bool]:
        """Returns the session, one step's messages, any newly described images, and whether that is all."""
        session, messages, chars = self._current(key), list[Message](), 0
        if session.described and (redone := self._store.images.unindexed(session, _STEP_MESSAGES)):
            again = self._store.log.messages_at(key, {seq for seq, _ in redone})
            return session, [again[seq] for seq in sorted(again)], redone, False
        if remasked := self._store.hides.unindexed(session, _STEP_MESSAGES):
            again = self._store.log.messages_at(key, remasked)
            return session, [again[seq] for seq in sorted(again)], [], False
        for message in self._store.log.messages(key, after=session.indexed):
            if len(messages) == _STEP_MESSAGES or chars > _STEP_CHARS:
                return session, messages, [], False
            messages.append(message)
            chars += len(body(message))
        return session, messages, [], True

    def _cut(self, messages: list[Message]) -> tuple[dict[Span, Gist], dict[Span, list[str]]]:
        self._pacer.restart()
        return dict(embeddable(messages, self._pacer)), keywords_of(messages, self._pacer)

    def _current(self, key: str) -> Session:
        """Returns the session, due to be indexed again if another encoder, chunker or reader did that."""
        session = self._store.sessions.by_key(key)
        if session.erased or session.encoder in ("", self._encoder.version):
            return replace(session, encoder=self._encoder.version)
        self._store.vectors.outdate(key, self._encoder.version)
        return self._store.sessions.by_key(key)

    async def _reindex(self, job: Job) -> bool:
        session = await asyncio.to_thread(self._current, job.session)
        if session.is_outdated and not session.erased:
            await self._bridges.cross(session)
        await asyncio.to_thread(self._copy_from_store, session)
        return True

    async def _purge(self, job: Job) -> bool:
        await asyncio.to_thread(self._free_deleted, job)
        return True

    def _copy_from_store(self, session: Session) -> None:
        key, store = session.key, self._store
        if next(store.log.messages(key, after=session.indexed), None):
            store.jobs.enqueue(key, "index", session.version, after_s=0)
        self._mirror.drop(key)
        self._milvus.drop(session)
        if not (now := store.sessions.by_key(key)).erased and _is_in_milvus(now):
            self._write_stored(now)

    def _write_stored(self, session: Session) -> None:
        for first in range(0, session.version, _COPY_EVENTS):
            stored = self._store.vectors.load(session.key, first=first, last=first + _COPY_EVENTS - 1)
            self._milvus.write(session, *stored)

    def _free_deleted(self, job: Job) -> None:
        self._store.erase.purge_keywords()
        if self._milvus.is_lite:
            session = self._store.sessions.by_key(job.session)
            tenant, partition = session.tenant, partition_of(session.tenant, session.user_id, session.key)
            users = self._store.sessions.users_by_key(tenant)
            # First, so that a crash cannot leave the partition empty.
            self._store.jobs.refill(
                [key for key, user in users.items() if partition_of(tenant, user, key) == partition], job
            )
            self._milvus.drop_partition(partition)


def _is_in_milvus(session: Session, more_chunks: int = 0) -> bool:
    return bool(session.user_id) or session.chunks + more_chunks >= FEW_CHUNKS
