"""Tells what a prompt shows already, so that nothing is quoted twice."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from longtalk_server.domain.spans import Span
from longtalk_server.memory.journal.lines import Address, Line
from longtalk_server.memory.prompt.snapshot import Considered, Snapshot
from longtalk_server.memory.search.archive import Passage
from longtalk_server.text.terms import is_small_talk


@dataclass(frozen=True)
class InPrompt:
    snapshot: Snapshot
    quoted: tuple[Address, ...]

    @classmethod
    def of(cls, snapshot: Snapshot, recalled: Iterable[Considered]) -> "InPrompt":
        own = (("", span) for span in (*snapshot.shown, *snapshot.noted))
        return cls(snapshot, (*snapshot.profile.quoted, *own)).adding(recalled)

    def adding(self, recalled: Iterable[Considered]) -> Self:
        added = tuple((each.session, each.span) for each in recalled)
        return type(self)(self.snapshot, self.quoted + added) if added else self

    def has_line(self, line: Line) -> bool:
        in_tail = not line.session and line.span.seq > self.snapshot.through
        return in_tail or any(
            each.covers(line.span) for each in self._spans.get((line.session, line.span.seq), ())
        )

    def has(self, passage: Passage) -> bool:
        """A passage counts as shown if all that the prompt lacks of it is small talk."""
        span, spans = passage.span, self._spans.get((passage.session, passage.span.seq), [])
        if not (passage.session or passage.sources):
            return span in spans
        if not passage.session and (span.seq > self.snapshot.through or self._is_noted(passage)):
            return True
        rest, start = "", span.start
        for each in sorted(filter(span.overlaps, spans)):
            rest += passage.text[start - span.start : max(each.start, start) - span.start] + " "
            start = max(start, each.end)
        return start > span.start and is_small_talk(rest + passage.text[start - span.start :])

    def in_edition(self, passage: Passage) -> bool:
        quoted = self.snapshot.profile.quoted
        return any(session == passage.session and span.overlaps(passage.span) for session, span in quoted)

    def _is_noted(self, passage: Passage) -> bool:
        """A pin or a slot is in the notes without a span."""
        return passage.span.seq in self.snapshot.slot_sources and passage.text in self.snapshot.notes

    @cached_property
    def _spans(self) -> dict[tuple[str, int], list[Span]]:
        by_message = defaultdict[tuple[str, int], list[Span]](list)
        for session, span in self.quoted:
            by_message[session, span.seq].append(span)
        return by_message
