"""Keeps secrets and fiction out of recall, unless the user's message asks for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from longtalk_server.domain.hides import SHORT_MARK, blanked, says_anything
from longtalk_server.domain.readings import Reading
from longtalk_server.domain.spans import Span
from longtalk_server.memory.facts.threads import Threads
from longtalk_server.memory.focus.gate import is_lookup
from longtalk_server.memory.focus.lookup import Findings
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.far import Far
from longtalk_server.text.secrets import has_secret, names_credential
from longtalk_server.text.sentences import sentences
from longtalk_server.text.terms import terms

ASKED_SHARE = 0.5
"""A message asks for a sentence that holds this share of its words."""
BEST_MATCHES = 3
"""A question about a credential of the user's own also gets any secret among so many of its best matches."""
IN_SCENE = "in a role-play"


@dataclass(frozen=True)
class Guard:
    findings: Findings
    threads: Threads
    far: Far

    def quotable(self, passage: Passage) -> Passage | None:
        """Returns the passage less the secrets that were not asked for, and labelled if it is fiction."""
        reading, span = self._reading(passage), passage.span
        said = [each for each in reading.statements if each.span.overlaps(span)] if reading else []
        is_fiction = any(each.realm == "fiction" for each in said) or bool(
            reading and reading.in_scene and not said
        )
        if is_fiction and (passage.session or not self.threads.in_scene):
            if not (self._holds_question(passage.text) or self._is_best(passage, self._looks_up)):
                return None
            passage = replace(passage, speaker=f"{passage.speaker}, {IN_SCENE}")
        secrets = {*self._by_form(passage), *(each.span for each in said if each.realm == "secret")}
        if secrets and not self._is_best(passage, self._wants_credential):
            unasked = [each for each in secrets if not self._holds_question(_text_at(passage, each))]
            text = blanked(passage.text, unasked, SHORT_MARK, span.start)
            return replace(passage, text=text) if says_anything(text) else None
        return passage

    def _reading(self, passage: Passage) -> Reading | None:
        fetched = self.far.messages.get((passage.session, passage.span.seq))
        held = None if passage.session else self.threads.readings.get(passage.span.seq)
        return held or (fetched.reading if fetched else None)

    def _by_form(self, passage: Passage) -> Sequence[Span]:
        """A reply or a tool's result may repeat a key, and the reader does not read those."""
        seq, offset = passage.span.seq, passage.span.start
        bounds = sentences(passage.text) if has_secret(passage.text) else ()
        return [Span(seq, offset + a, offset + b) for a, b in bounds if has_secret(passage.text[a:b])]

    def _holds_question(self, text: str) -> bool:
        wanted = set(self.findings.query.sequence)
        return bool(wanted) and len(wanted.intersection(terms(text))) >= ASKED_SHARE * len(wanted)

    def _is_best(self, passage: Passage, is_sought: bool) -> bool:
        best = (each.passage for each in self.findings.candidates[:BEST_MATCHES])
        return is_sought and any(
            each.session == passage.session and each.span.overlaps(passage.span) for each in best
        )

    @cached_property
    def _looks_up(self) -> bool:
        return is_lookup(self.findings.query, self.findings.candidates)

    @cached_property
    def _wants_credential(self) -> bool:
        return self.findings.query.asks_of_own and names_credential(self.findings.query.question)


def _text_at(passage: Passage, span: Span) -> str:
    return passage.text[max(span.start - passage.span.start, 0) : span.end - passage.span.start]
