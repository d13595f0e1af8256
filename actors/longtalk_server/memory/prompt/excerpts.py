"""Shortens one message to a number of tokens, and marks what it leaves out."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice

from longtalk_server.domain.chat import ChatMessage, described
from longtalk_server.domain.events import Message, as_chat, body
from longtalk_server.domain.spans import Span
from longtalk_server.memory.prompt.budget import Budget
from longtalk_server.memory.search.chunks import Chunk

OMISSION = "\n[… {count} characters omitted …]\n"
SHORT_OMISSION = "[…]"
OMITTED_ITEMS = "[… {count} items omitted …]"
OMITTED_IMAGES = "[… {count} images omitted …]"
OMITTED_ARGUMENTS = '{"omitted": "too long"}'

_LEAST_CHARS = 8
_BRIEF_RESULT_CHARS = 48
"""An excerpt that is shorter than this has no end and no count, since the count would outweigh it."""
_BRIEF_REMARK_CHARS = 400
_BRIEF_ARGUMENT_CHARS = 96
_CHARS_PER_ITEM = 8
"""A list or an object in a call's arguments keeps one item for this many characters that a string keeps."""
_TRIES = 8
_EDGE_SHARE = 8
"""The opening and the end of an abridged message each get one part in so many of its room."""
_MARK_TOKENS = 12
_SAMPLE_CHARS = 1_000

Measure = Callable[[ChatMessage], int]


@dataclass(frozen=True, slots=True)
class WindowEntry:
    seq: int
    chat: ChatMessage
    shown: tuple[Span, ...]
    tokens: int


@dataclass(frozen=True, eq=False)
class Excerpter:
    """Makes the forms of one message, from the least to the whole. Each is measured on first use."""

    message: Message
    chat: ChatMessage
    measure: Measure
    ending: str = ""
    """A mark that follows the text in every form."""

    @cached_property
    def _in_words(self) -> ChatMessage:
        """Every form but the whole has captions in place of images."""
        return described(self.chat)

    @cached_property
    def whole(self) -> WindowEntry:
        return self._entry(self.chat, (Span(self.message.seq, 0, len(body(self.message))),))

    @cached_property
    def brief(self) -> WindowEntry:
        """The shortest form that still tells what was said, called or returned."""
        chars = _BRIEF_RESULT_CHARS if self.chat.role == "tool" else _BRIEF_REMARK_CHARS
        return min(self.whole, self._cut(chars, _BRIEF_ARGUMENT_CHARS), key=_tokens)

    @cached_property
    def least(self) -> WindowEntry:
        return min(self.brief, self._cut(_LEAST_CHARS, None), key=_tokens)

    def within(self, room: int) -> WindowEntry:
        """Returns the fullest form that fits, or else the least. Long arguments give way before the text."""
        if self.whole.tokens <= room:
            return self.whole
        text_chars, calls = len(self._in_words.content), self.chat.tool_calls
        if calls and self._cut(text_chars, _BRIEF_ARGUMENT_CHARS).tokens <= room:
            longest = max(len(self.chat.reasoning), *(len(call.arguments) for call in calls))
            return _fullest(lambda n: self._cut(text_chars, _BRIEF_ARGUMENT_CHARS + n), longest, room)
        for argument_chars in _BRIEF_ARGUMENT_CHARS, _LEAST_CHARS, None:
            if self._cut(_LEAST_CHARS, argument_chars).tokens <= room:
                break
        else:
            return self.least
        return _fullest(lambda n: self._cut(_LEAST_CHARS + n, argument_chars), text_chars, room)

    def _cut(self, text_chars: int, argument_chars: int | None) -> WindowEntry:
        """Keeps that much of the text, and of the reasoning and each argument. None keeps no arguments."""
        seq, text = self.message.seq, self._in_words.content
        content, front, back = _excerpt(text, text_chars)
        calls = tuple(
            replace(
                call, arguments=min(call.arguments, _cut_arguments(call.arguments, argument_chars), key=len)
            )
            for call in self.chat.tool_calls
        )
        end = len(body(self.message)) if calls == self.chat.tool_calls else len(text)
        shown = Span(seq, 0, front), Span(seq, back, end)
        # Some providers refuse a tool loop whose reasoning is missing, so a little of it always stays.
        reasoning = _excerpt(self.chat.reasoning, argument_chars or _LEAST_CHARS)[0]
        return self._entry(
            replace(self._in_words, content=content, tool_calls=calls, reasoning=reasoning), shown
        )

    def _entry(self, chat: ChatMessage, shown: tuple[Span, ...]) -> WindowEntry:
        chat = replace(chat, content=chat.content + self.ending)
        return WindowEntry(self.message.seq, chat, shown, self.measure(chat))


