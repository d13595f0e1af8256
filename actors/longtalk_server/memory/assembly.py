"""Puts one turn's prompt together: the head and tail as they stand, then notices and recall."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from longtalk_server.memory.archive import Passage
from longtalk_server.memory.attention import Attention, chance_of_recall
from longtalk_server.memory.catalogue import Catalogue, Distant
from longtalk_server.memory.chat import Instructions
from longtalk_server.memory.directives import Directives
from longtalk_server.memory.focus import Focus
from longtalk_server.memory.freezing import Budget
from longtalk_server.memory.log import Message
from longtalk_server.memory.prompt import Prompt, Snapshot, Trace, render, visible
from longtalk_server.memory.query import Query
from longtalk_server.memory.quotes import defuse
from longtalk_server.memory.ranking import Candidate
from longtalk_server.memory.recall import Recall, need, recall
from longtalk_server.memory.scene import SCENE_MESSAGES, Stage

SEAM_TOKENS = 4
"""For the blank line between recall and the user's words."""


@dataclass(slots=True)
class Assembly:
    """It lives for one `build`, and changes nothing that it is given."""

    catalogue: Catalogue
    budget: Budget
    instructions: Instructions
    directives: Directives
    traces: Mapping[int, Trace]
    pending: Sequence[Message]
    _asking: Message | None = None
    _query: Query | None = None
    _candidates: list[Candidate] = field(default_factory=list)
    _wanted_tokens: int = 0
    _attention: Attention = field(default_factory=Attention)
    _levels: tuple[str, ...] = ()

    def search(
        self, focus: Focus | None, distant: Sequence[Distant], stage: Stage, levels: tuple[str, ...]
    ) -> None:
        """Ranks the past against the user's message. Within a tool loop, nothing is added."""
        self._levels = levels
        recent = visible([*self.catalogue.history.after(-1, 2 * SCENE_MESSAGES), *self.pending], in_call=True)
        if not recent or recent[-1].role != "user":
            return
        heads = focus.heads if focus else None
        scene = stage.scene(recent, focus.vector if focus else None)
        self._attention = attention = Attention.of(scene, heads)
        self._levels = attention.levels(scene, levels)
        self._asking = asking = recent.pop()
        previous = next((message.text for message in reversed(recent) if message.role == "user"), "")
        self._query = self.catalogue.query(asking.text, asking.when.date(), previous, attention.meant)
        self._candidates = self.catalogue.search(
            self._query,
            focus,
            distant,
            before_seq=asking.seq,
            attended=attention.weights if attention.referents else None,
        )
        chance = chance_of_recall(scene, heads, self._query, self._candidates)
        cap_tokens = self.budget.shares(self.instructions).most_recall
        self._wanted_tokens = int(cap_tokens * need(self._query, self._candidates, chance))

    def has_room(self, snapshot: Snapshot) -> bool:
        """False at the hard limit: the tail, the notices and a quarter of the recall wanted do not fit."""
        if not self.catalogue.history.holds_all_after(snapshot.through):
            return False
        if self.directives.withdrew(self._directed(snapshot)):
            return False
        wanted = self._wanted_tokens // 4 if snapshot.through >= 0 else 0
        return self._size(snapshot, self._trace(snapshot, Recall())) + wanted <= self.budget.tokens

    def prompt(self, snapshot: Snapshot) -> Prompt:
        """The snapshot must be a fresh one, or have room."""
        trace = bare = self._trace(snapshot, Recall())
        size = bare_size = self._size(snapshot, bare)
        cap_tokens = min(self._wanted_tokens, self.budget.tokens - size - SEAM_TOKENS)
        while self._query:
            trace = self._trace(snapshot, self._recall(snapshot, self._query, max(cap_tokens, 0)))
            if (size := self._size(snapshot, trace)) <= self.budget.tokens or cap_tokens <= 0:
                break
            cap_tokens -= size - self.budget.tokens
        fixed = self.budget.tokens - self.budget.shares(self.instructions).room
        tail = bare_size - fixed - sum(snapshot.tokens.values())
        trace = replace(
            trace,
            tokens={"system": fixed, **snapshot.tokens, "tail": tail, "recall": size - bare_size},
            focus=self._levels,
            shifted=self._attention.shifted,
            regions=self._attention.regions,
        )
        own = (candidate.passage for candidate in self._candidates if not candidate.passage.session)
        ranked = tuple(dict.fromkeys(passage.sources[-1] for passage in own if passage.sources))
        messages = render(snapshot, self.instructions, self._tail(snapshot), self.traces, trace)
        return Prompt(messages, trace, size, ranked, snapshot)

    def _recall(self, snapshot: Snapshot, query: Query, cap_tokens: int) -> Recall:
        shown = {
            (record.session, record.span) for trace in self._earlier(snapshot) for record in trace.recalled
        }

        def is_shown(passage: Passage) -> bool:
            span = passage.span
            if passage.session or not passage.sources:
                return (passage.session, span) in shown
            in_window = span.seq in snapshot.sources and any(s.covers(span) for s in snapshot.shown)
            quoted = any(s.covers(span) for session, s in shown if not session)
            noted = span.seq in snapshot.slot_sources and passage.text in snapshot.notes
            return span.seq > snapshot.through or in_window or quoted or noted

        asking = self._asking if self._asking and self._asking.seq > snapshot.through else None
        count = self.budget.counter.count
        return recall(self.catalogue, query, self._candidates, is_shown, cap_tokens if asking else 0, count)

    def _trace(self, snapshot: Snapshot, found: Recall) -> Trace:
        directed = self._directed(snapshot)
        if not self._asking or self._asking.seq <= snapshot.through:
            return Trace(snapshot.version, candidates=found.left_out, directed=directed)
        notices = [
            f"[Notice] {defuse(notice)}" for notice in self.directives.notices(directed, snapshot.through)
        ]
        return Trace(
            snapshot=snapshot.version,
            before=self._asking.seq,
            text="\n".join(filter(None, (found.text, *notices))),
            recalled=found.recalled,
            candidates=found.left_out,
            directed=self.directives.last,
        )

    def _earlier(self, snapshot: Snapshot) -> list[Trace]:
        """The traces that the tail shows, other than a failed try at this same turn."""
        asking = self._asking.seq if self._asking else -1
        return [t for t in self.traces.values() if t.snapshot == snapshot.version and t.before != asking]

    def _directed(self, snapshot: Snapshot) -> int:
        return max([snapshot.directed, *(trace.directed for trace in self._earlier(snapshot))])

    def _tail(self, snapshot: Snapshot) -> list[Message]:
        return [*self.catalogue.history.after(snapshot.through), *self.pending]

    def _size(self, snapshot: Snapshot, trace: Trace) -> int:
        messages = render(snapshot, self.instructions, self._tail(snapshot), self.traces, trace)
        return self.budget.size(self.instructions, messages)
