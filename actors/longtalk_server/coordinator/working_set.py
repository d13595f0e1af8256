"""One path of a session, held in memory as a cache of the store. All calls block.

Nothing is ever written here first. A coordinator writes to the store and then catches up, in just
the way that it catches up with another replica's writes, so a live session and one that was
woken a moment ago cannot differ.
"""

from collections.abc import Iterable
from dataclasses import replace
from heapq import merge
from operator import attrgetter

from longtalk_server.domain.chat import Instructions
from longtalk_server.domain.events import Message, Path, Pin
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.memory.policy import MemoryConfig
from longtalk_server.memory.prompt.snapshot import Snapshot
from longtalk_server.memory.search.history import held_size
from longtalk_server.memory.session import SessionMemory
from longtalk_server.memory.upkeep import in_tool_loop
from longtalk_server.store import Store
from longtalk_server.store.sessions import Session


class WorkingSet:
    def __init__(self, store: Store, config: MemoryConfig, session: Session, leaf: int | None) -> None:
        """Wakes the session: loads its snapshot, its digest and its newest text, never its whole log."""
        self._store, self._cap_chars = store, config.policy.index_chars
        self._last_directive = -1
        self._pinned: set[int | None] = set()
        self._planned: Snapshot | None = None
        self._lenders: set[str] = set()
        self.session = session
        self.path = path = store.log.path(session.key, leaf)
        # The session's counters tell which tables have nothing of it.
        snapshot = store.derived.newest_snapshot(session.key, path) if session.snapshots else Snapshot()
        self.memory = SessionMemory(config, snapshot)
        if session.revision:
            self.memory.absorb(store.derived.newest_digest(session.key, path), self._facts(since_revision=-1))
        newest = {message.seq: message for message in self._newest_messages(after=-1)}
        window = store.log.messages_at(session.key, self.memory.snapshot.sources)
        self._take(sorted((window | newest).values(), key=attrgetter("seq")), session.others > 0)
        self._unloaded_before = None
        if newest and newest[first := min(newest)].parent is not None:
            self._unloaded_before = first
        if session.revision:
            self._load_readings(since_revision=-1)
            self._load_vectors(self.held_from, since_revision=-1)

    @property
    def held_from(self) -> int:
        """Messages below this seq are searched through the indexer."""
        return max(self.memory.oldest_indexed or 0, self._unloaded_before or 0)

    @property
    def planned(self) -> Snapshot | None:
        """The snapshot that is being warmed, unless a swap or a change of branch has come between."""
        return self._planned if self._planned and self._planned.through in self.path else None

    @property
    def is_new(self) -> bool:
        """Whether the path has had no turn yet."""
        return not self.memory.state.traces and self.memory.snapshot.through < 0

    def carried(self) -> list[Fact]:
        """Reads what the user's other sessions hold for the slots whose scope is the user."""
        return self._store.user_slots.carried_into(self.session, self.memory.config.filler.user_keys)

    def borrow(self, lenders: set[str]) -> None:
        """Call it before text of those sessions is stored here, or goes to the model."""
        if new := lenders - self._lenders:
            self._store.erase.borrow(self.session, new)
            self._lenders |= new

    def plan(self, instructions: Instructions) -> None:
        snapshot = self.memory.next_snapshot(instructions)
        self.borrow(set(snapshot.profile.sessions))
        self._planned = replace(snapshot, version=self.session.snapshots + 1)

    def swap_as_planned(self) -> None:
        """Swaps, unless a turn has begun a tool loop while the snapshot was being warmed."""
        if self.planned and not in_tool_loop(self.memory):
            self.swap(self.planned)

    def follow(self, session: Session, leaf: int | None) -> bool:
        """Catches up with the store, on the path down to `leaf`. False means: wake the session anew."""
        seen, memory, derived = self.session, self.memory, self._store.derived
        if (session.epoch, session.described) != (seen.epoch, seen.described):
            return False
        if seen.encoder and (session.encoder, session.is_outdated) != (seen.encoder, seen.is_outdated):
            return False
        path = self.path if leaf == memory.leaf else self._store.log.path(session.key, leaf)
        shared = path.last_shared(self.path)
        forked = shared != memory.leaf
        if forked and (
            shared is None
            or derived.newest_digest(session.key, path).through != memory.digest.through
            or not memory.rewind(shared)
        ):
            return False
        self.session, self.path = session, path
        after = -1 if shared is None else shared
        if leaf != shared or session.version != seen.version:
            messages = self._newest_messages(after)
            if messages and messages[0].parent != shared:
                return False  # More has come than is held, so nothing that is here would stay.
            if any(message.seq in self._pinned for message in messages):
                return False  # Back on a branch whose pin had no effect elsewhere.
            self._take(messages, session.others != seen.others)
        if leaf != shared and (forked or after + 1 < seen.version):  # Back on a branch that was read before.
            memory.read(
                [r for r in self._store.readings.since(session.key, first=after + 1) if r.seq in path]
            )
        if leaf != shared and session.searchable > after:
            self._load_vectors(after + 1, since_revision=-1)
        if session.revision != seen.revision:
            facts, digest = self._facts(seen.revision), derived.newest_digest(session.key, path)
            if facts or digest.through != memory.digest.through:
                memory.absorb(digest, facts)
            self._load_readings(seen.revision)
            self._load_vectors(self.held_from, seen.revision)
        if forked or session.snapshots != seen.snapshots:
            snapshot = derived.newest_snapshot(session.key, path)
            if snapshot.version != memory.snapshot.version:
                return False  # Another replica has swapped, and its window may not be held here.
        return True

    def swap(self, snapshot: Snapshot) -> Snapshot:
        """Stores a new snapshot and puts it to use. Returns it under the version that it was given."""
        snapshot = self._store.derived.save_snapshot(self.session, snapshot)
        self.memory.swap(snapshot)
        self._planned = None
        return snapshot

    def _take(self, messages: list[Message], has_directives: bool) -> None:
        """Feeds memory the messages, and the directives that it has not seen, in the order of the log."""
        key, log = self.session.key, self._store.log
        directives = log.directives(key, after=self._last_directive) if has_directives else []
        pinned = log.messages_at(key, list(_pinned_on(self.path, directives)))
        traces = {}
        if replies := [message.seq for message in messages if message.role == "assistant"]:
            after = max(self.memory.snapshot.through, replies[0] - 1)
            traces = self._store.derived.traces(key, after=after, through=replies[-1])
        for event in merge(messages, directives, key=attrgetter("seq")):
            if isinstance(event, Message):
                self.memory.append(event, traces.get(event.seq))
            else:
                message = event.message if isinstance(event, Pin) else None
                self.memory.direct(event, None if message is None else pinned.get(message))
                self._pinned.add(message)
                self._last_directive = event.seq

    def _newest_messages(self, after: int) -> list[Message]:
        """Returns as many as fit under the cap, oldest first. The last is among them however long it is."""
        room, newest = self._cap_chars, list[Message]()
        for message in self._store.log.messages(self.session.key, self.path, after=after, newest_first=True):
            if (room := room - held_size(message)) < 0 and newest:
                break
            newest.append(message)
        return newest[::-1]

    def _facts(self, since_revision: int) -> list[Fact]:
        return self._store.derived.facts(
            self.session.key, self.path, since_revision=since_revision, max_bytes=self._cap_chars
        )

    def _load_readings(self, since_revision: int) -> None:
        """Loads the readings of the messages that are held, and of older ones only if they last."""
        key, first, stored = self.session.key, self.held_from, self._store.readings
        far = stored.lasting_before(key, first, since_revision)
        readings = (*far, *stored.since(key, first=first, revision=since_revision))
        self.memory.read([reading for reading in readings if reading.seq in self.path])

    def _load_vectors(self, first: int, since_revision: int) -> None:
        session = self.session
        spans, matrix = self._store.vectors.load(
            session.key, first=first, last=session.version, since_revision=since_revision
        )
        if spans:
            self.memory.add_vectors(spans, matrix)


def _pinned_on(path: Path, directives: Iterable[object]) -> Iterable[int]:
    for directive in directives:
        if isinstance(directive, Pin) and directive.message is not None and directive.message in path:
            yield directive.message
