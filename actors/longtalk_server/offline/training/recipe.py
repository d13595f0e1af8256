"""What the shipped heads learn from, and what is held out from them."""

from collections.abc import Sequence
from pathlib import Path

from longtalk_server.memory.focus.heads import HEAD_NAMES, Heads
from longtalk_server.offline.training.corpora import read_corpora
from longtalk_server.offline.training.dialogue import Dialogue
from longtalk_server.offline.training.examples import Example
from longtalk_server.offline.training.fit import fit
from longtalk_server.offline.training.generated import long_sessions, research
from longtalk_server.text.terms import width

GENERATED_DIALOGUES = 300
ASIDE_WIDTH = 60


def curriculum(data: Path) -> list[Dialogue]:
    dialogues = read_corpora(data)
    # IRC is left out of the long sessions: with many talks at once, it does look far back.
    joined = long_sessions([dialogue for dialogue in dialogues if dialogue.source != "irc"])
    chat = [
        line.text
        for dialogue in dialogues
        if dialogue.source in ("tiage", "kdconv") and not dialogue.held_out
        for line in dialogue.lines
        if width(line.text) <= ASIDE_WIDTH
    ]
    return [*dialogues, *research(GENERATED_DIALOGUES, chat), *joined]


def train(found: Sequence[Example]) -> Heads:
    """The gate is fitted with the ranker, whose scores it reads."""
    tasks = (task for task in HEAD_NAMES if task != "gate")
    return {task: fit([e for e in found if e.task == task and not e.held_out]) for task in tasks}
