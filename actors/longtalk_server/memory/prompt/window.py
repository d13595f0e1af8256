"""Chooses the turns that a new snapshot holds verbatim, and shortens those that cannot fit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from longtalk_server.domain.chat import ChatMessage
from longtalk_server.domain.events import Message, as_chat, body
from longtalk_server.domain.spans import Span
from longtalk_server.memory.focus.topics import Exchange

OMISSION = "\n[… {count} characters omitted …]\n"
OMITTED_ARGUMENTS = '{"omitted": "too long to show"}'
NEWEST_TURNS = 2
"""This many of the newest turns stay in the window, ahead of any older turn however active."""
MIN_ACTIVITY = 0.25
"""The activity that an old turn needs to stay in the window, even where there is room for it."""
MIN_EXCERPT_TOKENS = 48

Measure = Callable[[ChatMessage], int]


@dataclass(frozen=True, slots=True)
class WindowEntry:
    seq: int
    chat: ChatMessage
    shown: tuple[Span, ...]
    tokens: int


def choose(
    turns: Sequence[Exchange],
    activity: Sequence[float],
    measure: Measure,
    *,
    max_turns: int,
    cap_tokens: int,
    newest_cap_tokens: int,
) -> list[WindowEntry]:
    """Keeps the newest turn in any case, within its own cap, and then the most active while they fit."""
    if not turns:
        return []
    chosen = _fit(turns[-1], newest_cap_tokens, measure)
    room, places = cap_tokens - _tokens(chosen), max_turns - 1
    for at in sorted(range(len(turns) - 1), key=lambda at: (at < len(turns) - NEWEST_TURNS, -activity[at])):
        if not places or room <= 0:
            break
        if at < len(turns) - max_turns and activity[at] < MIN_ACTIVITY:
            continue
        if at >= len(turns) - NEWEST_TURNS:
            entries = _fit(turns[at], room // 2, measure) if room >= 4 * MIN_EXCERPT_TOKENS else []
            entries = _whole(turns[at], room * 2 // 3, measure) or entries
        else:
            entries = _whole(turns[at], room, measure)
        chosen += entries
        room, places = room - _tokens(entries), places - bool(entries)
    return sorted(chosen, key=lambda entry: entry.seq)


def _tokens(entries: Sequence[WindowEntry]) -> int:
    return sum(entry.tokens for entry in entries)


def _whole(messages: Sequence[Message], room: int, measure: Measure) -> list[WindowEntry]:
    """Returns all of the messages unchanged if they fit, or else none."""
    entries = []
    for message in messages:
        chat = as_chat(message)
        entries.append(
            WindowEntry(message.seq, chat, (Span(message.seq, 0, len(body(message))),), measure(chat))
        )
        if (room := room - entries[-1].tokens) < 0:
            return []
    return entries


def _steps(turn: Exchange) -> Iterator[Sequence[Message]]:
    """A tool call with its results, or any other message alone."""
    starts = [at for at, message in enumerate(turn) if message.role != "tool"]
    return (turn[start:end] for start, end in zip(starts, [*starts[1:], len(turn)], strict=False))


def _fit(turn: Exchange, room: int, measure: Measure) -> list[WindowEntry]:
    """The turn's opening and its last steps, shortened as far as need be. Early steps go whole."""
    if entries := _whole(turn, room, measure):
        return entries
    opening, *steps = list(_steps(turn)) or [()]
    for kept in (steps[-2:], steps[-1:], []):
        if entries := _shorten([*opening, *(message for step in kept for message in step)], room, measure):
            break
    for step in reversed(steps[:-2] if entries else ()):
        if not (more := _whole(step, room - _tokens(entries), measure)):
            break
        entries += more
    return entries


def _shorten(messages: Sequence[Message], room: int, measure: Measure) -> list[WindowEntry]:
    """Short messages stay whole, and the long ones share what is left equally. All, or none."""
    entries: list[WindowEntry] = []
    for message in sorted(messages, key=lambda message: measure(as_chat(message))):
        share = (room - _tokens(entries)) // (len(messages) - len(entries))
        if not (fitted := _whole([message], share, measure) or _excerpt(message, share, measure)):
            return []
        entries += fitted
    return entries


def _excerpt(message: Message, room: int, measure: Measure) -> list[WindowEntry]:
    """The beginning and the end, with a mark for what lay between."""
    text, chat = message.text, as_chat(message)
    if measure(replace(chat, content="")) > room // 2:
        calls = (replace(c, arguments=min(c.arguments, OMITTED_ARGUMENTS, key=len)) for c in chat.tool_calls)
        chat = replace(chat, tool_calls=tuple(calls))
        if (tokens := measure(chat)) <= room:
            return [WindowEntry(message.seq, chat, (Span(message.seq, 0, len(text)),), tokens)]
    keep = min(len(text) - 1, 6 * room)
    while keep >= 8:
        front, back = keep * 2 // 3, len(text) - keep // 3
        chat = replace(chat, content=text[:front] + OMISSION.format(count=back - front) + text[back:])
        if (tokens := measure(chat)) <= room:
            shown = Span(message.seq, 0, front), Span(message.seq, back, len(text))
            return [WindowEntry(message.seq, chat, shown, tokens)]
        keep = int(keep * min(0.95, room / tokens))
    return []
