"""Labels an operator's logs: from a message's metadata where that says, or else from what came after.

The heads see only the past, so what a conversation went on to do is a label that costs nothing.
A reply that brings back a rare entity which the question did not name shows what the question meant.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from longtalk.errors import InvalidRequestError
from longtalk.transfer.formats import Conversation, read_conversations
from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.domain.chat import Role
from longtalk_server.errors import InvalidError
from longtalk_server.memory.focus.discourse import CONTEXT_MESSAGES, Utterance
from longtalk_server.offline.training.dialogue import Dialogue, Labelled, holders, rewritten, words

RARE = 0.1
"""A term is rare if at most this share of all messages hold it."""
NEAR = 4
OUT_OF_SIGHT = 16
QUOTE_CHARS = 24


def read_logs(paths: Sequence[Path]) -> list[Dialogue]:
    """The files are in any format that `longtalk import` reads."""
    try:
        found = [(path, list(_branch(log))) for path in paths for log in read_conversations(path)]
    except InvalidRequestError as error:
        raise InvalidError(str(error)) from None
    plain = [[_line(message) for message in messages] for _, messages in found]
    read = [[Utterance.of(line.message(seq)) for seq, line in enumerate(lines)] for lines in plain]
    uses = Counter(word for utterances in read for utterance in utterances for word in utterance.words)
    limit = max(RARE * sum(map(len, read)), 6)
    common = frozenset(word for word, count in uses.items() if count > limit)
    dialogues = []
    for (path, messages), lines, utterances in zip(found, plain, read, strict=True):
        for at, message in enumerate(messages):
            if message.role == "user":
                guessed = _guess(lines, utterances, at, common)
                lines[at] = _stated(guessed, message.metadata, _recent(lines, at), path)
        dialogues.append(Dialogue("logs", tuple(lines)))
    return dialogues


def _branch(log: Conversation) -> Iterator[pb.Message]:
    """The messages with text, from the root to the head."""
    messages = {event.id: event.message for event in log.events if event.HasField("message")}
    path, at = [], log.head
    while message := messages.pop(at, None):
        path.append(message)
        at = message.parent_id
    return (m for m in reversed(path) if m.role in ("user", "assistant", "tool") and _line(m).text.strip())


def _line(message: pb.Message) -> Labelled:
    text = message.content or "\n".join(part.text for part in message.parts)
    return Labelled(cast(Role, message.role), text, message.name)


def _recent(lines: Sequence[Labelled], at: int) -> Sequence[Labelled]:
    return lines[max(0, at - CONTEXT_MESSAGES) : at]


def _guess(
    lines: Sequence[Labelled], utterances: Sequence[Utterance], at: int, common: frozenset[str]
) -> Labelled:
    line, now, later = lines[at], utterances[at], utterances[at + 1 : at + 1 + NEAR]
    if not at or not later or now.small_talk:
        return line
    earlier, reply = utterances[max(0, at - CONTEXT_MESSAGES) : at][::-1], later[0]

    # The user says it again in full, or else the reply names what the user did not.
    again = next((utterance for utterance in later if utterance.by_user), None)
    restated = bool(again and now.is_anaphoric and now.words and now.words < again.words)
    telling = (again.words if again and restated else reply.words) - now.words
    known = (mention.terms for utterance in earlier for mention in utterance.mentions)
    meant = next((key for key in known if key <= telling and not key <= common), frozenset[str]())
    names_its_own = any(not mention.terms <= common | now.noun for mention in now.mentions)
    if meant and (now.is_anaphoric or not names_its_own):
        line = replace(line, refers_to=meant, replies_to=holders(meant, _recent(lines, at)))
    elif names_its_own and not now.is_anaphoric:
        line = replace(line, refers_to=frozenset())
    if quoted := _quoted(now, earlier):
        line = replace(line, replies_to=quoted)

    before, after = _rare(earlier[:NEAR], common), _rare(later, common)
    if len(later) > 1 and before and after and len(before & after) != 1:
        line = replace(line, shifts=not before & after)

    in_sight = _rare(earlier[:OUT_OF_SIGHT], common)
    old = _rare(utterances[max(0, at - 400) : max(0, at - OUT_OF_SIGHT)], common) - in_sight
    brought_back = [m for m in reply.mentions if m.kind != "term" and m.terms <= old - now.words]
    # A message that names something old may have needed the past and not got it, so it stays unlabelled.
    if brought_back or not now.words & old:
        line = replace(line, needs_recall=bool(brought_back))
    return line


def _rare(utterances: Sequence[Utterance], common: frozenset[str]) -> frozenset[str]:
    return frozenset[str]().union(*(utterance.words for utterance in utterances)) - common


def _quoted(now: Utterance, earlier: Sequence[Utterance]) -> tuple[int, ...]:
    pieces = [now.text[at : at + QUOTE_CHARS] for at in range(0, len(now.text) - QUOTE_CHARS + 1, 8)]
    return tuple(back for back, old in enumerate(earlier, 1) if any(piece in old.text for piece in pieces))


def _stated(line: Labelled, labels: Mapping[str, str], earlier: Sequence[Labelled], path: Path) -> Labelled:
    """What the metadata states replaces what was guessed."""
    if "rewrite" in labels:
        told = rewritten(line.text, labels["rewrite"], earlier)
        line = replace(line, refers_to=told.refers_to, replies_to=told.replies_to)
    if "refers_to" in labels:
        meant = words(labels["refers_to"])
        line = replace(line, refers_to=meant, replies_to=holders(meant, earlier))
    if "replies_to" in labels:
        backs = labels["replies_to"].split(",")
        if not all(back.strip().isdecimal() and len(back) < 9 and int(back) for back in backs):
            raise InvalidError(f'{path}: the label replies_to counts messages back, such as "1" or "2,5".')
        line = replace(line, replies_to=tuple(map(int, backs)))

    def flag(name: str, guess: bool | None) -> bool | None:
        if name in labels and labels[name].casefold() not in ("true", "false"):
            raise InvalidError(f'{path}: the label {name} must be "true" or "false".')
        return labels[name].casefold() == "true" if name in labels else guess

    return replace(
        line, shifts=flag("shifts", line.shifts), needs_recall=flag("needs_recall", line.needs_recall)
    )
