"""The summariser's whole job: fold a batch of messages into the digest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.readings import Reading, Statement
from longtalk_server.memory.facts.filling import Elicitation, SlotFiller
from longtalk_server.memory.facts.ledger import Fact, Ledger
from longtalk_server.memory.facts.triples import triples
from longtalk_server.memory.journal.lines import Line
from longtalk_server.memory.journal.writing import MESSAGE_CHARS, Writer, write

STEP_MESSAGES = 64
"""The most messages that one compaction takes. A longer backlog is digested in several."""
STANDING_SHOWN = 8
MOST_SUMMARY_LINES = 128
WRITER_CHARS = 4_000
"""How much new text the model is shown at a time."""


@dataclass(frozen=True, slots=True)
class Digest:
    """The summariser's rolling state. Its size is bounded."""

    through: int = -1
    slots: tuple[Fact, ...] = ()
    """The current values of the operator's slots. Each compaction also yields all its facts."""
    summary: tuple[Line, ...] = ()
    """The newest lines that a model has written for the journal."""
    elicitation: Elicitation = Elicitation()  # noqa: RUF009 (it is frozen)
    standing: tuple[Statement, ...] = ()
    """The newest sentences that last, which a model is shown so that it can tell what a message changes."""


@dataclass(frozen=True, slots=True)
class Compaction:
    digest: Digest
    facts: tuple[Fact, ...] = ()
    rejected: int = 0
    """How many of the model's claims their sources did not support."""
    amended: tuple[Reading, ...] = ()
    """The readings to which the model added something."""


def compact(
    previous: Digest,
    read: Sequence[tuple[Message, Reading]],
    filler: SlotFiller,
    writer: Writer | None = None,
) -> Compaction:
    """Digests the messages that follow `previous` on its path, and passes over any that it covers.

    Raises CompactionError if the writer's text is degenerate.
    """
    readings = {message.seq: reading for message, reading in read}
    messages = [message for message, _ in read if message.seq > previous.through]
    if not messages:
        return Compaction(previous)
    elicitation, facts = previous.elicitation, list[Fact]()
    for message in messages:
        facts += filler.fill(message, readings[message.seq], elicitation)
        facts += triples(message, filler.concepts)
        elicitation = filler.elicitation(message)

    summary, standing, rejected, amended = previous.summary, previous.standing, 0, dict[int, Reading]()
    for batch in _batches(messages):
        if writer and any(map(body, batch)):
            written = write(writer, standing, batch, readings)
            summary, rejected = (*summary, *written.lines)[-MOST_SUMMARY_LINES:], rejected + written.rejected
            amended |= written.readings
            said = (s for m in batch for s in amended.get(m.seq, readings[m.seq]).statements)
            standing = (*standing, *(s for s in said if s.by_user and s.lasts))[-STANDING_SHOWN:]

    slots = Ledger([*previous.slots, *(fact for fact in facts if fact.is_slot)]).current()
    digest = Digest(messages[-1].seq, tuple(slots), summary, elicitation, standing)
    return Compaction(digest, tuple(facts), rejected, tuple(amended.values()))


def _batches(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
    start = size = 0
    for end, message in enumerate(messages, 1):
        size += min(len(body(message)), MESSAGE_CHARS) + 20
        if size >= WRITER_CHARS or end == len(messages):
            yield messages[start:end]
            start, size = end, 0
