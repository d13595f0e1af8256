"""A prompt as stored parts, and the one function that puts them together.

    head, frozen with the snapshot:  system | slots | summary | window
    tail, append-only:               [recalled] user, assistant, [recalled] user, assistant ...

Rendering reads no clock, tokenizer or index, so any replica gets the same prompt from the same parts.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from longtalk_server.memory.chat import ChatMessage, Instructions
from longtalk_server.memory.chunks import Span
from longtalk_server.memory.log import Draft, Message
from longtalk_server.memory.policy import Tier


@dataclass(frozen=True, slots=True)
class Snapshot:
    version: int = 0
    through: int = -1
    """The last message that the head covers. The tail is all after it."""
    notes: str = ""
    """Slots and summary, as they follow the system prompt."""
    window: tuple[ChatMessage, ...] = ()
    sources: tuple[int, ...] = ()
    """The window's messages, in step with it."""
    shown: tuple[Span, ...] = ()
    """What the window holds verbatim."""
    slot_sources: tuple[int, ...] = ()
    summary_sources: tuple[int, ...] = ()
    directed: int = -1
    """The last pin or correction that the notes reflect."""
    tokens: dict[str, int] = field(default_factory=dict)
    overflow: dict[str, int] = field(default_factory=dict)
    """How many pins, constraints and slots found no room."""
    focus: tuple[str, ...] = ()
    """That of the last trace before it."""


@dataclass(frozen=True, slots=True)
class Considered:
    span: Span
    tier: Tier
    score: float
    reason: str
    session: str = ""
    sources: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Trace:
    """What one reply's prompt added. It is rendered only under its own snapshot."""

    snapshot: int = 0
    before: int | None = None
    """The user's message that `text` precedes."""
    text: str = ""
    recalled: tuple[Considered, ...] = ()
    candidates: tuple[Considered, ...] = ()
    """The best of those that were left out, each with the reason."""
    directed: int = -1
    """The last pin or correction that the prompt tells of."""
    widened: bool = False
    """The caller asked for a wider window, which the next swap honours."""
    focus: tuple[str, ...] = ()
    """The question under study, the method branch and the detail, as far as there are any."""
    shifted: bool | None = None
    """The user's message changed the topic. None if the tracker did not say."""
    regions: tuple[int, ...] = ()
    """The messages that the next turn will likely build on, which the next swap tries to keep."""
    tokens: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Prompt:
    messages: tuple[ChatMessage, ...]
    trace: Trace
    tokens: int
    ranked: tuple[int, ...]
    """This session's messages that match the user's, best first, whether or not they were recalled."""
    snapshot: Snapshot


def as_chat(message: Draft) -> ChatMessage:
    return ChatMessage(message.role, message.text, message.name, message.tool_calls, message.tool_call_id)


def visible(messages: Iterable[Message], *, in_call: bool = False) -> list[Message]:
    """The messages that a model is shown. A result goes with its call, and leaves a blank if erased."""
    shown = []
    for message in messages:
        if message.role == "tool":
            if in_call:
                shown.append(message)
        elif message.role != "system":
            said = message.status not in ("erased", "failed") and bool(message.text or message.tool_calls)
            in_call = said and bool(message.tool_calls)
            if said:
                shown.append(message)
    return shown


def system_message(system: str, notes: str) -> tuple[ChatMessage, ...]:
    """One message, since many templates allow no more."""
    content = "\n\n".join(filter(None, (system, notes)))
    return (ChatMessage("system", content),) if content else ()


def with_recall(message: ChatMessage, recalled: str) -> ChatMessage:
    """In the user's own message, since many templates insist that roles alternate."""
    return replace(message, content=f"{recalled}\n\n{message.content}") if recalled else message


def render(
    snapshot: Snapshot,
    instructions: Instructions,
    tail: Sequence[Message],
    traces: Mapping[int, Trace],
    trace: Trace | None,
) -> tuple[ChatMessage, ...]:
    """`traces` are those of earlier replies, by their seq, and `trace` is the pending reply's."""
    tail = [message for message in tail if message.seq > snapshot.through]
    added = (*(traces.get(message.seq) for message in tail), trace)
    recalled = {t.before: t.text for t in added if t and t.text and t.snapshot == snapshot.version}
    last = snapshot.window[-1] if snapshot.window else None
    in_call = last is not None and (last.role == "tool" or bool(last.tool_calls))
    return (
        *system_message(instructions.system, snapshot.notes),
        *snapshot.window,
        *(with_recall(as_chat(m), recalled.get(m.seq, "")) for m in visible(tail, in_call=in_call)),
    )


def explain_message(
    seq: int, snapshot: Snapshot, tail_traces: Mapping[int, Trace] | Iterable[Trace], trace: Trace | None
) -> str:
    """Why a message on the path before a reply was, or was not, in that reply's prompt."""
    if seq > snapshot.through:
        return "In the prompt, verbatim: it came after the last swap."
    earlier = tail_traces.values() if isinstance(tail_traces, Mapping) else tail_traces
    places = []
    if seq in snapshot.sources:
        parts = sum(span.seq == seq for span in snapshot.shown)
        places.append("in the window" if parts == 1 else "in the window, as an excerpt")
    if seq in snapshot.slot_sources:
        places.append("as the source of a slot or pin")
    if seq in snapshot.summary_sources:
        places.append("as the source of a summary line")
    for when, traces in (("this turn", [trace] if trace else []), ("an earlier turn", earlier)):
        recalled = (record for t in traces if t.snapshot == snapshot.version for record in t.recalled)
        if record := _citing(seq, recalled):
            places.append(f"recalled for {when} with score {record.score:.2f} ({record.reason})")
    if places:
        return f"In the prompt: {'; '.join(places)}."
    if trace and (record := _citing(seq, trace.candidates)):
        return f"Not in the prompt: it had left the window, and scored {record.score:.2f} ({record.reason})."
    return "Not in the prompt: it had left the window, and was not among this turn's best matches."


def _citing(seq: int, records: Iterable[Considered]) -> Considered | None:
    return next((record for record in records if seq in record.sources and not record.session), None)
