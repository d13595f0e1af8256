"""Index jobs: read and embed what is new, write it to Milvus, then commit it to the store."""

import asyncio
from itertools import islice

import numpy as np

from longtalk_server.contracts.peers import EncoderInfo, Tracking, VectorHit, VectorQuery
from longtalk_server.domain.readings import READER_VERSION
from longtalk_server.domain.spans import NOTES
from longtalk_server.indexer.milvus import VectorIndex
from longtalk_server.memory.search.chunks import CHUNKER_VERSION, embeddable, keywords_of
from longtalk_server.memory.search.standing import embeddable_statements
from longtalk_server.runtime.reading import read_once
from longtalk_server.runtime.worker import Worker
from longtalk_server.settings import Settings
from longtalk_server.store import Store
from longtalk_server.store.jobs import Job
from longtalk_server.store.sessions import Session

_STEP_MESSAGES = 64
_EMBED_CHUNKS = 32
_COPY_EVENTS = 500


class Indexer:
    def __init__(self, settings: Settings, store: Store, tracker: Tracking, encoder: EncoderInfo) -> None:
        self._store = store
        self._tracker = tracker
        self._encoder = EncoderInfo(
            f"{encoder.version} {CHUNKER_VERSION} {READER_VERSION}", encoder.dimensions
        )
        uri = settings.indexer.uri or str(settings.data / "milvus.db")
        self._milvus = VectorIndex(uri, settings.indexer.token.get_secret_value(), self._encoder)
        if self._milvus.is_new:
            store.jobs.reindex(tenant=None)
        self.worker = Worker(
            store.jobs, {"reindex": self._reindex, "index": self._index}, only_when_due={"purge": self._purge}
        )

    async def index(self, session: str) -> None:
        await self.worker.release(session)

    async def search(self, query: VectorQuery) -> list[VectorHit]:
        return await asyncio.to_thread(self._milvus.search, query)

    def close(self) -> None:
        self._milvus.close()

    async def _index(self, job: Job) -> bool:
        session = await asyncio.to_thread(self._current, job.session)
        awaiting = islice(self._store.log.messages(session.key, after=session.indexed), _STEP_MESSAGES)
        if not (messages := await asyncio.to_thread(list, awaiting)):
            return True
        readings = await read_once(self._store, self._tracker, session, messages)
        chunks = embeddable_statements(readings) | dict(await asyncio.to_thread(embeddable, messages))
        spans, texts = list(chunks), list(chunks.values())
        batches = [
            await self._tracker.embed(texts[start : start + _EMBED_CHUNKS])
            for start in range(0, len(texts), _EMBED_CHUNKS)
        ]
        matrix = np.concatenate([np.empty((0, self._encoder.dimensions), np.float32), *batches])
        # Milvus first: after a crash between the two, the step is repeated and writes the same rows.
        await asyncio.to_thread(self._milvus.write, session, spans, matrix)
        keywords = await asyncio.to_thread(keywords_of, messages)
        lasts = session.session_id == NOTES or any(reading.lasts for reading in readings)
        await asyncio.to_thread(
            self._store.vectors.save, session, spans, matrix, keywords, indexed=messages[-1].seq, lasts=lasts
        )
        return False

    def _current(self, key: str) -> Session:
        """The session, rid of any vectors that another encoder, chunker or reader made."""
        session = self._store.sessions.by_key(key)
        if session.encoder == self._encoder.version:
            return session
        self._store.vectors.restart(key, self._encoder.version)
        return self._store.sessions.by_key(key)

    async def _reindex(self, job: Job) -> bool:
        await asyncio.to_thread(self._copy_from_store, job.session)
        return True

    async def _purge(self, job: Job) -> bool:
        """Milvus Lite keeps a deleted row's bytes for as long as its collection exists."""

        def start_afresh() -> None:
            self._store.jobs.discard("purge", but=job.session)
            self._store.erase.purge_keywords()
            if self._milvus.is_lite:
                self._store.jobs.reindex(tenant=None)  # First, so that a crash cannot leave the index empty.
                self._milvus.recreate()

        await asyncio.to_thread(start_afresh)
        return True

    def _copy_from_store(self, key: str) -> None:
        self._milvus.drop(key)
        session = self._current(key)
        if session.erased:
            return
        for first in range(0, session.version, _COPY_EVENTS):
            self._milvus.write(
                session, *self._store.vectors.load(key, first=first, last=first + _COPY_EVENTS - 1)
            )
        self._store.jobs.enqueue(key, "index", session.version)
