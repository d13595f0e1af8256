"""Drives a session's memory in one thread, with lists in place of the store and the vector index.

Replay, training and tests all use it. It builds the prompts that a coordinator
builds when every pause is long enough for its work.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from longtalk_server.domain.chat import Instructions
from longtalk_server.domain.events import Message
from longtalk_server.domain.readings import InContext, Reading
from longtalk_server.domain.vectors import Vectors, as_stored
from longtalk_server.memory.facts.entries import entries_of, lasting_sentences
from longtalk_server.memory.facts.joining import join
from longtalk_server.memory.policy import MemoryConfig
from longtalk_server.memory.prompt.snapshot import Prompt, PromptRequest, Snapshot, Trace
from longtalk_server.memory.search.chunks import embeddable
from longtalk_server.memory.search.far import Far
from longtalk_server.memory.search.list_index import ListIndex
from longtalk_server.memory.search.standing import embeddable_statements
from longtalk_server.memory.session import SessionMemory
from longtalk_server.memory.summary.compaction import STEP_MESSAGES, Compaction
from longtalk_server.memory.summary.writing import CompactionError, Writer
from longtalk_server.memory.upkeep import is_overtaken, plan_upkeep

Read = Callable[[Sequence[InContext]], list[Reading]]


class Encoding(Protocol):
    def track(self, text: str) -> Vectors: ...

    def embed(self, texts: Sequence[str]) -> Vectors: ...


class Playback:
    """Without an encoder or a reader, or unless it `summarises`, it acts as a server does without them."""

    def __init__(
        self,
        config: MemoryConfig,
        encoder: Encoding | None = None,
        reader: Read | None = None,
        *,
        summarises: bool = True,
        session: str = "main",
        user: ListIndex | None = None,
    ) -> None:
        """Sessions that are given the same `user` share the memory of that user."""
        self._session, self._has_user, self._stored = session, user is not None, user or ListIndex()
        self.memory = SessionMemory(config)
        self.log: list[Message] = []
        self.instructions: Instructions | None = None
        self.encoder, self.reader, self.summarises = encoder, reader, summarises
        self.writer: Writer | None = None
        self._planned: Snapshot | None = None
        self._indexed = -1
        self.readings: dict[int, Reading] = {}

    def append(self, message: Message, trace: Trace | None = None) -> None:
        self.log.append(message)
        self.memory.append(message, trace)

    def prompt(self, pending: Sequence[Message] = (), *, widen: bool = False) -> Prompt:
        """Returns the prompt for the next reply, and changes nothing."""
        asked = "".join(message.text for message in (pending or self.log)[-1:] if message.role == "user")
        vector = self.encoder.track(asked) if self.encoder and asked else None
        request = PromptRequest(self.instructions or Instructions(), pending, widen)
        return self.memory.build(request, vector, self._far(asked, vector, pending), self._planned)

    def reply(self, message: Message, *, widen: bool = False) -> Prompt:
        """Adds a reply as a turn would, and returns the prompt that it answers. A `pause` follows a turn."""
        prompt = self.prompt(widen=widen)
        if prompt.snapshot is not self.memory.snapshot:
            self._swap(prompt.snapshot)
        self.append(message, prompt.trace)
        return prompt

    def pause(self) -> None:
        """Carries out the plan for the pause after a turn, or after messages were appended."""
        plan = plan_upkeep(self.memory, self.instructions)
        if plan.index:
            self._index()
        if plan.compact_through is not None and self.summarises and self.reader:
            with suppress(CompactionError):  # The messages then wait for the next compaction.
                while self.memory.digest.through < plan.compact_through:
                    self.compact()
        if plan.freeze and self.instructions:
            self._planned = self.memory.next_snapshot(self.instructions)
        if plan.swap and self._planned:
            self._swap(self._planned)
        if is_overtaken(plan, self.memory, self.instructions):
            self.pause()

    def compact(self) -> Compaction:
        digest = self.memory.digest
        done = self.memory.config.compact(
            digest, self._read(self._after(digest.through)[:STEP_MESSAGES]), self.writer
        )
        self._take(done.amended)
        self.memory.absorb(done.digest, done.items)
        return done

    def _swap(self, snapshot: Snapshot) -> None:
        self.memory.swap(snapshot)
        self._planned = None

    def _after(self, seq: int) -> list[Message]:
        return self.log[bisect_right(self.log, seq, key=lambda message: message.seq) :]

    def _read(self, messages: Sequence[Message]) -> list[tuple[Message, Reading]]:
        if self.reader:
            unread = (message for message in messages if message.seq not in self.readings)
            self._take(self.reader([(self._before(message), message) for message in unread]))
        return [(m, self.readings.get(m.seq, Reading(m.seq, m.parent))) for m in messages]

    def _take(self, readings: Sequence[Reading]) -> None:
        self.readings |= {reading.seq: reading for reading in readings}
        self.memory.read(readings)

    def _before(self, message: Message) -> Message | None:
        at = bisect_right(self.log, message.seq, key=lambda each: each.seq) - 2
        return self.log[at] if at >= 0 else None

    def _index(self) -> None:
        lasts = False
        for message, reading in self._read(self._after(self._indexed)):
            vectors = {}
            if self.encoder and (texts := embeddable_statements([reading]) | dict(embeddable([message]))):
                matrix = as_stored(self.encoder.embed(list(texts.values())))
                self.memory.add_vectors(list(texts), matrix)
                vectors = dict(zip(texts, matrix, strict=True))
            self._stored.add(self._session, message, vectors)
            self._indexed, lasts = message.seq, lasts or reading.lasts
        if lasts and self._has_user:
            self._update_profile()

    def _update_profile(self) -> None:
        said = lasting_sentences(list(self.readings.values()), (), self.memory.config.concepts)
        ids = {seq: f"{self._session}/{seq}" for seq in self.readings}
        entries = entries_of(self._session, said, ids, self.memory.threads.vectors)
        self._stored.entries = join(self._stored.entries, self._session, entries)

    def _far(self, asked: str, vector: Vectors | None, pending: Sequence[Message]) -> Far | None:
        before = self.memory.oldest_indexed or 0
        if not (self._has_user or (before and self.encoder)):
            return None
        query = self.memory.first_query(asked, pending[-1].when if pending else None)
        return self._stored.fetch(query, vector, self._session, before, across=self._has_user)
