"""Checks one slot, or one line of the journal, against the messages that it cites."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from longtalk_server.domain.events import Message, body
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.memory.journal.grounding import supports
from longtalk_server.memory.journal.lines import Line
from longtalk_server.memory.session import SessionMemory
from longtalk_server.memory.views.claims import events_behind
from longtalk_server.memory.views.doubts import Doubt, SlotTrial
from longtalk_server.text.sentences import sentences
from longtalk_server.text.terms import squeeze

QUOTED_CHARS = 600
_UNSUPPORTED = "Its source does not say so."


@dataclass(frozen=True, slots=True)
class SourceCheck:
    kind: Literal["slot", "constraint", "line"]
    text: str
    sources: tuple[int, ...]
    quotation: str
    """The words that it rests on."""
    doubt: str = ""
    """Why a person should look at it."""


def check_line(memory: SessionMemory, line: Line) -> SourceCheck | None:
    """Returns None if a source is not at hand."""
    sources = [body(message) for message in map(memory.history.get, line.sources) if message]
    if len(sources) < len(line.sources):
        return None
    if line.kind == "summary":
        quotation, holds = " ".join(sources), supports(sources, line.text)
    else:
        quotation = sources[0][line.span.start : line.span.end]
        holds = line.text.removesuffix(" […]") in quotation
    return SourceCheck(
        "line", line.text, line.sources, quotation[:QUOTED_CHARS], "" if holds else _UNSUPPORTED
    )


def check_fact(memory: SessionMemory, fact: Fact) -> SourceCheck | None:
    """Returns None for what a caller has set, and if a source is not at hand."""
    held = [memory.history.get(seq) for seq in sorted(events_behind(memory, fact))]
    if not fact.sources or len(sources := list(filter(None, held))) < len(held):
        return None
    parts = [squeeze(part) for part in fact.value.split(", ")]  # A tool may give an address in parts.
    wordings = [text for message in sources for text in _wordings(message)]
    bearing = [text for text in wordings if any(part in squeeze(text) for part in parts)]
    own = _sentence_of(fact, sources[-1])
    quotation = own if own in bearing or not bearing else bearing[-1]
    spec = memory.config.filler.spec_of(fact.key) if fact.kind == "slot" else None
    trial = SlotTrial(memory, fact, spec, own) if spec else None
    is_said = all(any(part in squeeze(text) for text in bearing) for part in parts)
    if not (is_said or (trial and trial.is_implied(sources))):
        doubt = Doubt("Its source does not hold these words.")
    else:
        doubt = next(trial.doubts() if trial else iter(()), Doubt(""))
    quotation = " […] ".join(
        filter(None, (quotation[: QUOTED_CHARS // 2] if doubt.evidence else quotation, doubt.evidence))
    )
    kind: Literal["slot", "constraint"] = "constraint" if fact.kind == "constraint" else "slot"
    return SourceCheck(kind, fact.text, fact.sources, quotation[:QUOTED_CHARS], doubt.reason)


def _wordings(message: Message) -> Iterator[str]:
    """Yields the message's sentences, or its JSON without escapes."""
    for text in message.text, *(call.arguments for call in message.tool_calls):
        with suppress(ValueError, RecursionError):
            yield json.dumps(json.loads(text), ensure_ascii=False)
        yield from (text[start:end] for start, end in sentences(text))
    yield message.text


def _sentence_of(fact: Fact, message: Message) -> str:
    bounds = (each for each in sentences(message.text) if fact.span.start < each[1])
    start, end = next(bounds, (0, 0))
    return message.text[start:end]
