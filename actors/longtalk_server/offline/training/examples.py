"""Plays labelled dialogues through memory's own index, and records what each head would have read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from longtalk_server.llm.estimate import Estimate
from longtalk_server.memory.focus import features
from longtalk_server.memory.focus.discourse import CONTEXT_MESSAGES, Antecedent, Discourse
from longtalk_server.memory.focus.gate import gate_features
from longtalk_server.memory.focus.heads import Features, HeadName
from longtalk_server.memory.focus.lookup import Lookup
from longtalk_server.memory.focus.tracking import Focus
from longtalk_server.memory.playback import Playback
from longtalk_server.memory.policy import MemoryConfig, Policy
from longtalk_server.offline.training.dialogue import Dialogue, Labelled
from longtalk_server.text.concepts import Concepts
from longtalk_server.tracker.tracker import Tracker

_BUDGET_TOKENS = 2048


@dataclass(frozen=True, slots=True)
class Example:
    task: HeadName
    source: str
    held_out: bool
    table: Features
    right: NDArray[np.bool_]
    """For each row, whether it is a right answer."""
    plain: float
    """The untrained baseline's result: whether the nearest turn is right, or the cosine to it."""


def examples(dialogue: Dialogue, tracker: Tracker, concepts: Concepts) -> Iterator[Example]:
    """Plays the dialogue as messages that are appended one at a time. No prompt is built."""
    playback = Playback(
        MemoryConfig(Policy(), Estimate(), _BUDGET_TOKENS, concepts), tracker, summarises=False
    )
    memory, lines = playback.memory, dialogue.lines
    for seq, line in enumerate(lines):
        playback.append(line.message(seq))
        ahead = _needed_next(lines, seq) if line.role == "user" else ()
        if seq and (ahead or line != Labelled(line.role, line.text, line.name)):
            vector = tracker.track(line.text)
            recent = memory.history.after(-1, 2 * CONTEXT_MESSAGES)
            context = memory.parser.parse(recent, vector)
            lessons = list(_lessons(context, line, ahead)) if context.earlier else []
            if line.needs_recall is not None:
                lookup = Lookup(memory.retriever(before_seq=seq), memory.parser, None)
                search = lookup.search(recent, context, Focus())
                lessons.append(("gate", gate_features(search), [line.needs_recall], search.query.asks))
            for task, table, right, plain in lessons:
                yield Example(task, dialogue.source, dialogue.held_out, table, np.array(right), float(plain))
        playback.pause()


def _needed_next(lines: Sequence[Labelled], seq: int) -> tuple[int, ...]:
    """The messages before this one that the user's next message builds on."""
    later = next((at for at in range(seq + 1, len(lines)) if lines[at].role == "user"), None)
    if later is None:
        return ()
    return tuple(later - back for back in lines[later].replies_to or () if later - back < seq)


def _lessons(
    context: Discourse, line: Labelled, ahead: Sequence[int]
) -> Iterator[tuple[HeadName, Features, list[bool], float]]:
    needed: dict[HeadName, Sequence[int]] = {
        "turns": [context.now.seq - back for back in line.replies_to or ()],
        "next": ahead,
    }
    for task, seqs in needed.items():
        if seqs:
            right = [utterance.seq in seqs for utterance in context.earlier]
            yield task, features.turn_features(context), right, right[0]
    if line.refers_to is not None and context.antecedents:
        right = [_is_meant(antecedent, line.refers_to, context) for antecedent in context.antecedents]
        # The nearest turn's longest entity is the best guess that takes no account of activity.
        nearest = min(
            context.antecedents, key=lambda antecedent: (antecedent.said_at, -len(antecedent.mention.text))
        )
        plain = right[context.antecedents.index(nearest)]
        yield "referent", features.referent_features(context), [not line.refers_to, *right], plain
    if line.shifts is not None:
        yield "shift", features.shift_features(context), [line.shifts], context.cosines[0]


def _is_meant(antecedent: Antecedent, meant: frozenset[str], context: Discourse) -> bool:
    """Most of what the entity would add to the message was meant, and it is no mere scrap of that."""
    added = antecedent.mention.terms - context.now.words
    return 2 * len(added & meant) > len(added) and 3 * len(added & meant) >= min(
        len(meant - context.now.words), 6
    )
