"""The summariser's whole job: fold a batch of messages into the digest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.readings import Reading, Statement
from longtalk_server.memory.facts.filling import SlotFiller, SlotState, settled
from longtalk_server.memory.facts.ledger import Fact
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
    slots: SlotState = SlotState()  # noqa: RUF009 (it is frozen)
    """The current values of the operator's slots. Each compaction also yields all its facts."""
    summary: tuple[Line, ...] = ()
    """The newest lines that a model has written for the journal."""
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
    slots, facts = previous.slots, list[Fact]()
    for message in messages:
        slots, filled = filler.step(slots, message, readings[message.seq])
        facts += (*filled, *triples(message, filler.concepts))

    summary, standing, rejected, amended = previous.summary, previous.standing, 0, dict[int, Reading]()
    for batch in _batches(messages):
        if writer and any(map(body, batch)):
            written = write(writer, standing, batch, readings, filler)
            summary, rejected = (*summary, *written.lines)[-MOST_SUMMARY_LINES:], rejected + written.rejected
            amended |= written.readings
            read_in = {(fact.key, fact.span.seq) for fact in facts}
            missed = [fact for fact in written.slots if (fact.key, fact.span.seq) not in read_in]
            slots, facts = settled(slots, missed), [*facts, *missed]
            said = (s for m in batch for s in amended.get(m.seq, readings[m.seq]).statements)
            standing = (*standing, *(s for s in said if s.by_user and s.lasts))[-STANDING_SHOWN:]

    digest = Digest(messages[-1].seq, slots, summary, standing)
    return Compaction(digest, tuple(facts), rejected, tuple(amended.values()))


def _batches(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
    start = size = 0
    for end, message in enumerate(messages, 1):
        size += min(len(body(message)), MESSAGE_CHARS) + 20
        if size >= WRITER_CHARS or end == len(messages):
            yield messages[start:end]
            start, size = end, 0
