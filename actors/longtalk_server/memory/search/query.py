"""Reads a message as a search: which words matter, whose words, from when, and is it asking at all."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Self

from longtalk_server.text.concepts import SYNONYM_WEIGHT, Concepts, Phrase
from longtalk_server.text.dates import Period, mentions
from longtalk_server.text.sentences import is_question, prose
from longtalk_server.text.terms import is_character, is_small_talk, terms, width

MAX_CHARS = 1_200
"""Of a longer message, only the beginning and the end are read."""
MAX_TERMS = 64
"""A message with more terms than this is searched for by its rarest."""
CHARACTER_WEIGHT = 0.5
ASIDE_WEIGHT = 0.3
"""The weight of words outside a message's question. Together they count at most half as much as it."""
CARRIED_WEIGHT = 0.5
"""The weight of the previous message's words, when this one is a follow-up such as "and that one?"."""
MUTED_WEIGHT = 0.2
MAX_ELLIPSIS_WIDTH = 48
CLOSE_MEANING = 0.6
"""A passage with this much of the `meaning` feature is about the same thing, whatever its words."""

_ASKING_WORDS = frozenset(
    terms("kind type sort tell say mention remind remember recall many earlier exactly")
    + terms("记得 告诉 提到 到底 具体 来着 现在")
)
_REQUEST = re.compile(
    r"\b(?:remind me|tell me|recall|look up|summari[sz]e)\b|告诉我|提醒我|回顾|总结"
    r"|(?:^|[,:] |\b(?:please|you|and|now|just|then) )list\b",
    re.I,
)
_FOLLOW_UP = re.compile(
    r"\b(?:it|that|this|those|them|one|first|originally|before)\b|[它呢]|[那这]种|最开始|最初|原来|之前", re.I
)
_ELLIPSIS = re.compile(
    r"(?:(?:ok(?:ay)?|so|oh),? )?(?:and|or|also|plus|(?:and )?(?:what|how) about),? (?P<opened>.+)"
    r"|(?P<closed>.+?)(?:,? (?:too|as well|then)\?|呢[？?]?)",
    re.I,
)
_PRONOUN = re.compile(
    r"\b(?:its?|that|this|those|these|them|they|their|he|his|she|her|ones?)\b|[它他她]", re.I
)
_LOOKS_BACK = re.compile(
    r"\b(?:earlier|previous(?:ly)?|last time|remind me|remember|recall|again|(?:i|we|you) (?:said|mentioned"
    r"|told|gave|agreed|decided)"
    r"|did (?:i|we|you))\b|之前|刚才|上次|前面|最开始|来着|说过|提到|记得",
    re.I,
)
_DELEGATES = re.compile(
    r"\b(?:can|could|would) you (?:please )?(?:help|write|review|make)\b|帮我|帮忙|推荐", re.I
)
_SEEKS_ADVICE = re.compile(r"\b(?:how do|should|shall|can|could|would) (?:I|we)\b|怎么|如何|该|能不能", re.I)
_OWN = re.compile(r"\b(?:I|[Mm]y|me|[Ww]e|[Oo]ur)\b|我")
# 告诉我 and 我想 speak of the task at hand, and of nothing that was said before.
_OWN_AFFAIRS = re.compile(
    r"\b(?:I|i(?!\.)|[Mm]y|me|[Ww]e|[Oo]ur)\b|(?<![诉帮给为跟])我(?!们?(?:[还也又]?[想要去]|打算|准备|觉得|知道))"
)
_YOURS = re.compile(
    r"\bdid you\b|\byou (?:said|gave|told|wrote|made|\w{3,}ed)\b|你(?:之前|刚才|上次)?[说给建推提]", re.I
)
# "Can you" and "do you know" only lead into a question about something else.
_OF_LISTENER = re.compile(
    r"(?<!can )(?<!could )(?<!would )\byour?\b(?! (?:know|have|happen|think)\b)|[你您](?!能|可以|知道|觉得)",
    re.I,
)
_WANTS_TIME = re.compile(
    r"\bwhen\b|\bhow (?:long|many (?:days|weeks|months|years))\b|\b(?:what|which) (?:date|day|month|year"
    r"|time)\b"
    r"|时候|哪天|几[号点月]|时间",
    re.I,
)
_WANTS_FIGURE = re.compile(r"\bhow (?:many|much)\b|\b(?:value|number)\b|多少|多大|几", re.I)


