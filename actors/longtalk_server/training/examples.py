"""Plays labelled dialogues through memory's own index, and records what each head would have read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from longtalk_server.memory import signals
from longtalk_server.memory.catalogue import Catalogue
from longtalk_server.memory.chunks import embeddable
from longtalk_server.memory.concepts import Concepts
from longtalk_server.memory.focus import Focus
from longtalk_server.memory.heads import Table, Task
from longtalk_server.memory.policy import Policy
from longtalk_server.memory.scene import SCENE_MESSAGES, Scene, Stage, Thread
from longtalk_server.tracker.tracker import Tracker
from longtalk_server.training.dialogue import Dialogue, Line


@dataclass(frozen=True, slots=True)
class Example:
    task: Task
    source: str
    held_out: bool
    table: Table
    right: NDArray[np.bool_]
    """For each row, whether it is a right answer."""
    plain: float
    """What a method without training makes of it: whether the nearest turn is right, or the cosine to it."""


def examples(dialogue: Dialogue, tracker: Tracker, concepts: Concepts) -> Iterator[Example]:
    catalogue = Catalogue(Policy(), concepts)
    stage, lines = Stage(catalogue.archive), dialogue.lines
    for seq, line in enumerate(lines):
        message = line.message(seq)
        catalogue.history.append(message)
        catalogue.archive.add(message)
        ahead = _needed_next(lines, seq) if line.role == "user" else ()
        if seq and (ahead or line != Line(line.role, line.text, line.name)):
            focus = Focus(tracker.track(line.text).vector)
            scene = stage.scene(catalogue.history.after(-1, 2 * SCENE_MESSAGES), focus.vector)
            lessons = list(_lessons(scene, line, ahead)) if scene.earlier else []
            if line.needs_recall is not None:
                query = catalogue.query(line.text, None)
                table = signals.gate_signals(scene, query, catalogue.search(query, focus, before_seq=seq))
                lessons.append(("gate", table, [line.needs_recall], query.asks))
            for task, table, right, plain in lessons:
                yield Example(task, dialogue.source, dialogue.held_out, table, np.array(right), float(plain))
        passages = embeddable([message])
        catalogue.add_vectors([span for span, _ in passages], tracker.embed([text for _, text in passages]))


def _needed_next(lines: Sequence[Line], seq: int) -> tuple[int, ...]:
    """The messages before this one that the user's next message builds on."""
    later = next((at for at in range(seq + 1, len(lines)) if lines[at].role == "user"), None)
    if later is None:
        return ()
    return tuple(later - back for back in lines[later].replies_to or () if later - back < seq)


def _lessons(
    scene: Scene, line: Line, ahead: Sequence[int]
) -> Iterator[tuple[Task, Table, list[bool], float]]:
    needed: dict[Task, Sequence[int]] = {
        "turns": [scene.now.seq - back for back in line.replies_to or ()],
        "next": ahead,
    }
    for task, seqs in needed.items():
        if seqs:
            right = [remark.seq in seqs for remark in scene.earlier]
            yield task, signals.turn_signals(scene), right, right[0]
    if line.refers_to is not None and scene.threads:
        right = [_is_meant(thread, line.refers_to, scene) for thread in scene.threads]
        # The nearest turn's longest entity is the best guess that takes no account of activity.
        nearest = min(scene.threads, key=lambda thread: (thread.said_at, -len(thread.mention.text)))
        plain = right[scene.threads.index(nearest)]
        yield "referent", signals.referent_signals(scene), [not line.refers_to, *right], plain
    if line.shifts is not None:
        yield "shift", signals.shift_signals(scene), [line.shifts], scene.cosines[0]


def _is_meant(thread: Thread, meant: frozenset[str], scene: Scene) -> bool:
    """Most of what the entity would add to the message was meant, and it is no mere scrap of that."""
    added = thread.mention.terms - scene.now.words
    return 2 * len(added & meant) > len(added) and 3 * len(added & meant) >= min(
        len(meant - scene.now.words), 6
    )
