"""The discourse: a new message, the messages before it, and the entities that it may refer to."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain, compress, islice
from typing import Any, Literal, NamedTuple, Self, TypeVar, cast

import numpy as np

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.images import MARK
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.search.archive import Archive
from longtalk_server.memory.search.bm25 import Scores
from longtalk_server.memory.search.history import History
from longtalk_server.text.entities import EntityKind, Mention, find_mentions
from longtalk_server.text.sentences import is_question
from longtalk_server.text.terms import is_character, is_small_talk, terms

T = TypeVar("T")

CONTEXT_MESSAGES = 32
MAX_ENTITIES = 32
_IMAGE_CHARS = 60
READ_CHARS = 1_200
"""Of a longer message, only the beginning and the end are read."""
HALF_LIFE_MESSAGES = 4
"""An entity's activity halves over this many messages."""

_PRONOUN = re.compile(
    r"\b(?:its?|they|them|their|he|him|his|she|her|there|ones?)\b|[它他她]|[那这][里儿]", re.I
)
_POINTER = re.compile(
    r"\b(?:that|this|those|these)\b(?: (?P<english>[a-z]+))?"
    r"|[那这该][一两]?[个种家部首位些篇项套](?P<chinese>\w\w)?",
    re.I,
)
_HOW = re.compile(r"\bhow (?:do|can|could|should|to|would)\b|\bwhat should\b|怎么(?!样)|如何|怎样", re.I)
_ORDINALS = {
    1: r"first (?:one|option|method|approach)|former|第[一1][个种项篇]|前者",
    2: r"second(?: one|\W*$| option| method| approach)|第[二2][个种项篇]",
    3: r"third(?: one|\W*$| option| method| approach)|第[三3][个种项篇]",
    4: r"fourth(?: one|\W*$| option| method| approach)|第[四4][个种项篇]",
    -1: r"last (?:one|option|method|approach)|latter|最后[一那][个种项篇]|后者",
}
_PLACES = {place: re.compile(pattern, re.I) for place, pattern in _ORDINALS.items()}


@dataclass(frozen=True, slots=True)
class Utterance:
    """The entities and surface features of one message, read from its text alone."""

    seq: int
    by_user: bool
    text: str
    words: frozenset[str]
    mentions: tuple[Mention, ...]
    cores: tuple[Mention, ...]
    """The ends of the message's phrases, which may be the entity where the whole phrase is not."""
    kinds: frozenset[EntityKind]
    lists: bool
    asks: bool
    asks_how: bool
    small_talk: bool
    has_pronoun: bool
    points: bool
    """Whether the message has a demonstrative, such as "that" or "this"."""
    noun: frozenset[str]
    """The terms of the noun after the demonstrative: "method" in "that method"."""
    place: int
    """The list item that the message names: 2 for "the second one", -1 for the last, 0 for none."""
    _known: dict[tuple[object, ...], Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, message: Message) -> Self:
        text = MARK.sub("", body(message)) if message.images else body(message)
        if len(text) > READ_CHARS:
            text = f"{text[: READ_CHARS * 2 // 3]}\n{text[-READ_CHARS // 3 :]}"
        pointers = [found["english"] or found["chinese"] or "" for found in _POINTER.finditer(text)]
        mentions = tuple(find_mentions(text))
        return cls(
            seq=message.seq,
            by_user=message.role == "user",
            text=text,
            words=frozenset(term for term in terms(text) if not is_character(term)),
            mentions=mentions,
            cores=tuple(core for mention in mentions for core in mention.ends()),
            kinds=frozenset(mention.kind for mention in mentions),
            lists=any(mention.place for mention in mentions),
            asks=is_question(text[-200:]),
            asks_how=bool(_HOW.search(text)),
            small_talk=is_small_talk(text),
            has_pronoun=bool(_PRONOUN.search(text)),
            points=bool(pointers),
            noun=frozenset(term for term in terms(" ".join(pointers)) if not is_character(term)),
            place=next((place for place, pattern in _PLACES.items() if pattern.search(text)), 0),
        )

    def once(self, read: Callable[..., T], *mentions: Mention) -> T:
        """Caches `read(self, *mentions)`, since a message stays in the context of many turns."""
        key = (read, *mentions)
        if key not in self._known:
            self._known[key] = read(self, *mentions)
        return cast(T, self._known[key])

    def around(self, mention: Mention) -> tuple[str, str]:
        """Returns the few words before the mention, and the few after it."""
        end = mention.start + len(mention.text)
        return self.text[max(0, mention.start - 20) : mention.start], self.text[end : end + 16]

    @property
    def is_anaphoric(self) -> bool:
        """Whether the message has a word that stands for something said elsewhere."""
        return self.has_pronoun or self.points or bool(self.place)

    @property
    def has_antecedent(self) -> bool:
        """Whether a name comes before any pronoun, as in "Did Omar sell his car?"."""
        ends = [mention.start + len(mention.text) for mention in self.mentions if mention.kind == "name"]
        patterns = _PRONOUN, _POINTER, *_PLACES.values()
        return bool(ends) and not any(pattern.search(self.text, 0, ends[0]) for pattern in patterns)


