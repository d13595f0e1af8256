"""The first half of building a prompt: searches the past for what the user's message needs."""

from collections.abc import Sequence
from dataclasses import dataclass

from longtalk_server.domain.events import Message
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.focus.discourse import DiscourseParser
from longtalk_server.memory.focus.features import gate_features
from longtalk_server.memory.focus.gate import is_lookup, recall_share
from longtalk_server.memory.focus.heads import Heads
from longtalk_server.memory.focus.tracking import Focus
from longtalk_server.memory.search.overview import Overview
from longtalk_server.memory.search.query import Query
from longtalk_server.memory.search.retriever import Retriever
from longtalk_server.memory.search.scorer import Candidate


@dataclass(frozen=True, slots=True)
class Findings:
    """The result of a lookup. It is plain data, and holds under any snapshot."""

    asking: Message
    query: Query
    candidates: Sequence[Candidate]
    standing: Sequence[Candidate]
    """The user's facts and rules that bear on the message, whether or not it asks about the past."""
    overview: Overview
    recall_share: float
    """The share of the cap on recall that the turn may spend."""
    focus: Focus
    levels: tuple[str, ...]
    """The question under study, the method branch and the detail, after this message."""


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
        *earlier, asking = recent
        heads, context = None if vector is None else self.heads, self.parser.parse(recent, vector)
        focus = Focus.of(context, heads)
        previous = next((message.text for message in reversed(earlier) if message.role == "user"), "")
        query = self.retriever.query(asking.text, asking.when.date(), previous, focus.meant)
        attended = focus.weights if focus.referents else None
        overview = Overview.of(asking.text) if query.asks or not query.statements > 1 else Overview()
        candidates = self.retriever.search(query, vector, attended=attended, overview=overview)
        chance = heads["gate"].chance(gate_features(context, query, candidates)) if heads else None
        share = 1.0 if overview else recall_share(query, candidates, chance)
        needs_none = query.small_talk or overview or (share and is_lookup(query, candidates))
        standing = [] if needs_none else self.retriever.standing(query, vector)
        return Findings(
            asking, query, candidates, standing, overview, share, focus, focus.levels(context, levels)
        )