@dataclass(frozen=True, slots=True)
class Query:
    weights: Mapping[str, float]
    """The weight of each term. The question's own words have 1."""
    sequence: tuple[str, ...]
    """The terms in their order, for matching phrases."""
    expansions: Mapping[Phrase, float]
    speakers: frozenset[int]
    """The speakers whom the message names, by their numbers in the archive."""
    about_user: bool
    """Whether the message speaks of "my" or "our" things, which the user's own messages know best."""
    tells_of_own: bool
    """Like `about_user`, but false for turns of phrase such as 告诉我 ("tell me")."""
    about_assistant: bool
    question: str
    """The last sentence that asks, if any does."""
    periods: tuple[Period, ...]
    wants_time: bool
    wants_figure: bool
    asks: bool
    """Whether the message ends with a question that has a subject."""
    statements: int
    """How many of the message's sentences ask nothing."""
    looks_back: bool
    delegates: bool
    """Whether the message sets a task or carries on with one, rather than looking something up."""
    small_talk: bool
    ellipsis: tuple[frozenset[str], ...] = ()
    """For a follow-up such as "and parking?", the terms of its subject, and of each other name for it."""

    def admits(self, passage: str, meaning: float) -> bool:
        """Whether a passage may be recalled. An elliptical follow-up admits only those about its subject.

        Such a message carries on with what is in the prompt already. Its best matches in the past are
        mostly chance ones, and ranking alone cannot tell, since it only compares them with each other.
        """
        if not self.ellipsis or meaning >= CLOSE_MEANING:
            return True
        held = set(terms(passage))
        return any(2 * len(name & held) > len(name) for name in self.ellipsis)

    @property
    def asks_of_own(self) -> bool:
        """Whether the question itself is about the user's own affairs."""
        return bool(_OWN_AFFAIRS.search(self.question))

    @property
    def seeks_advice(self) -> bool:
        """Whether the question asks what to do, rather than what is so."""
        return bool(_SEEKS_ADVICE.search(self.question))

    @property
    def chats(self) -> bool:
        """Whether the message makes a remark and then asks about the listener, as small talk does."""
        personal = self.looks_back or self.about_assistant or self.asks_of_own
        return bool(self.statements and not personal and _OF_LISTENER.search(self.question))

    @classmethod
    def read(
        cls,
        text: str,
        day: date | None,
        concepts: Concepts,
        speakers: Mapping[str, int],
        previous: str = "",
        meant: Mapping[str, float] | None = None,
        rarity: Callable[[str], float] = lambda term: 1.0,
    ) -> Self:
        """`meant` has what the text refers to without naming it, each with its weight.

        `rarity` decides which terms are kept when there are too many.
        """
        meant = meant or {}
        if len(text) > MAX_CHARS:
            text = f"{text[: MAX_CHARS // 2]}\n{text[-MAX_CHARS // 2 :]}"
        said = [text[start:end] for start, end in prose(text)]
        questions = [sentence for sentence in said if is_question(sentence) or _REQUEST.search(sentence)]
        # Of many questions among other talk, the last is the one that awaits an answer.
        closing = questions[-1:] if len(said) > len(questions) + 1 else questions
        asked = " ".join(closing if len(terms(" ".join(closing))) > 1 else questions)
        question = questions[-1] if questions else ""
        words, asked_words = terms(text), terms(asked)
        weights = dict.fromkeys(asked_words, 1.0)
        aside = min(ASIDE_WEIGHT, (len(asked_words) + 2) / (2 * len(words))) if asked_words else 1.0
        for word in words:
            weights.setdefault(word, aside)
        subject = [term for term in terms(_FOLLOW_UP.sub(" ", text)) if not is_character(term)]
        follows_up = bool(questions and _FOLLOW_UP.search(text)) and len(set(subject) - _ASKING_WORDS) <= 1
        for name, weight in meant.items():
            weights |= {word: max(weight, weights.get(word, 0)) for word in terms(name)}
        carried = terms(previous[:300]) if follows_up else []
        if meant and set(carried).isdisjoint(terms(" ".join(meant))):
            carried = []  # The previous message was an aside.
        for word in carried:
            weights.setdefault(word, CARRIED_WEIGHT)

        named = {name: number for name, number in speakers.items() if set(terms(name)) & weights.keys()}
        # A name is matched by who spoke. As a word it mostly finds greetings.
        muted = _ASKING_WORDS.union(*map(terms, named))
        weights = {
            term: weight
            * (CHARACTER_WEIGHT if is_character(term) else 1)
            * (MUTED_WEIGHT if term in muted else 1)
            for term, weight in weights.items()
        }
        for term in sorted(weights, key=lambda term: -weights[term] * rarity(term))[MAX_TERMS:]:
            del weights[term]
        return cls(
            weights=weights,
            sequence=tuple(word for word in words if word in weights and not is_character(word)),
            expansions=concepts.expand(", ".join((asked or text, *meant))),
            speakers=frozenset(named.values()),
            about_user=bool(_OWN.search(text)) and not named and not _YOURS.search(text),
            tells_of_own=bool(_OWN_AFFAIRS.search(text)),
            about_assistant=bool(_YOURS.search(text)),
            question=question,
            periods=tuple(mention.period for mention in mentions(text, day)) if day else (),
            wants_time=bool(_WANTS_TIME.search(asked)),
            wants_figure=bool(_WANTS_FIGURE.search(asked)),
            asks=any(sentence in questions for sentence in said[-2:])
            and (follows_up or bool(meant) or not is_small_talk(asked)),
            statements=len(said) - len(questions),
            looks_back=bool(_LOOKS_BACK.search(text)),
            delegates=bool(_DELEGATES.search(question)),
            small_talk=is_small_talk(text),
            ellipsis=_ellipsis(text.strip(), concepts),
        )


def _ellipsis(text: str, concepts: Concepts) -> tuple[frozenset[str], ...]:
    found = _ELLIPSIS.fullmatch(text) if width(text) <= MAX_ELLIPSIS_WIDTH and is_question(text) else None
    subject = (found["opened"] or found["closed"]) if found else ""
    # A whole question after the "and" stands by itself, and a pronoun's subject lies elsewhere.
    if is_question(subject.rstrip("?？")) or _PRONOUN.search(subject) or _LOOKS_BACK.search(subject):
        return ()
    own = frozenset(term for term in terms(subject) if not is_character(term))
    synonyms = (
        frozenset(name) for name, weight in concepts.expand(subject).items() if weight >= SYNONYM_WEIGHT
    )
    return (own, *synonyms) if own else ()
