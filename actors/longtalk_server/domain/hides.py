"""Hides: what a user asked to have kept out of prompts, as the exact spans that the request was resolved to.

A mask has the length of the text that it covers, so every other span of the message keeps its meaning.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeVar

from longtalk_server.domain.chat import ToolCall, parsed_arguments
from longtalk_server.domain.events import Correction, Message, Part, Pin, body
from longtalk_server.domain.readings import Reading, Statement
from longtalk_server.domain.spans import Span

HideKind = Literal["forget", "off_record"]
"""What is forgotten is masked for every session, and what is off the record for all but its own."""

MARK, SHORT_MARK = "[forgotten]", "[…]"
_MARKS = re.compile(r"\[(?:forgotten|…)\]")

E = TypeVar("E")


class Place(NamedTuple):
    session: str
    span: Span


@dataclass(frozen=True, slots=True)
class Resolution:
    """What a request comes to. Storing it twice changes nothing."""

    id: str
    kind: HideKind
    places: tuple[Place, ...]
    origin: str = ""
    """The session in which it was asked for, unless a call made it."""
    request: str = ""
    """The id of the message that asked."""
    item: str = ""


class Mask(NamedTuple):
    """One span of one hide."""

    span: Span
    kind: HideKind
    is_undone: bool = False

    @classmethod
    def deferred(cls, span: Span) -> "Mask":
        """No hide may rewrite a step of an open task, so until that is over only other sessions lose it."""
        return cls(span, "off_record")


def by_event(places: Iterable[Place]) -> defaultdict[str, dict[int, list[Span]]]:
    """Groups the spans by session, and then by seq."""
    grouped = defaultdict[str, dict[int, list[Span]]](dict)
    for session, span in places:
        grouped[session].setdefault(span.seq, []).append(span)
    return grouped


def hide_id(*names: str) -> str:
    return hashlib.sha256("\0".join(names).encode()).hexdigest()[:32]


def without_marks(text: str) -> str:
    return _MARKS.sub("", text) if "[" in text else text


def says_anything(text: str) -> bool:
    """Whether more is left of a masked text than marks and punctuation."""
    return any(map(str.isalnum, without_marks(text)))


def blanked(text: str, spans: Iterable[Span], mark: str = MARK, offset: int = 0) -> str:
    """Returns the text, which begins at `offset` in its message, with a mark over each span.

    Only a mask at the very end changes the length.
    """
    merged = list[tuple[int, int]]()
    for span in sorted(spans):
        start, end = max(span.start - offset, 0), min(span.end - offset, len(text))
        if start < end and merged and not text[merged[-1][1] : start].strip():
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    pieces, done = [], 0
    for start, end in merged:
        fitting = next(each for each in (mark, SHORT_MARK, "…") if len(each) <= end - start)
        pieces += [text[done:start], mark if end == len(text) else fitting.ljust(end - start)]
        done = end
    return "".join(pieces) + text[done:]


def masked(event: E, masks: Sequence[Mask], *, outside: bool = False) -> E:
    """Returns the event as its own session may use it, or as others may if it is read from `outside`.

    A pin or a slot that is hidden whole is left with no text.
    """
    if not (spans := _applying(masks, outside)):
        return event
    mark = MARK if any(each.kind == "forget" and not each.is_undone for each in masks) else SHORT_MARK
    if isinstance(event, Pin):
        return replace(event, text=_unless_blank(blanked(event.text, spans, mark)))
    if isinstance(event, Correction):
        return replace(event, value=_unless_blank(blanked(event.value or "", spans, mark)))
    return _masked_message(event, spans, mark) if isinstance(event, Message) else event  # type: ignore[return-value]


def masked_reading(reading: Reading, masks: Sequence[Mask], *, outside: bool = False) -> Reading:
    """Leaves out the hidden sentences, and the requests that a hide has settled, even one since undone.

    In "forget X, it's Y now", the request says what Y is a value of, so the two become one sentence.
    """
    if not masks:
        return reading
    spans, kept, settled = _applying(masks, outside), list[Statement](), None
    for said in reading.statements:
        own = [mask for mask in masks if mask.span.overlaps(said.span) or said.span.covers(mask.span)]
        if said.act == "forget" and own:
            settled = said
            continue
        if settled and said.replaces(settled):
            length = said.span.start - settled.span.start
            lead = f"{settled.text.rstrip(';')};".ljust(length)[:length]
            said = replace(said, span=replace(said.span, start=settled.span.start), text=lead + said.text)
        if any(mask.kind == "off_record" and not mask.is_undone for mask in own):
            said = replace(said, realm=said.realm or "off_record")
        if text := _unless_blank(blanked(said.text, spans, offset=said.span.start)):
            kept.append(replace(said, text=text))
    return replace(reading, statements=tuple(kept))


def _applying(masks: Sequence[Mask], outside: bool) -> list[Span]:
    wanted = (each for each in masks if not each.is_undone and (outside or each.kind == "forget"))
    return [each.span for each in wanted if each.span.start < each.span.end]


def _unless_blank(text: str) -> str:
    return text if says_anything(text) else ""


def _masked_message(message: Message, spans: Sequence[Span], mark: str) -> Message:
    """A span that reaches into the captions takes the images away. Reasoning may repeat anything."""
    whole, bare = body(message), replace(message, reasoning="", extra="", hidden="part")
    if not whole:
        return message
    if not says_anything(blanked(whole, spans)):
        return replace(bare, parts=(Part("text", mark),), tool_calls=(), descriptions=(), hidden="whole")
    calls, end = list[ToolCall](), len(whole)
    for call in reversed(message.tool_calls):
        start = end - len(call.arguments) - len(")")
        arguments = blanked(call.arguments, spans, mark, start)
        is_broken = not call.custom and isinstance(parsed_arguments(arguments), str)
        is_changed = arguments != call.arguments
        calls.insert(0, replace(call, arguments="{}" if is_broken else arguments) if is_changed else call)
        end = start - len(f"\n{call.name}(")
    captions, text = Span(message.seq, len(message.text), end), blanked(message.text, spans, mark)
    is_seen = captions.start == end or not any(map(captions.overlaps, spans))
    images = [part for part in message.parts if part.kind != "text" and is_seen]
    return replace(bare, parts=(*[Part("text", text)] * bool(text), *images), tool_calls=tuple(calls))
