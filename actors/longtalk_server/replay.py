"""Plays logged conversations through memory as the coordinator would, without Ray or a store."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError, field_validator

from longtalk_server import memory
from longtalk_server.errors import InvalidError, TooLargeError
from longtalk_server.memory import Distant, Focus, Policy, Prompt, SessionMemory, Span, Vectors, Writer
from longtalk_server.memory.chat import Instructions, Role, TokenCounter, ToolCall, as_openai
from longtalk_server.memory.log import Message, Part
from longtalk_server.ontology import load_concepts
from longtalk_server.template import ChatTemplate
from longtalk_server.tracker.settings import TrackerSettings
from longtalk_server.tracker.tracker import Tracker

DISTANT_HITS = 16


class _Function(BaseModel):
    name: str
    arguments: str | dict[str, Any] = "{}"


class _Call(BaseModel):
    id: str = ""
    function: _Function


class _Timed(BaseModel):
    time: datetime | None = None

    @field_validator("time")
    @classmethod
    def _assume_utc(cls, time: datetime | None) -> datetime | None:
        return time.replace(tzinfo=UTC) if time and not time.tzinfo else time


class _Part(BaseModel):
    text: str = ""


class Logged(_Timed):
    """A message in OpenAI's form."""

    role: Role
    content: str | list[_Part] | None = None
    name: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None

    @field_validator("role", mode="before")
    @classmethod
    def _developer_is_system(cls, role: object) -> object:
        return "system" if role == "developer" else role


class Question(_Timed):
    text: str


class Conversation(BaseModel):
    id: str | int
    messages: list[Logged]
    questions: list[Question] = []


def read_conversations(path: Path) -> Iterator[tuple[int, Conversation]]:
    """With their line numbers. Raises InvalidError, naming the line and never quoting it."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line := line.removeprefix(b"\xef\xbb\xbf").strip():
                    yield number, _parse(line, f"{path}, line {number}")
    except OSError as error:
        raise InvalidError(f"{path} cannot be read: {error.strerror}.") from error


def _parse(line: bytes, place: str) -> Conversation:
    try:
        return Conversation.model_validate_json(line)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise InvalidError(f"{place}: {field + ': ' if field else ''}{first['msg']}.") from None


class Player:
    """One conversation. It stands in for the store and the vector index with lists."""

    def __init__(
        self,
        counter: TokenCounter,
        tracker: Tracker,
        budget_tokens: int,
        policy: Policy,
        concepts: memory.Concepts,
        writer: Writer | None = None,
    ) -> None:
        self.memory = SessionMemory(policy, counter, budget_tokens, concepts)
        self.instructions = Instructions()
        self._compaction = (policy, counter, budget_tokens, concepts, writer)
        self._tracker = tracker
        self._log: list[Message] = []
        self._spans: list[Span] = []
        self._vectors: list[Vectors] = []
        self._started = datetime.now(UTC)

    def play(self, logged: Logged) -> Prompt | None:
        """Returns the prompt that the message was the reply to, if it is a reply."""
        message, prompt = self._place(logged), None
        if message.role == "system":
            self.instructions = Instructions(message.text)
        elif message.role == "assistant" and self._log:
            asking = self._log[-1]
            prompt = self._build(self._tracker.track(asking.text) if asking.role == "user" else None)
            self.memory.swap(prompt.snapshot)
        self._log.append(message)
        self.memory.append(message, prompt.trace if prompt else None)
        self._index(memory.embeddable([message]))
        if message.role == "assistant" and not message.tool_calls:
            self._rest(self.memory.compaction_due())
        return prompt

    def finish(self) -> None:
        """Lets compaction catch up with the whole log."""
        self._rest(self.memory.head)

    def ask(self, question: Question) -> Prompt:
        """The prompt for the question as the next turn, which is not kept."""
        message = self._place(Logged(role="user", content=question.text, time=question.time))
        self.memory.check_fits(message, self.instructions)
        return self._build(self._tracker.track(question.text), [message])

    def _rest(self, digest_through: int | None) -> None:
        """The pause after a reply."""
        if digest_through is not None:
            batch = self._log[self.memory.digest.through + 1 : digest_through + 1]
            # As in the server, the messages then wait for the next compaction.
            with suppress(memory.CompactionError):
                done = memory.compact(self.memory.digest, batch, *self._compaction)
                self.memory.absorb(done.digest, done.items)
                self._index(memory.embeddable_items(done.items))
        if self.memory.swap_due(self.instructions):
            self.memory.swap(self.memory.next_snapshot(self.instructions))

    def _build(self, focus: Focus | None, pending: Sequence[Message] = ()) -> Prompt:
        distant = []
        if focus and (oldest := self.memory.oldest_indexed) is not None:
            rows = [row for row, span in enumerate(self._spans) if span.seq < oldest and span.start >= 0]
            cosines = np.array([self._vectors[row] @ focus.vector for row in rows])
            for at in np.argsort(-cosines)[:DISTANT_HITS]:
                span = self._spans[rows[at]]
                distant.append(Distant(self._log[span.seq], span, float(cosines[at])))
        return self.memory.build(self.instructions, focus, pending=pending, distant=distant)

    def _index(self, passages: Sequence[tuple[Span, str]]) -> None:
        spans, vectors = [span for span, _ in passages], self._tracker.embed([text for _, text in passages])
        self.memory.add_vectors(spans, vectors)
        self._spans += spans
        self._vectors += list(vectors)

    def _place(self, logged: Logged) -> Message:
        """A message without a time was written when the one before it was."""
        seq, content = len(self._log), logged.content or ""
        texts = [content] if isinstance(content, str) else [part.text for part in content]
        return Message(
            id=str(seq),
            seq=seq,
            parent=seq - 1 if seq else None,
            role=logged.role,
            name=logged.name or "",
            parts=tuple(Part("text", text) for text in texts if text),
            tool_calls=tuple(map(_tool_call, logged.tool_calls or ())),
            tool_call_id=logged.tool_call_id or "",
            time=logged.time,
            received=self._log[-1].when if self._log else self._started,
        )


def _tool_call(call: _Call) -> ToolCall:
    arguments = call.function.arguments
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(call.id, call.function.name, text)


def replay(
    path: Path,
    *,
    budget_tokens: int,
    model: str,
    policy: Policy,
    tracker: TrackerSettings,
    writer: Writer | None = None,
) -> Iterator[dict[str, Any]]:
    """A row for each question. The whole file is checked before any model is loaded."""
    path = Path(path)
    conversations = list(read_conversations(path))
    counter, encoder, concepts = (
        ChatTemplate.load(model),
        Tracker.load(tracker),
        load_concepts(policy.ontologies),
    )
    for number, conversation in conversations:
        player = Player(counter, encoder, budget_tokens, policy, concepts, writer)
        try:
            for message in conversation.messages:
                player.play(message)
            player.finish()
            for index, question in enumerate(conversation.questions):
                prompt = player.ask(question)
                messages, ranked = [as_openai(message) for message in prompt.messages], list(prompt.ranked)
                yield {
                    "conversation": conversation.id,
                    "question": index,
                    "prompt": messages,
                    "ranked": ranked,
                }
        except TooLargeError as error:
            raise TooLargeError(f"{path}, line {number}: {error}") from None