@dataclass(frozen=True, slots=True)
class Entity:
    text: str
    kind: EntityKind | Literal["image"]
    sources: tuple[int, ...]
    """The recent messages that hold it, newest first."""
    activity: float
    """1 for a use in the newest message, and less for each earlier one, added up."""


class Antecedent(NamedTuple):
    """An entity that the new message may refer to. Places count back from 0, the previous message."""

    mention: Mention
    """The entity's latest mention."""
    said_at: int
    listed: tuple[Mention, int] | None
    """The entity's latest mention in a list, and the place of the message that holds it."""


@dataclass(frozen=True)
class Discourse:
    now: Utterance
    earlier: Sequence[Utterance]
    """The messages before the new one, newest first."""
    archive: Archive
    vector: Vectors | None = None
    _worth: dict[frozenset[str], float] = field(default_factory=dict)

    def worth(self, words: frozenset[str]) -> float:
        if words not in self._worth:
            index = self.archive.keywords.head(self.archive.row_from(self.now.seq))
            # A set's order differs between processes, and only an exact sum does not depend on it.
            self._worth[words] = math.fsum([index.rarity(word) ** 2 for word in words])
        return self._worth[words]

    @cached_property
    def vectors(self) -> Vectors:
        """A unit vector for each earlier message, or zeros where the archive has none yet."""
        archive, width = self.archive, 1 if self.vector is None else len(self.vector)
        found = np.zeros((len(self.earlier), width), np.float32)
        if self.earlier and archive.vectors.shape[1] == width:
            first = archive.row_from(self.earlier[-1].seq)
            rows = archive.vectors[first:]
            owners = archive.traits["seq"][first : first + len(rows)]
            found += (
                np.equal.outer([utterance.seq for utterance in self.earlier], owners).astype(np.float32)
                @ rows
            )
        found /= np.maximum(np.linalg.norm(found, axis=1, keepdims=True), np.float32(1e-6))
        return found

    @cached_property
    def cosines(self) -> Scores:
        return self.vectors[:, 0] if self.vector is None else self.vectors @ self.vector

    @cached_property
    def lately(self) -> Scores:
        """For each earlier message, its mean cosine with the last four."""
        likeness: Scores = (self.vectors @ self.vectors[:4].T).mean(axis=1)
        return likeness

    @cached_property
    def settled_since(self) -> list[int]:
        """For each earlier message, how many of the user's since then have named a subject of their own."""
        return [
            0,
            *accumulate(r.by_user and not r.is_anaphoric and bool(r.mentions) for r in self.earlier[:-1]),
        ]

    @cached_property
    def names_since(self) -> list[int]:
        return [0, *accumulate("name" in utterance.kinds for utterance in self.earlier[:-1])]

    @cached_property
    def uses(self) -> Counter[str]:
        """How many of the earlier messages hold each word."""
        return Counter(chain.from_iterable(utterance.words for utterance in self.earlier))

    @cached_property
    def recurring(self) -> set[str]:
        return {word for word, count in self.uses.items() if count > 1}

    @cached_property
    def overlaps(self) -> Scores:
        """The share of the message's words, by rarity, that each earlier one holds."""
        shared = [self.worth(self.now.words & utterance.words) for utterance in self.earlier]
        return np.array(shared, np.float32) / np.float32(self.worth(self.now.words) + 0.5)

    @cached_property
    def antecedents(self) -> list[Antecedent]:
        """The entities of the earlier messages that are likeliest to be spoken of again."""
        latest: dict[frozenset[str], tuple[Mention, int]] = {}
        listed: dict[frozenset[str], tuple[Mention, int]] = {}
        standing: dict[frozenset[str], float] = {}
        for at, utterance in enumerate(self.earlier):
            share = (1 + utterance.by_user) / (at + 4) / (len(utterance.mentions) + 1) ** 0.5
            cores = (core for core in utterance.cores if utterance.by_user or core.terms <= self.recurring)
            for mention in (*utterance.mentions, *cores):
                latest.setdefault(mention.terms, (mention, at))
                if mention.place:
                    listed.setdefault(mention.terms, (mention, at))
                marked = bool(mention.place) + (mention.kind != "term")
                standing[mention.terms] = standing.get(mention.terms, 0) + share * (1 + marked)
        return [
            Antecedent(*latest[key], listed.get(key))
            for key in sorted(standing, key=lambda key: -standing[key])[:MAX_ENTITIES]
        ]

    @cached_property
    def held(self) -> Scores:
        """1 where an earlier message holds a thread's entity: [threads, earlier]."""
        held = np.zeros((len(self.antecedents), len(self.earlier)), np.float32)
        words = [utterance.words for utterance in self.earlier]
        for row, (mention, said_at, _) in zip(held, self.antecedents, strict=True):
            if mention.terms <= self.recurring:
                row[:] = list(map(mention.terms.issubset, words))
            row[said_at] = 1
        return held

    @cached_property
    def activity(self) -> Scores:
        return (self.held @ np.exp2(-np.arange(len(self.earlier)) / HALF_LIFE_MESSAGES)).astype(np.float32)


