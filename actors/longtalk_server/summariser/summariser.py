"""Compaction jobs: read a stretch of the log, digest it, and commit unless something was erased."""

import asyncio
import json
from functools import partial
from uuid import uuid4

from longtalk_server.contracts.decode import Context, Decoder, Generation, Sampling, Text
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.memory.policy import MemoryConfig
from longtalk_server.memory.summary.writing import CompactionError, Writer
from longtalk_server.runtime.worker import Worker
from longtalk_server.store import Store
from longtalk_server.store.jobs import Job
from longtalk_server.store.sessions import Session


class Summariser:
    def __init__(self, config: MemoryConfig, store: Store, decoder: Decoder | None) -> None:
        """With a `decoder`, its model proposes lines and facts beside the rules."""
        self._config = config
        self._store = store
        self._decoder = decoder
        self.worker = Worker(store.jobs, {"compact": self._step})

    async def compact(self, session: str) -> None:
        await self.worker.release(session)

    async def _step(self, job: Job) -> bool:
        session = await asyncio.to_thread(self._store.sessions.by_key, job.session)
        writer = (
            partial(_write, self._decoder, asyncio.get_running_loop(), session) if self._decoder else None
        )
        return await asyncio.to_thread(self._digest, session, job.target, writer)

    def _digest(self, session: Session, target: int, writer: Writer | None) -> bool:
        store = self._store
        path = store.log.path(session.key, target)
        previous = store.derived.newest_digest(session.key, path)
        messages = store.log.messages(session.key, path, after=previous.through)
        try:
            result = self._config.compact(previous, messages, writer)
        except CompactionError:
            store.counters.add("rejected_summaries")
            raise
        if result.rejected:
            store.counters.add("rejected_claims", result.rejected)
        if result.digest is not previous:
            store.derived.save_digest(session, result.digest, result.items)
        return result.digest is previous or result.digest.through == target


def _write(
    decoder: Decoder,
    loop: asyncio.AbstractEventLoop,
    session: Session,
    prompt: tuple[ChatMessage, ...],
    max_tokens: int,
) -> str:
    """Blocks its thread while the model writes, which the built-in one does between live turns."""

    async def generate() -> str:
        context = Context(session.tenant, f"{session.key}-summary", prompt)
        sampling = Sampling(max_tokens, forwarded=json.dumps({"max_tokens": max_tokens}))
        try:
            outputs = decoder.generate(Generation(uuid4().hex, context, sampling, background=True))
            return "".join([output.text async for output in outputs if isinstance(output, Text)])
        finally:
            await decoder.drop(context.session, scrub=False)

    return asyncio.run_coroutine_threadsafe(generate(), loop).result()
