"""Runs the heads over a discourse: what the message refers to, and where the conversation is heading."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from longtalk_server.memory.focus import features
from longtalk_server.memory.focus.discourse import Discourse, Utterance
from longtalk_server.memory.focus.heads import Heads
from longtalk_server.text.entities import Mention
from longtalk_server.text.sentences import is_question, sentences

SURE = 0.5
"""How likely it must be that a message refers to something, for that to steer recall."""
SURE_UNPROMPTED = 0.8
"""The probability needed when the message has no word such as "it" or "that"."""
RIVAL = 0.4
"""An entity with this share of the best one's probability is searched for too."""
MAX_REFERENTS = 3
REGIONS = 3
MIN_REGION = 0.15
SHIFT = 0.3
"""Shifts are rare, so the best F1 on the training data lies below one half."""
QUESTION_CHARS = 160


@dataclass(frozen=True, slots=True)
class Focus:
    """What the heads make of a message. Without heads, every field is empty or None."""

    referents: Mapping[Mention, float] = field(default_factory=dict)
    """What the message means without naming it, likeliest first, each with its weight in a search."""
    weights: Mapping[int, float] = field(default_factory=dict)
    """For each recent message, the probability that this one builds on it."""
    regions: tuple[int, ...] = ()
    """The earlier messages that the next turn will likely build on."""
    shifted: bool | None = None

    @classmethod
    def of(cls, context: Discourse, heads: Heads | None) -> Self:
        if not heads or not context.earlier:
            return cls()
        seqs, turns = [utterance.seq for utterance in context.earlier], features.turn_features(context)
        ahead = heads["next"].choose(turns)
        return cls(
            referents=_resolve(context, heads),
            weights=dict(zip(seqs, heads["turns"].choose(turns).tolist(), strict=True)),
            regions=tuple(seqs[at] for at in np.argsort(-ahead)[:REGIONS] if ahead[at] >= MIN_REGION),
            shifted=not context.now.small_talk
            and heads["shift"].chance(features.shift_features(context)) >= SHIFT,
        )

    @property
    def meant(self) -> dict[str, float]:
        return {mention.text: share for mention, share in self.referents.items()}

    def levels(self, context: Discourse, before: tuple[str, ...]) -> tuple[str, ...]:
        """The question under study, the method branch and the detail, given those of the turn before.

        A level is there only if those above it are.
        """
        now = context.now
        if now.small_talk:
            return before
        if not before or (self.shifted and not self.referents):
            return (_question(now.text),)
        named = [mention for mention in now.mentions if mention.kind not in ("quantity", "citation")]
        live = [mention for mention in named if mention.terms <= context.uses.keys()]
        taken_up = sorted(live, key=lambda mention: -context.worth(mention.terms))
        branches = [
            *(
                mention.text
                for mention in (*list(self.referents)[:1], *taken_up)
                if _is_branch(mention, before[0])
            ),
            *before[1:2],
            *(mention.text for mention in named if _is_branch(mention, before[0])),
        ]
        if not branches:
            return before[:1]
        details = [
            mention
            for mention in (*now.mentions, *list(self.referents)[:1])
            if mention.text.casefold() != branches[0].casefold() and not mention.terms <= now.noun
        ]
        details.sort(key=lambda mention: (mention.kind == "term", -context.worth(mention.terms)))
        return before[0], branches[0], *(mention.text for mention in details[:1])


def _resolve(context: Discourse, heads: Heads) -> dict[Mention, float]:
    if not _may_refer(context.now) or not context.antecedents:
        return {}
    nothing, *chances = heads["referent"].choose(features.referent_features(context)).tolist()
    now = context.now
    if 1 - nothing < (SURE if now.is_anaphoric else SURE_UNPROMPTED):
        return {}
    # "That hotel" can only be a hotel, whereas "that method" can be anything.
    kind = now.noun - features.STAND_INS if any(now.noun & m.terms for m in now.mentions) else frozenset()
    best = sorted(zip(context.antecedents, chances, strict=True), key=lambda pair: -pair[1])[:MAX_REFERENTS]
    # The more that a message says for itself, the less a guess may count beside that.
    scale = 1 / max(len(now.words - now.noun) / 2, 1) / best[0][1]
    return {
        antecedent.mention: chance * scale
        for antecedent, chance in best
        if chance >= RIVAL * best[0][1] and (not kind or kind & antecedent.mention.terms)
    }


def _may_refer(now: Utterance) -> bool:
    """A message with a subject of its own is searched for as it stands: a wrong guess would drown it."""
    own = [mention for mention in now.mentions if not mention.terms <= now.noun]
    if now.is_anaphoric:
        return len(own) <= 2 and not now.small_talk and not now.has_antecedent
    bare = len(now.words) <= 2 and now.kinds <= {"term"}
    return now.asks and bare and not features.CUES["of_me"].search(now.text)


def _is_branch(mention: Mention, question: str) -> bool:
    return mention.kind not in ("quantity", "citation") and mention.text.casefold() not in question.casefold()


def _question(text: str) -> str:
    """The message, or if that is long, the sentence that asks."""
    said = [text[start:end] for start, end in sentences(text)]
    whole = " ".join(said)
    question = whole if len(whole) <= QUESTION_CHARS else next(filter(is_question, reversed(said)), said[0])
    return question if len(question) <= QUESTION_CHARS else f"{question[: QUESTION_CHARS - 1]}…"
