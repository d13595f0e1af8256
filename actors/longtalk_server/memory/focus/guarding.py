"""Keeps secrets and fiction out of recall, unless the user's message asks for them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from longtalk_server.domain.hides import SHORT_MARK, blanked, says_anything
from longtalk_server.domain.readings import Reading, Statement
from longtalk_server.domain.spans import Span
from longtalk_server.memory.focus.gate import is_lookup
from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.far import Far
from longtalk_server.memory.search.query import Query
from longtalk_server.memory.search.scorer import Candidate
from longtalk_server.text.quantities import long_numbers
from longtalk_server.text.secrets import has_secret, names_credential
from longtalk_server.text.sentences import sentences
from longtalk_server.text.terms import terms

ASKED_SHARE = 0.5
"""A message asks for a sentence that holds this share of its words."""
BEST_MATCHES = 3
"""A question about a credential of the user's own also gets any secret among so many of its best matches."""
IN_SCENE = "in a role-play"

_CODE = re.compile(r"\w{4,}", re.ASCII)


@dataclass(frozen=True)
class Guard:
    query: Query
    candidates: Sequence[Candidate]
    knowledge: Knowledge
    far: Far

    def quotable(self, passage: Passage) -> Passage | None:
        """Returns the passage less the secrets that were not asked for, and labelled if it is fiction."""
        if self.is_fiction(passage) and (passage.session or not self.knowledge.threads.in_scene):
            is_sought = is_lookup(self.query, self.candidates) and self._is_best(passage)
            if not (is_sought or self._holds_question(passage.text)):
                return None
            passage = replace(passage, speaker=f"{passage.speaker}, {IN_SCENE}")
        if not (secrets := list(self._secrets(passage))):
            return passage
        if self.query.asks_of_own and names_credential(self.query.question) and self._is_best(passage):
            return passage
        unasked = [each for each in secrets if not self._holds_question(_text_at(passage, each))]
        text = blanked(passage.text, unasked, SHORT_MARK, passage.span.start)
        return replace(passage, text=text) if says_anything(text) else None

    def is_fiction(self, passage: Passage) -> bool:
        reading, said = self._reading(passage.session, passage.span.seq), self._statements(passage)
        return any(each.realm == "fiction" for each in said) or bool(
            reading and reading.in_scene and not said
        )

    def _secrets(self, passage: Passage) -> Iterator[Span]:
        """A reply or a tool's result may hold a key or repeat a code, and the reader passes over those."""
        yield from (each.span for each in self._statements(passage) if each.realm == "secret")
        seq, offset, before = (
            passage.span.seq,
            passage.span.start,
            self._reading(passage.session, passage.span.seq - 1),
        )
        codes = self._known_codes | _codes_in(before.statements if before else ())

        def holds_one(text: str) -> bool:
            return has_secret(text) or (bool(codes) and not codes.isdisjoint(_CODE.findall(text)))

        for start, end in sentences(passage.text) if holds_one(passage.text) else ():
            if holds_one(passage.text[start:end]):
                yield Span(seq, offset + start, offset + end)

    @cached_property
    def _known_codes(self) -> set[str]:
        items = self.knowledge.profile.items.values()
        return _codes_in([member.statement for item in items for member in item.joined])

    def _reading(self, session: str, seq: int) -> Reading | None:
        fetched = self.far.messages.get((session, seq))
        held = None if session else self.knowledge.threads.readings.get(seq)
        return held or (fetched.reading if fetched else None)

    def _statements(self, passage: Passage) -> list[Statement]:
        reading = self._reading(passage.session, passage.span.seq)
        return [each for each in reading.statements if each.span.overlaps(passage.span)] if reading else []

    def _holds_question(self, text: str) -> bool:
        wanted = set(self.query.sequence)
        return bool(wanted) and len(wanted.intersection(terms(text))) >= ASKED_SHARE * len(wanted)

    def _is_best(self, passage: Passage) -> bool:
        best = (each.passage for each in self.candidates[:BEST_MATCHES])
        return any(each.session == passage.session and each.span.overlaps(passage.span) for each in best)


def _codes_in(said: Sequence[Statement]) -> set[str]:
    """Returns the secrets' longer words that have a digit, apart from years."""
    words = (word for each in said if each.realm == "secret" for word in _CODE.findall(each.text))
    return {word for word in words if not word.isalpha() and (not word.isdigit() or long_numbers(word))}


def _text_at(passage: Passage, span: Span) -> str:
    return passage.text[max(span.start - passage.span.start, 0) : span.end - passage.span.start]
