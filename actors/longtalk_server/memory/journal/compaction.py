"""The summariser's whole job: fold a batch of messages into the digest."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.readings import Reading, Statement
from longtalk_server.domain.spans import Span, Tier
from longtalk_server.memory.facts.filling import Elicitation, SlotFiller
from longtalk_server.memory.facts.ledger import Fact, Ledger
from longtalk_server.memory.facts.triples import triples
from longtalk_server.memory.journal.pyramid import Pyramid, SummaryLine, extract, fold, merge
from longtalk_server.memory.journal.writing import MESSAGE_CHARS, Writer, repair, write

FORMAT = 1
"""The encoding of stored digests, items, snapshots and traces. Those of another are passed over."""

STEP_MESSAGES = 64
"""The most messages that one compaction takes. A longer backlog is digested in several."""
STANDING_SHOWN = 8
WRITER_CHARS = 4_000
"""How much new text the model is shown at a time."""


@dataclass(frozen=True, slots=True)
class Digest:
    """The summariser's rolling state. Its size is bounded."""

    through: int = -1
    slots: tuple[Fact, ...] = ()
    """The current values of the operator's slots. Every fact is an item too."""
    summary: Pyramid = ()
    elicitation: Elicitation = Elicitation()  # noqa: RUF009 (it is frozen)
    standing: tuple[Statement, ...] = ()
    """The newest sentences that last, which a model is shown so that it can tell what a message changes."""


@dataclass(frozen=True, slots=True)
class Item:
    """A fact, or a retired part of the summary: kept in the store and found by search."""

    tier: Tier
    text: str
    sources: tuple[int, ...]
    day: date
    fact: Fact | None = None

    @property
    def span(self) -> Span:
        if self.fact:
            return self.fact.span
        mark = -1 - zlib.crc32(self.text.encode(errors="replace")) % 2**30
        return Span(self.sources[-1], mark, mark + 1)


@dataclass(frozen=True, slots=True)
class Compaction:
    digest: Digest
    items: tuple[Item, ...] = ()
    rejected: int = 0
    """How many of the model's claims their sources did not support."""
    amended: tuple[Reading, ...] = ()
    """The readings to which the model added something."""


def compact(
    previous: Digest,
    read: Sequence[tuple[Message, Reading]],
    filler: SlotFiller,
    count: Callable[[str], int],
    level_tokens: int,
    writer: Writer | None = None,
) -> Compaction:
    """Digests the messages that follow `previous` on its path, and passes over any that it covers.

    `level_tokens` caps each level of the summary. Raises CompactionError if the writer's text is degenerate.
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

    pyramid, standing, rejected = previous.summary or ((),), previous.standing, 0
    items, amended = list[Item](), dict[int, Reading]()
    for batch in _batches(messages):
        lines = [line for message in batch for line in extract(readings[message.seq], count)]
        if writer and any(map(body, batch)):
            written = write(writer, standing, batch, readings, count)
            lines, rejected = repair(written.lines, lines), rejected + written.rejected
            amended |= written.readings
            said = (s for m in batch for s in amended.get(m.seq, readings[m.seq]).statements)
            standing = (*standing, *(s for s in said if s.by_user and s.lasts))[-STANDING_SHOWN:]
        pyramid, retired = fold([merge(pyramid[0], lines), *pyramid[1:]], level_tokens)
        items += map(_retire, retired)

    items += (
        Item("slots" if fact.is_slot else "triples", fact.text, fact.sources, fact.day, fact)
        for fact in facts
    )
    slots = Ledger([*previous.slots, *(fact for fact in facts if fact.is_slot)]).current()
    digest = Digest(messages[-1].seq, tuple(slots), pyramid, elicitation, standing)
    return Compaction(digest, tuple(items), rejected, tuple(amended.values()))


def _batches(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
    start = size = 0
    for end, message in enumerate(messages, 1):
        size += min(len(body(message)), MESSAGE_CHARS) + 20
        if size >= WRITER_CHARS or end == len(messages):
            yield messages[start:end]
            start, size = end, 0


def _retire(lines: Sequence[SummaryLine]) -> Item:
    sources = tuple(sorted({seq for line in lines for seq in line.sources}))
    return Item(
        "summary", " ".join(f"({line.speaker}) {line.text}" for line in lines), sources, lines[-1].day
    )