def abridged(message: Message, wanted: Sequence[Chunk], budget: Budget, room: int) -> WindowEntry:
    """Returns a long message's opening, its end, and as many of the wanted chunks as fit."""
    chat, seq, text = as_chat(message), message.seq, message.text
    spent = accumulate(budget.measure(replace(chat, content="", images=(image,))) for image in chat.images)
    images = chat.images[: sum(tokens <= room * 2 // 3 for tokens in spent)]
    lost = f"\n{OMITTED_IMAGES.format(count=len(chat.images) - len(images))}" if images != chat.images else ""
    chat = replace(chat, content=lost, images=images)
    free = room - budget.measure(chat)
    sample = text[:_SAMPLE_CHARS] + text[-_SAMPLE_CHARS:]
    chars_per_token = len(sample) / max(budget.counter.count(sample), 1)
    edge = int(chars_per_token * free / _EDGE_SHARE)
    taken = [
        Chunk(Span(seq, 0, min(edge, len(text))), "", ""),
        Chunk(Span(seq, max(len(text) - edge, 0), len(text)), "", ""),
    ]
    free -= 2 * free // _EDGE_SHARE
    for chunk in wanted:
        if free <= _MARK_TOKENS:
            break
        if chunk.span.end <= len(text) and not any(each.span.covers(chunk.span) for each in taken[:2]):
            free -= budget.counter.count(chunk.text) + _MARK_TOKENS
            taken.append(chunk)
    while True:
        content, shown = _joined(text, taken)
        entry = WindowEntry(seq, cut := replace(chat, content=content + lost), shown, budget.measure(cut))
        if entry.tokens <= room or not taken:
            return entry
        last = taken.pop()
        excess = int(chars_per_token * (entry.tokens - room)) + _LEAST_CHARS
        if last.span.end - last.span.start > 4 * _LEAST_CHARS + excess:
            taken.append(last._replace(span=replace(last.span, end=last.span.end - excess)))


def _joined(text: str, chunks: Sequence[Chunk]) -> tuple[str, tuple[Span, ...]]:
    """Returns the chunks' text in order. Each gap's mark names the heading that the next is under."""
    content, shown = "", list[Span]()
    for span, _, heading in sorted(chunks):
        end = shown[-1].end if shown else 0
        if shown and span.start <= end + _LEAST_CHARS:
            content += text[end : span.end]
            shown[-1] = replace(shown[-1], end=max(end, span.end))
            continue
        gap = OMISSION.format(count=span.start - end) + (f"[{heading}]\n" if heading else "")
        content += gap * bool(span.start) + text[span.start : span.end]
        shown.append(span)
    rest = len(text) - (shown[-1].end if shown else 0)
    return content + OMISSION.format(count=rest) * bool(rest), tuple(shown)


def _tokens(entry: WindowEntry) -> int:
    return entry.tokens


def _fullest(cut: Callable[[int], WindowEntry], too_many: int, room: int) -> WindowEntry:
    """Searches for the most characters that fit, given that none do. Tokens grow about in step with them."""
    best, fitting = cut(0), 0
    base, chars = best.tokens, min(3 * (room - best.tokens), too_many - 1)
    for _ in range(_TRIES):
        if chars <= fitting or room - best.tokens <= room // 100:
            break
        if (entry := cut(chars)).tokens <= room:
            best, fitting = entry, chars
        else:
            too_many = chars
        guess = chars * (room - room // 200 - base) // max(entry.tokens - base, 1)
        chars = guess if fitting < guess < too_many else (fitting + too_many) // 2
    return best


def _excerpt(text: str, chars: int) -> tuple[str, int, int]:
    """Returns the beginning and the end around a mark, and the bounds of what the mark stands for."""
    if chars < _BRIEF_RESULT_CHARS:
        front, back, mark = chars, len(text), SHORT_OMISSION
    else:
        front, back = chars * 2 // 3, len(text) - chars // 3
        mark = OMISSION.format(count=back - front)
    if back - front <= len(mark):
        return text, len(text), len(text)
    return text[:front] + mark + text[back:], front, back


def _cut_arguments(arguments: str, chars: int | None) -> str:
    """Returns JSON of the same shape, so that a file's path outlives the long text that was written to it."""
    if chars is None:
        return OMITTED_ARGUMENTS
    try:
        whole = json.loads(arguments)
        cut = _cut_value(whole, chars)
        return arguments if cut == whole else _as_json(cut)
    except (ValueError, RecursionError):
        return _as_json({"input": _excerpt(arguments, chars)[0]})


def _as_json(value: object) -> str:
    # An escape in the arguments may have stood for half of a surrogate pair, which UTF-8 cannot hold.
    return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()


def _cut_value(value: object, chars: int) -> object:
    items = max(chars // _CHARS_PER_ITEM, 4)
    if isinstance(value, str):
        return _excerpt(value, chars)[0]
    if not isinstance(value, list | dict):
        return value
    marks = [OMITTED_ITEMS.format(count=len(value) - items)] if len(value) > items else []
    if isinstance(value, list):
        return [*(_cut_value(item, chars) for item in value[:items]), *marks]
    kept = {key: _cut_value(item, chars) for key, item in islice(value.items(), items)}
    return kept | ({"…": marks[0]} if marks else {})
