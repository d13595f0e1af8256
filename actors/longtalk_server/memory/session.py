"""The memory of one path through one session: takes events in, gives prompts out."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from longtalk_server.errors import TooLargeError
from longtalk_server.memory import topics
from longtalk_server.memory.assembly import Assembly
from longtalk_server.memory.catalogue import Catalogue, Distant
from longtalk_server.memory.chat import ChatMessage, Instructions, TokenCounter
from longtalk_server.memory.chunks import Span, body
from longtalk_server.memory.compaction import Digest, Item
from longtalk_server.memory.concepts import Concepts
from longtalk_server.memory.directives import Directives
from longtalk_server.memory.facts import corrected
from longtalk_server.memory.focus import Focus, Vectors
from longtalk_server.memory.freezing import Budget, freeze
from longtalk_server.memory.log import Correction, Directive, Draft, Message
from longtalk_server.memory.policy import Policy
from longtalk_server.memory.prompt import Prompt, Snapshot, Trace, as_chat, render, visible
from longtalk_server.memory.ranking import Candidate
from longtalk_server.memory.reading import Reader
from longtalk_server.memory.scene import Stage
from longtalk_server.memory.views import Hit, Slot, Tiers
from longtalk_server.memory.words import width

NEW_FACTS = 8
"""So many undigested facts make a compaction due."""


class SessionMemory:
    """One owner calls it, from one thread at a time."""

    def __init__(
        self,
        policy: Policy,
        counter: TokenCounter,
        budget_tokens: int,
        concepts: Concepts,
        *,
        snapshot: Snapshot | None = None,
        digest: Digest | None = None,
        items: Iterable[Item] = (),
    ) -> None:
        self.snapshot = snapshot or Snapshot()
        self.digest = Digest()
        self.catalogue = Catalogue(policy, concepts)
        self.reader = Reader(policy.slots, concepts)
        self._budget = Budget(counter, budget_tokens, policy)
        self._history = self.catalogue.history
        self._directives = Directives()
        self._stage = Stage(self.catalogue.archive)
        self._traces: dict[int, Trace] = {}
        self._thread = self.digest.thread
        self._widen = False
        self.absorb(digest or Digest(), items)

    @property
    def head(self) -> int | None:
        return self._history.head.seq if self._history.head else None

    @property
    def in_tool_loop(self) -> bool:
        head = self._history.head
        return head is not None and (head.role == "tool" or bool(head.tool_calls))

    @property
    def oldest_indexed(self) -> int | None:
        """The seq below which search needs the vector index, or None if the whole path is here."""
        oldest = self._history.oldest
        return oldest.seq if oldest and oldest.parent is not None else None

    @property
    def _levels(self) -> tuple[str, ...]:
        return self._traces[max(self._traces)].focus if self._traces else self.snapshot.focus

    @property
    def _shifts(self) -> dict[int, bool]:
        traces = self._traces.values()
        return {t.before: t.shifted for t in traces if t.before is not None and t.shifted is not None}

    def append(self, message: Message, trace: Trace | None = None) -> None:
        """Adds the path's next message, with its trace if it is a reply. A waking session may skip some."""
        if not self._history.follows(message):
            self._drop_before(message.seq)
        self._history.append(message)
        self.catalogue.archive.add(message)
        if trace and message.seq > self.snapshot.through:
            self._traces[message.seq] = trace
            self._widen = trace.widened
        if message.seq > self.digest.through:
            self._read(message)
        if self._history.chars > (cap := self._budget.policy.index_chars):
            self._drop_before(self._history.cut_for(cap * 7 // 8))

    def _read(self, message: Message) -> None:
        """Rules are cheap, so a constraint holds at once, even while the summariser is down."""
        facts, self._thread = self.reader.read(message, self._thread)
        for fact in facts:
            self.catalogue.ledger.add(fact)

    def _drop_before(self, seq: int) -> None:
        self.catalogue.archive.keep(seq, max(seq, self.head or 0))
        self._history.drop_before(seq, keeping=self.snapshot.sources)
        self._traces = {reply: trace for reply, trace in self._traces.items() if reply >= seq}

    def direct(self, directive: Directive, pinned: Message | None = None) -> None:
        """`pinned` is the message that a pin names, if it lies on this path."""
        if isinstance(directive, Correction):
            self.catalogue.ledger.add(corrected(directive, self.reader.concepts))
        self._directives.add(directive, pinned)

    def rewind(self, seq: int) -> bool:
        """Drops the messages after `seq`. False, with nothing changed, if it cannot go so far back."""
        if seq < max(self.snapshot.through, self.digest.through):
            return False
        if not self._history.after(seq, 1):
            return True
        if not self._history.holds_all_after(self.digest.through):
            return False
        self._history.drop_after(seq)
        self._directives.rewind(seq)
        self.catalogue.archive.keep(0, seq)
        self.catalogue.ledger.discard(lambda fact: bool(fact.sources) and fact.span.seq > seq)
        self._traces = {reply: trace for reply, trace in self._traces.items() if reply <= seq}
        self._thread = self.digest.thread
        for message in self._history.after(self.digest.through):
            self._read(message)
        return True

    def add_vectors(self, spans: Sequence[Span], vectors: Vectors) -> None:
        """Spans that are not here are passed over."""
        self.catalogue.add_vectors(spans, vectors)

    def absorb(self, digest: Digest, items: Iterable[Item]) -> None:
        """Takes in a compaction of this path. Taking one in twice, or late, does no harm."""
        self.catalogue.add_items(items)
        for fact in digest.slots:
            self.catalogue.ledger.add(fact)
        if digest.through > self.digest.through:
            self.digest = digest
            if not self._history.after(digest.through, 1):
                self._thread = digest.thread

    def check_fits(self, draft: Draft, instructions: Instructions) -> None:
        """Raises TooLargeError if a prompt could not hold the message even alone."""
        room = self._room(instructions)
        if self._budget.measure(as_chat(draft)) > room:
            raise TooLargeError(
                f"The message is longer than the {room} tokens that the budget leaves for it."
            )

    def _room(self, instructions: Instructions) -> int:
        if (room := self._budget.shares(instructions).room) <= 0:
            raise TooLargeError(
                f"The system prompt and tools fill the budget of {self._budget.tokens} tokens."
            )
        return room

    def build(
        self,
        instructions: Instructions,
        focus: Focus | None,
        *,
        pending: Sequence[Message] = (),
        distant: Sequence[Distant] = (),
        widen: bool = False,
        planned: Snapshot | None = None,
    ) -> Prompt:
        """The prompt for the next reply, always within the budget. Nothing here changes.

        `pending` messages follow the head without joining it. If the tail has no room left, the
        prompt comes with a new snapshot, for the caller to store and `swap` in. That is the `planned`
        one if it fits, since some of its KV may be warm already.
        """
        self._room(instructions)
        turn = Assembly(self.catalogue, self._budget, instructions, self._directives, self._traces, pending)
        turn.search(focus, distant, self._stage, self._levels)
        roomy = next(filter(turn.has_room, filter(None, (self.snapshot, planned))), None)
        prompt = turn.prompt(roomy or self._freeze(instructions, pending, widen))
        return replace(prompt, trace=replace(prompt.trace, widened=widen))

    def compaction_due(self) -> int | None:
        """The message to digest through, once enough is new: in tokens, turns, topics or facts."""
        if self.head is None or self.head <= self.digest.through:
            return None
        if self.digest.through < self.snapshot.through:
            return self.head
        new, index = self._history.after(self.digest.through, 64), self.catalogue.archive.keywords
        if len(new) == 64 or sum(width(body(message)) for message in new) > self._budget.tokens:
            return self.head
        recent, count = topics.turns(self._history.after(-1, 32)), len(topics.turns(new))
        due = (
            count >= 4 + 4 * topics.steadiness(recent, index, self._shifts)
            or (count >= 3 and any(topics.switches(recent[-3:], index, self._shifts)[-1:]))
            or sum(len(self.catalogue.ledger.stated_in(message.seq)) for message in new) >= NEW_FACTS
        )
        return self.head if due else None

    def swap_due(self, instructions: Instructions) -> bool:
        """The tail has passed the soft limit, so the next turn might find no room for its recall."""
        tail = self._history.after(self.snapshot.through, self._budget.tokens)
        if not any(message.role == "assistant" and not message.tool_calls for message in tail):
            return (
                len(topics.turns(tail)) > 1
                and self._used(instructions) > self._budget.shares(instructions).room
            )
        shares = self._budget.shares(instructions)
        # A conversation that fits the budget is sent unchanged, so the first swap waits to the last.
        limit = shares.soft_limit if self.snapshot.through >= 0 else shares.room - shares.next_message // 2
        return self._used(instructions) > limit or not self._history.holds_all_after(self.snapshot.through)

    def _used(self, instructions: Instructions) -> int:
        size = self._budget.size(instructions, self.prefix(instructions))
        return size - (self._budget.tokens - self._budget.shares(instructions).room)

    def next_snapshot(self, instructions: Instructions) -> Snapshot:
        return self._freeze(instructions, (), self._widen)

    def _freeze(self, instructions: Instructions, pending: Sequence[Message], widen: bool) -> Snapshot:
        recalled = {
            r.span.seq for trace in self._traces.values() for r in trace.recalled[:2] if not r.session
        }
        expected = [trace.regions for trace in self._traces.values() if trace.regions]
        snapshot = freeze(
            self.snapshot,
            instructions,
            self._budget,
            self.catalogue,
            self._directives,
            self.digest.summary,
            pending=pending,
            recalled=recalled,
            expected=expected[-1] if expected else (),
            shifts=self._shifts,
            widen=widen,
        )
        return replace(snapshot, focus=self._levels)

    def prefix(self, instructions: Instructions, snapshot: Snapshot | None = None) -> tuple[ChatMessage, ...]:
        """What the next prompt will begin with, under this snapshot or the current one."""
        snapshot = snapshot or self.snapshot
        return render(snapshot, instructions, self._history.after(snapshot.through), self._traces, None)

    def swap(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._traces = {reply: trace for reply, trace in self._traces.items() if reply > snapshot.through}

    def search(
        self,
        query: str,
        focus: Focus | None,
        limit: int,
        *,
        distant: Sequence[Distant] = (),
        when: datetime | None = None,
    ) -> list[Hit]:
        """Relative dates in the query count from `when`, or else from the newest message."""
        when = when or (self._history.head.when if self._history.head else None)
        asked = self.catalogue.query(query, when.date() if when else None)
        return [self._hit(found) for found in self.catalogue.search(asked, focus, distant, limit=limit)]

    def _hit(self, candidate: Candidate) -> Hit:
        found = candidate.passage
        superseded = not found.session and bool(self.catalogue.ledger.replacing(found.span))
        return Hit(
            found.span, found.text, candidate.score, found.tier, superseded, found.session, found.sources
        )

    def tiers(self) -> Tiers:
        ledger = self.catalogue.ledger
        facts = ledger.current()[::-1]
        tail = visible(self._history.after(self.snapshot.through), in_call=True)
        return Tiers(
            window=(*self.snapshot.sources, *(message.seq for message in tail)),
            pins=tuple(self._directives.pins.values()),
            constraints=tuple(
                Slot.of(fact, ledger) for fact in facts if fact.kind == "constraint" and fact.value
            ),
            slots=tuple(
                Slot.of(fact, ledger) for fact in facts if fact.is_slot and fact.kind != "constraint"
            ),
            summary=tuple(line for level in reversed(self.digest.summary) for line in level),
            triples=tuple(fact for fact in facts if not fact.is_slot),
            chunks=len(self.catalogue.archive),
            overflow=dict(self.snapshot.overflow),
            focus=self._levels,
            entities=self._stage.entities(self._history),
        )
