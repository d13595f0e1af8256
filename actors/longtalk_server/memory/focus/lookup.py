"""The first half of building a prompt: searches the past for what the user's message needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from longtalk_server.domain.events import Message
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.focus.discourse import Discourse, DiscourseParser
from longtalk_server.memory.focus.gate import (
    FOUND,
    GATE,
    IN_SIGHT,
    MAX_SIGHT_CHARS,
    Search,
    gate_features,
    recall_share,
)
from longtalk_server.memory.focus.heads import Heads
from longtalk_server.memory.focus.pictures import Reference, Shown
from longtalk_server.memory.focus.tracking import Focus
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.overview import Overview
from longtalk_server.memory.search.query import MAX_CHARS, Query
from longtalk_server.memory.search.retriever import Retriever
from longtalk_server.memory.search.scorer import Candidate
from longtalk_server.memory.search.within import named_section

_IMAGE_WEIGHT = 0.5
"""Every caption has the word "image", so a message that refers to one searches for that too."""
_BEST_MATCHES = 5
_LEAD = 2.5
"""How far the image that a message names is ranked above its best match."""


@dataclass(frozen=True, slots=True)
class Findings:
    """The result of a lookup. It is plain data, and holds under any snapshot."""

    asking: Message
    query: Query
    candidates: Sequence[Candidate]
    overview: Overview
    need: float
    """The probability that the message needs something of the past."""
    focus: Focus
    levels: tuple[str, ...]
    """The question under study, the method branch and the detail, after this message."""
    pictured: Shown | None = None
    """The image that the message is about."""
    section: Passage | None = None
    """The section of an earlier document that the message names by its heading."""

    @property
    def recall_share(self) -> float:
        """The share of the cap on recall that the turn may spend."""
        return recall_share(self.need)


@dataclass(frozen=True, slots=True)
class Lookup:
    retriever: Retriever
    parser: DiscourseParser
    heads: Heads | None

    def find(
        self,
        recent: Sequence[Message],
        vector: Vectors | None,
        levels: tuple[str, ...],
    ) -> Findings | None:
        """Returns None unless the last message is the user's: a step of a tool loop recalls nothing.

        `vector` is that message's. Without it the heads cannot run, and the search is by keyword.
        """
        if not recent or recent[-1].role != "user":
            return None
        asking, context = recent[-1], self.parser.parse(recent, vector)
        focus = Focus.of(context, None if vector is None else self.heads)
        reference = Reference.of(asking, self.retriever.history)
        search = self.search(recent, context, focus, names_image=bool(reference and reference.fitting))
        query, candidates = search.query, search.candidates
        gate = (self.heads or {}).get("gate", GATE)
        need = gate.chance(gate_features(search)) if candidates else 0.0
        pictured = None
        if reference and (pictured := reference.resolve(asking.text, self._with_images(candidates))):
            best = max((candidate.score for candidate in candidates), default=1.0)
            named = Candidate(pictured.passage, best + _LEAD, {"message": 1.0}, (("attention", _LEAD),))
            candidates, need = [named, *candidates], 1.0
        elif recall_share(need) and candidates and candidates[0].coverage >= FOUND:
            pictured = next((shown for _, shown in self._with_images(candidates[:1])), None)
        section = None if query.statements > 1 else self._named_section(asking, candidates)
        return Findings(
            asking,
            query,
            candidates,
            search.overview,
            1.0 if section else need,
            focus,
            focus.levels(context, levels),
            pictured,
            section,
        )

    def search(
        self, recent: Sequence[Message], context: Discourse, focus: Focus, *, names_image: bool = False
    ) -> Search:
        """Searches for the last of the messages, of which `context` is the discourse."""
        *earlier, asking = recent
        previous = next((message.text for message in reversed(earlier) if message.role == "user"), "")
        meant = {**focus.meant, "image": _IMAGE_WEIGHT} if names_image else focus.meant
        query = self.retriever.query(asking.text, asking.when.date(), previous, meant)
        long = {message.seq for message in earlier if len(message.text) > MAX_SIGHT_CHARS}
        in_sight = frozenset(utterance.seq for utterance in context.earlier[:IN_SIGHT]) - long
        weights = focus.weights if focus.referents else {}
        attended = {seq: weight for seq, weight in weights.items() if seq not in in_sight}
        overview = Overview.of(asking.text) if query.asks or query.statements <= 1 else Overview()
        candidates = self.retriever.search(query, context.vector, attended=attended, overview=overview)
        return Search(context.now, query, overview, candidates, in_sight)

    def _source(self, passage: Passage) -> Message | None:
        held = None if passage.session else self.retriever.history.get(passage.span.seq)
        return held or self.retriever.corpus.far.message(passage.session, passage.span.seq)

    def _named_section(self, asking: Message, candidates: Sequence[Candidate]) -> Passage | None:
        passages = [each.passage for each in candidates if each.passage.tier == "archive"]
        for passage in {(each.session, each.span.seq): each for each in passages}.values():
            matches = [each.span for each in passages[:_BEST_MATCHES] if each.session == passage.session]
            if (message := self._source(passage)) and (
                span := named_section(message, asking.text[:MAX_CHARS], matches)
            ):
                return Passage.of(message, span, passage.session)
        return None

    def _with_images(self, candidates: Sequence[Candidate]) -> Iterator[tuple[Candidate, Shown]]:
        for candidate in candidates:
            session, span, message = (
                candidate.passage.session,
                candidate.passage.span,
                self._source(candidate.passage),
            )
            for image in message.images if message else ():
                if (shown := Shown(cast(Message, message), image, session)).passage.span.overlaps(span):
                    yield candidate, shown
