"""The summariser's whole job: fold a batch of messages into the digest."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.spans import Span, Tier
from longtalk_server.memory.facts.ledger import Fact, Ledger
from longtalk_server.memory.facts.reading import DialogueState, Extractor
from longtalk_server.memory.summary.pyramid import Pyramid, SummaryLine, extract, fold, merge
from longtalk_server.memory.summary.writing import MESSAGE_CHARS, Writer, repair, write

FORMAT = 1
"""The version of stored digests, items, snapshots and traces. Those of another version are rebuilt."""

STEP_MESSAGES = 64
"""The most messages that one compaction takes. A longer backlog is digested in several."""
DIGEST_SLOTS = 256
WRITER_CHARS = 4_000
"""How much new text the model is shown at a time."""


@dataclass(frozen=True, slots=True)
class Digest:
    """The summariser's rolling state. Its size is bounded."""

    through: int = -1
    slots: tuple[Fact, ...] = ()
    """The current value of the weightiest slots. Every fact is an item too."""
    summary: Pyramid = ()
    thread: DialogueState = DialogueState()  # noqa: RUF009 (it is frozen)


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


def compact(
    previous: Digest,
    messages: Sequence[Message],
    extractor: Extractor,
    count: Callable[[str], int],
    level_tokens: int,
    writer: Writer | None = None,
) -> Compaction:
    """Digests the messages that follow `previous` on its path, and passes over any that it covers.

    `level_tokens` caps each level of the summary. Raises CompactionError if the writer's text is degenerate.
    """
    messages = [message for message in messages if message.seq > previous.through]
    if not messages:
        return Compaction(previous)
    thread = previous.thread
    facts: list[Fact] = []
    for message in messages:
        stated, thread = extractor.read(message, thread)
        facts += stated
    ledger = Ledger([*previous.slots, *(fact for fact in facts if fact.is_slot)])

    pyramid, rejected = previous.summary or ((),), 0
    items: list[Item] = []
    for batch in _batches(messages):
        extracted = (line for message in batch if (line := extract(message, count)))
        lines = merge(pyramid[0], extracted)
        if writer and any(map(body, batch)):
            written = write(writer, pyramid[0], batch, extractor, count, 2 * level_tokens)
            lines = repair(written.lines, lines)
            facts += written.triples
            rejected += written.rejected
        levels = [[line for line in level if not is_stale(line, ledger)] for level in (lines, *pyramid[1:])]
        pyramid, retired = fold(levels, level_tokens)
        items += (_retire(group, batch[-1].when.date()) for group in retired)

    items += (
        Item("slots" if fact.is_slot else "triples", fact.text, fact.sources, fact.day, fact)
        for fact in facts
    )
    slots = sorted(ledger.current(), key=lambda fact: fact.kind not in ("constraint", "slot"))
    return Compaction(
        Digest(messages[-1].seq, tuple(slots[:DIGEST_SLOTS]), pyramid, thread), tuple(items), rejected
    )


def is_stale(line: SummaryLine, ledger: Ledger) -> bool:
    """Whether the line tells of a value that a slot has since replaced."""
    if line.span:
        return bool(ledger.replacing(line.span))
    stated = (fact for seq in line.sources for fact in ledger.stated_in(seq))
    return any(ledger.successor(fact) and (fact.value in line.text or not fact.attribute) for fact in stated)


def _batches(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
    start = size = 0
    for end, message in enumerate(messages, 1):
        size += min(len(body(message)), MESSAGE_CHARS) + 20
        if size >= WRITER_CHARS or end == len(messages):
            yield messages[start:end]
            start, size = end, 0


def _retire(lines: Sequence[SummaryLine], day: date) -> Item:
    sources = tuple(sorted({seq for line in lines for seq in line.sources}))
    return Item("summary", " ".join(f"({line.speaker}) {line.text}" for line in lines), sources, day)
