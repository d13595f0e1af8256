"""Adapts the heads to an operator's logs, and keeps only what does better on logs that it did not see."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from longtalk_server.errors import InvalidError
from longtalk_server.memory.focus.heads import HEAD_NAMES, HeadName, Heads
from longtalk_server.offline.training.dialogue import Dialogue
from longtalk_server.offline.training.examples import Example, examples
from longtalk_server.offline.training.figures import answers, quality
from longtalk_server.offline.training.fit import YES_OR_NO, fit
from longtalk_server.text.concepts import Concepts
from longtalk_server.tracker.tracker import Tracker

FOLDS = 5
MIN_EXAMPLES = 20

Progress = Callable[[Sequence[Any], str], Iterable[Any]]
"""Yields the steps that it is given, and may show how far the named stage has got."""


@dataclass(frozen=True, slots=True)
class Outcome:
    task: HeadName
    learned_from: int
    held_out: int
    before: float | None = None
    after: float | None = None
    """The held-out score after training, or None if there was too little to learn from."""

    @property
    def improved(self) -> bool:
        return self.before is not None and self.after is not None and self.after > self.before


def adapt(
    heads: Heads,
    dialogues: Sequence[Dialogue],
    tracker: Tracker,
    concepts: Concepts,
    progress: Progress = lambda steps, _: steps,
) -> tuple[Heads, list[Outcome]]:
    """Holds out every fifth conversation, or the last fifth of each if there are fewer than five."""
    found: list[Example] = []
    for number, dialogue in enumerate(progress(dialogues, "Reading")):
        own = list(examples(dialogue, tracker, concepts))
        for at, example in enumerate(own):
            fold = number % FOLDS if len(dialogues) >= FOLDS else at * FOLDS // len(own)
            found.append(replace(example, held_out=fold == FOLDS - 1))

    adapted, outcomes = dict(heads), []
    for task in progress(HEAD_NAMES, "Training"):
        usable = [e for e in found if e.task == task and (task in YES_OR_NO or e.right.any())]
        seen, unseen = [e for e in usable if not e.held_out], [e for e in usable if e.held_out]
        outcome = Outcome(task, len(seen), len(unseen))
        if _is_enough(seen, MIN_EXAMPLES) and _is_enough(unseen, MIN_EXAMPLES // 4):
            head = fit(seen, heads[task])
            outcome = replace(outcome, before=quality(heads[task], unseen), after=quality(head, unseen))
            if outcome.improved:
                adapted[task] = head
        outcomes.append(outcome)
    if all(outcome.after is None for outcome in outcomes):
        raise InvalidError("The logs are too short to learn from. Give a few hundred messages or more.")
    return adapted, outcomes


def _is_enough(found: Sequence[Example], count: int) -> bool:
    """Whether there are `count` examples, and for a yes-or-no head, some of each answer."""
    if found and found[0].task in YES_OR_NO and not 0 < answers(found).sum() < len(found):
        return False
    return len(found) >= count