class DiscourseParser:
    """Builds the discourse of each turn on one path, and parses each message only once."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._read: dict[int, tuple[Message, Utterance]] = {}

    def parse(self, messages: Sequence[Message], vector: Vectors | None) -> Discourse:
        """Returns the discourse in which the last message, whose vector is given, is the new one."""
        spoken = (message for message in reversed(messages[:-1]) if body(message))
        read = {}
        for message in (messages[-1], *islice(spoken, CONTEXT_MESSAGES)):
            # A pending message may borrow the seq of another, so a seq alone does not identify it.
            known = self._read.get(message.seq)
            read[message.seq] = known if known and known[0] is message else (message, Utterance.of(message))
        self._read = read
        now, *earlier = (utterance for _, utterance in read.values())
        return Discourse(now, earlier, self._archive, vector)

    def entities(self, history: History) -> tuple[Entity, ...]:
        """Returns the entities that the next message could refer to, the most active first."""
        if history.newest is None:
            return ()
        blank = replace(history.newest, seq=history.newest.seq + 1, parts=(), tool_calls=())
        context = self.parse([*history.after(-1, 2 * CONTEXT_MESSAGES), blank], None)
        seqs = [utterance.seq for utterance in context.earlier]
        entities = (
            Entity(
                antecedent.mention.text, antecedent.mention.kind, tuple(compress(seqs, held)), float(activity)
            )
            for antecedent, held, activity in zip(
                context.antecedents, context.held, context.activity, strict=True
            )
        )
        images = (
            Entity(
                image.description[:_IMAGE_CHARS] or "Image",
                "image",
                (message.seq,),
                2 ** (-at / HALF_LIFE_MESSAGES),
            )
            for at, message in enumerate(reversed(history.after(-1, CONTEXT_MESSAGES)))
            for image in message.images
        )
        return tuple(sorted((*entities, *images), key=lambda entity: -entity.activity))
