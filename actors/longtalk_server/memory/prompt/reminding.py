"""Repeats the user's lines before a question about them, since a small model overlooks them further up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from longtalk_server.domain.events import Message
from longtalk_server.memory.focus.gate import is_lookup
from longtalk_server.memory.focus.lookup import Findings
from longtalk_server.memory.journal.lines import MAX_LINE_CHARS
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.chunks import chunk
from longtalk_server.memory.search.cutting import tells
from longtalk_server.memory.search.scorer import Candidate
from longtalk_server.text.sentences import sentences

CUE = "Question about the user:"
"""Without it, a small model often takes the "I" of the question for itself."""
FIRST_CHAT_MESSAGES = 32
FIRST_CHAT_TOKENS = 128
"""A chat of so few messages says too little to rank by, so the user's lines are repeated up to this size."""


@dataclass(frozen=True, slots=True)
class Reminder:
    said: Sequence[Message]
    """The user's earlier messages, if the chat has only just begun."""
    cue: str

    @classmethod
    def of(cls, findings: Findings, earlier: Sequence[Message]) -> Self | None:
        """Returns None unless the message asks about the user, another speaker or something that was said."""
        query = findings.query
        if not query.question or not (
            query.asks_of_own or query.looks_back or is_lookup(query, findings.candidates)
        ):
            return None
        if query.follows_up and not query.asks_of_own:  # It is about the last reply, which is in plain view.
            return None
        earlier = [message for message in earlier if message.seq < findings.asking.seq]
        is_first_chat = query.asks_of_own and len(earlier) <= FIRST_CHAT_MESSAGES
        said = [m for m in earlier if is_first_chat and m.role == "user" and len(m.text) <= MAX_LINE_CHARS]
        return cls(said, CUE if query.asks_of_own and not query.seeks_help else "")

    def loosened(self, in_prompt: Callable[[Passage], bool]) -> Callable[[Passage], bool]:
        """Returns a test under which what the user told counts as missing from the prompt."""
        return lambda passage: in_prompt(passage) and not _is_told(passage)

    def lines(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Returns all that the user told in a first chat: the matches by their rank, and then the oldest."""
        told = [p for m in self.said for span in chunk(m) if _is_told(p := Passage.of(m, span))]
        matched = [each for each in candidates if each.passage in told]
        return [*matched, *(Candidate(passage, 0, {}, (("first chat", 0),)) for passage in told)]


def _is_told(passage: Passage) -> bool:
    said = (passage.text[start:end] for start, end in sentences(passage.text))
    return passage.speaker not in ("assistant", "tool") and any(map(tells, said))
