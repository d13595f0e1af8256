"""Builds the next snapshot. The warm swap and the cold one are this same function."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from longtalk_server.memory import topics, window
from longtalk_server.memory.catalogue import Catalogue
from longtalk_server.memory.chat import ChatMessage, Instructions, TokenCounter
from longtalk_server.memory.chunks import Span
from longtalk_server.memory.directives import Directives
from longtalk_server.memory.identifiers import identifiers
from longtalk_server.memory.log import Message
from longtalk_server.memory.notes import Notes, write_notes
from longtalk_server.memory.policy import Policy, Shares
from longtalk_server.memory.prompt import Snapshot, as_chat, system_message, visible
from longtalk_server.memory.summary import Pyramid
from longtalk_server.memory.topics import Turn

LOOK_BACK_MESSAGES = 400
LOOK_BACK_TURNS = 40
MAX_CHARS_PER_TOKEN = 32


@dataclass(frozen=True, slots=True)
class Budget:
    counter: TokenCounter
    tokens: int
    policy: Policy

    def measure(self, message: ChatMessage) -> int:
        # Tokenising a pasted book takes a second, only to learn that it does not fit.
        if len(message.content) > MAX_CHARS_PER_TOKEN * self.tokens:
            return len(message.content)
        return self.counter.count_message(message)

    def size(self, instructions: Instructions, messages: Iterable[ChatMessage]) -> int:
        """The prompt's tokens. Counting stops once they pass the budget."""
        size = self.counter.count_frame(instructions.tools)
        for message in messages:
            if (size := size + self.measure(message)) > self.tokens:
                break
        return size

    def shares(self, instructions: Instructions) -> Shares:
        fixed = self.size(instructions, system_message(instructions.system, ""))
        return Shares(self.tokens - fixed, self.policy)


def freeze(
    previous: Snapshot,
    instructions: Instructions,
    budget: Budget,
    catalogue: Catalogue,
    directives: Directives,
    pyramid: Pyramid,
    *,
    pending: Sequence[Message],
    recalled: Collection[int],
    expected: Collection[int],
    shifts: Mapping[int, bool],
    widen: bool,
) -> Snapshot:
    """With its tail, the snapshot fits the budget, if the instructions alone do.

    A turn that still awaits its reply stays in the tail if it can, so that it may be given recall.
    """
    shares, history = budget.shares(instructions), catalogue.history
    messages = [*history.after(-1, LOOK_BACK_MESSAGES), *pending]
    recent = topics.turns(visible(messages))[-LOOK_BACK_TURNS:]
    through, room = messages[-1].seq if messages else previous.through, shares.room
    if recent and _is_open(recent[-1]) and recent[-1][0].seq > previous.through:
        tokens = sum(budget.measure(as_chat(message)) for message in recent[-1])
        if tokens <= (room if len(recent[-1]) == 1 else room // 3):
            opening = recent.pop()[0]
            through, room = -1 if opening.parent is None else opening.parent, room - tokens
    # A long message squeezes recall first, then the head.
    head_room = min(shares.head + widen * shares.next_message, max(room - shares.recall, room * 2 // 3))

    steadiness = 2.0 if widen else topics.steadiness(recent, catalogue.archive.keywords, shifts)
    turns = [*_older_turns(catalogue, {*previous.sources, *recalled}, recent, through), *recent]
    activity = _activity(catalogue, turns, recalled, expected)
    pins = directives.pins.values()
    ids = identifiers([message for turn in recent for message in turn])

    def notes_beside(shown: Sequence[Span], cap_tokens: int) -> Notes:
        return write_notes(
            [pin for pin in pins if pin.message is None or pin.message <= through],
            catalogue,
            pyramid,
            ids,
            through=through,
            shown=shown,
            shares=shares,
            cap_tokens=cap_tokens,
            count=budget.counter.count,
        )

    # The notes depend on what the window shows, so the window is sized against their upper bound.
    window_room = head_room - budget.counter.count(notes_beside((), head_room * 3 // 5).text) - 8
    entries = window.choose(
        turns,
        activity,
        budget.measure,
        max_turns=shares.window_turns(steadiness),
        cap_tokens=min(shares.window(steadiness), window_room),
        newest_cap_tokens=min(shares.window(2.0), window_room),
    )
    shown = tuple(span for entry in entries for span in entry.shown)
    window_tokens = sum(entry.tokens for entry in entries)
    cap_tokens = head_room - window_tokens - 8
    while True:
        notes = notes_beside(shown, cap_tokens)
        added = (
            shares.room - budget.shares(replace(instructions, system=_joined(instructions, notes.text))).room
        )
        if not notes.text or added + window_tokens <= room:
            break
        cap_tokens -= 16
    summary_tokens = budget.counter.count("\n".join(notes.summary_lines))
    return Snapshot(
        version=previous.version + 1,
        through=through,
        notes=notes.text,
        window=tuple(entry.chat for entry in entries),
        sources=tuple(entry.seq for entry in entries),
        shown=shown,
        slot_sources=tuple(sorted(notes.slot_sources)),
        summary_sources=tuple(sorted(notes.summary_sources)),
        directed=directives.last,
        tokens={"slots": added - summary_tokens, "summary": summary_tokens, "window": window_tokens},
        overflow=notes.overflow,
    )


def _joined(instructions: Instructions, notes: str) -> str:
    return "".join(message.content for message in system_message(instructions.system, notes))


def _is_open(turn: Turn) -> bool:
    return turn[0].role == "user" and (turn[-1].role != "assistant" or bool(turn[-1].tool_calls))


def _older_turns(
    catalogue: Catalogue, seqs: Collection[int], recent: Sequence[Turn], through: int
) -> list[Turn]:
    """The plain exchanges, from before the recent turns, that those messages belong to."""
    history, found = catalogue.history, {}
    for message in filter(None, map(history.get, seqs)):
        opening = message if message.role == "user" or message.parent is None else history.get(message.parent)
        if opening and opening.role == "user" and opening.seq < (recent[0][0].seq if recent else through):
            reply = message if message is not opening else history.following(opening.seq)
            if (
                reply
                and reply.role == "assistant"
                and not reply.tool_calls
                and len(visible([opening, reply])) == 2
            ):
                found[opening.seq] = [opening, reply]
    return [found[seq] for seq in sorted(found)]


def _activity(
    catalogue: Catalogue, turns: Sequence[Turn], recalled: Collection[int], expected: Collection[int]
) -> list[float]:
    """Highest for a turn that brought in words which are still in use. Age decides among the rest."""
    index, subjects = catalogue.archive.keywords, [topics.subject(turn) for turn in turns]
    in_use = set().union(*subjects[-3:])
    unclaimed, scores = set(in_use), []
    for at, (turn, words) in enumerate(zip(turns, subjects, strict=True)):
        introduced, unclaimed = words & unclaimed, unclaimed - words
        outdated = any(catalogue.ledger.replacing(Span(m.seq, 0, len(m.text))) for m in turn)
        scores.append(
            0.4 * topics.shared(words, in_use, index)
            + min(sum(index.rarity(word) for word in sorted(introduced)), 1.0) * (len(introduced) > 1)
            + 0.6 * 0.8 ** (len(turns) - 1 - at)
            + 0.1 * any(message.seq in recalled for message in turn)
            + 0.4 * any(message.seq in expected for message in turn)
            - 2 * outdated
        )
    return scores
