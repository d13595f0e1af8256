"""Tells of steps in words, where a prompt has no room to show them as calls and results.

    [Folded steps]
    [… steps omitted, handle h12-78qzd …]
    h80kfa: "The import is wrong." run(command=make test) -> 3 failed
    h82bnw: part of src/app.py, as written:
    import sys
    [End of folded steps]

The note stands in a user's message or a tool's result. If it stood in a reply, the model would write notes.
"""

from collections.abc import Sequence

from longtalk_server.domain.chat import ToolCall
from longtalk_server.domain.events import Message, as_chat
from longtalk_server.memory.agent.calls import arguments_of, is_text
from longtalk_server.memory.agent.handles import TextHandle
from longtalk_server.memory.agent.pairing import pair
from longtalk_server.memory.agent.working_set import Copy
from longtalk_server.memory.prompt.quotes import unmarked
from longtalk_server.memory.prompt.window.excerpts import SHORT_OMISSION, excerpt
from longtalk_server.text.secrets import has_secret

OPENING, CLOSING = "[Folded steps]", "[End of folded steps]"
_EDITED = "[With the later edits, but no other changes]"
_GAP = "[… steps omitted"
REMARK_CHARS = 240
VALUE_CHARS = 100
RESULT_CHARS = 60
_MOST_LISTED = 8
"""A line names so many calls, and so many arguments of each."""
_SECRET_CHARS = 200
"""How far past a cut a secret is looked for, which the cut might make hard to tell."""


def note_of(lines: Sequence[str]) -> str:
    is_bare = len(lines) == 1 and lines[0].startswith(_GAP)
    return lines[0] if is_bare else "\n".join([OPENING, *lines, CLOSING])


def gap_line(handle: TextHandle | None) -> str:
    return f"{_GAP}{f', handle {handle}' if handle else ''} …]"


def step_line(step: Sequence[Message], handle: TextHandle | None) -> str:
    """Says in one line what was said, called and returned."""
    results = [_brief(each.text, RESULT_CHARS) for each in step[1 : _MOST_LISTED + 1]]
    returned = f" -> {' | '.join(results)}" if any(results) else ""
    return _named(handle, _asked(step[0]) + returned)


def with_written(copies: Sequence[Copy], handle: TextHandle | None) -> str:
    """Gives what a step wrote, exactly, and not what it replaced."""
    headings = (f"{'part of ' * each.is_edit}{each.path}" for each in copies)
    texts = (
        f"{heading}, as written:\n{with_caveats(each)}"
        for heading, each in zip(headings, copies, strict=True)
    )
    return _named(handle, unmarked("\n".join(texts)))


def with_caveats(copy: Copy) -> str:
    """Never calls the text current. Of the later calls, a quiet one is the likeliest to have written."""
    notes = [_EDITED] if copy.edits else []
    if copy.doubts:
        likeliest = min(reversed(copy.doubts), key=lambda use: is_text(use.result or ""))
        others = f" and {len(copy.doubts) - 1} more" if copy.doubts[1:] else ""
        notes.append(f"[May be out of date. Named since by {_call(likeliest.call, RESULT_CHARS)}{others}]")
    return "\n".join([*notes, copy.text])


def with_results(step: Sequence[Message], chars: int, handle: TextHandle | None) -> str:
    """Gives so many characters of each result, for a step that the model is about to answer."""
    asked, *results = pair([as_chat(each) for each in step]).messages
    calls = {call.id: _call(call, min(chars, VALUE_CHARS)) for call in asked.tool_calls}
    lines = (f"{calls.get(m.tool_call_id, '')} -> {unmarked(excerpt(m.content, chars)[0])}" for m in results)
    return _named(handle, "\n".join(filter(None, (_brief(asked.content, min(chars, REMARK_CHARS)), *lines))))


def _asked(message: Message) -> str:
    remark, calls = _brief(message.text, REMARK_CHARS), as_chat(message).tool_calls
    if not calls:
        return f"{message.role}: {remark}"
    called = [_call(call, VALUE_CHARS) for call in calls[:_MOST_LISTED]]
    more = [SHORT_OMISSION] if len(calls) > _MOST_LISTED else []
    return " ".join([*([f'"{remark}"'] if remark else []), *called, *more])


def _call(call: ToolCall, chars: int) -> str:
    arguments = list(arguments_of(call).items())[: _MOST_LISTED if chars >= RESULT_CHARS else 0]
    is_alone = len(arguments) == 1
    values = (f"{name}={text}" for name, text in arguments if is_alone or not is_text(text))
    return f"{_brief(call.name, VALUE_CHARS)}({', '.join(_brief(each, chars) for each in values)})"


def _brief(text: str, chars: int) -> str:
    if has_secret(text[: chars + _SECRET_CHARS]):
        return SHORT_OMISSION
    return unmarked(" ".join(text[:chars].split())) + ("…" if len(text) > chars else "")


def _named(handle: TextHandle | None, line: str) -> str:
    return f"{handle}: {line}" if handle else f"- {line}"
