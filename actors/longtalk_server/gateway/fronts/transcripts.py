"""Finds where a stateless client's history leaves the session's tree. All calls block."""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import islice, product
from typing import NamedTuple

from longtalk_server.domain.chat import Role, parsed_arguments
from longtalk_server.domain.events import Draft, digest_of
from longtalk_server.store import Store
from longtalk_server.store.sessions import Session

_CACHED_MESSAGES = 500_000
_MOST_INSERTED = 8
"""A digest that lines up by itself counts if no more messages than this were put in before it."""


class _Tombstone(NamedTuple):
    role: Role
    digest: int | None

    @classmethod
    def of(cls, message: Draft) -> "_Tombstone":
        return cls(message.role, digest_of(message))

    @classmethod
    def fitting(cls, message: Draft) -> tuple["_Tombstone", ...]:
        """The tombstones that may be left of the message. One without a digest fits its whole role."""
        return cls.of(message), cls(message.role, None)


_Form = bytes | _Tombstone


def canonical(message: Draft) -> bytes:
    """Returns a hash that is equal for messages that differ only in how a client serialises them."""
    calls = [(call.id, call.name, parsed_arguments(call.arguments)) for call in message.tool_calls]
    name = "" if message.role == "tool" else message.name
    fields = (
        message.role,
        name,
        message.tool_call_id,
        json.dumps(calls, sort_keys=True) if calls else "",
        message.text.strip(),
        *(part.value for part in message.parts if part.kind == "image_url"),
    )
    return hashlib.blake2b("\0".join(fields).encode(errors="replace"), digest_size=16).digest()


@dataclass(slots=True)
class _Tree:
    epoch: int
    newest: int = -1
    children: dict[tuple[int | None, _Form], list[int]] = field(default_factory=lambda: defaultdict(list))
    """The messages' seqs, by parent and by canonical hash or tombstone."""
    skipped: dict[int, int | None] = field(default_factory=dict)
    """The parent of each stored system message. Matching skips system messages."""
    erased: list[int] = field(default_factory=list)
    above_erased: set[int | None] = field(default_factory=set)
    """The tombstones' parents. Only below these is a digest worth computing."""

    def branches_with_tombstones(self) -> Iterator[list[_Form]]:
        """Yields the forms from a root to a leaf, once for each tombstone that no earlier branch has."""
        nodes = {seq: place for place, children in self.children.items() for seq in children}
        newest_child, covered = {nodes[seq][0]: seq for seq in sorted(nodes)}, set[int]()
        for tombstone in self.erased:
            if tombstone not in covered:
                seq: int | None = tombstone
                while seq in newest_child:
                    seq = newest_child[seq]
                forms = []
                while seq is not None:
                    covered.add(seq)
                    seq, form = nodes[seq]
                    forms.append(form)
                yield forms[::-1]


def _still_erased(
    branch: list[_Form], history: Sequence[Draft], forms: list[bytes]
) -> Iterator[tuple[int, _Tombstone]]:
    """Yields the places in the history that line up with the branch's tombstones.

    A digest is too short to find a message by itself, so it counts only near messages that both have.
    """
    held = set(branch)
    tombstones = (None if form in held else _Tombstone.of(history[at]) for at, form in enumerate(forms))
    likely = [each if each and each in held else form for each, form in zip(tombstones, forms, strict=True)]
    changes, passed = SequenceMatcher(None, branch, likely).get_opcodes(), 0
    for change, start, end, own_start, own_end in changes:
        if change == "equal" and (end - start > 1 or passed <= _MOST_INSERTED):
            yield from (
                (at, form) for at in range(own_start, own_end) if isinstance(form := likely[at], _Tombstone)
            )
        elif change == "replace" and len(changes) > 1:  # Otherwise there is nothing to line up by.
            yield from _by_distance(branch, range(start, end), range(own_start, own_end), history)
        passed = own_end - own_start


def _by_distance(
    branch: list[_Form], gap: range, own: range, history: Sequence[Draft]
) -> Iterator[tuple[int, _Tombstone]]:
    """Places each tombstone of the gap in the history's own stretch, by its distance from either end.

    Where the two differ in length, that distance may only span other tombstones, since anything else may be a
    client's own summary.
    """
    for at in gap:
        if not isinstance(tombstone := branch[at], _Tombstone):
            continue
        ways = [
            (branch[gap.start : at], own.start + at - gap.start),
            (branch[at + 1 : gap.stop], own.stop - gap.stop + at),
        ]
        # The history may go on past the branch's end, so that is the last landmark to try.
        for between, place in sorted(ways, key=lambda way: len(way[0])) if gap.stop < len(branch) else ways:
            is_sure = len(gap) == len(own) or all(isinstance(each, _Tombstone) for each in between)
            if is_sure and place in own and tombstone in _Tombstone.fitting(history[place]):
                yield place, tombstone
                break


class Transcripts:
    """Keeps the trees of recent sessions, as hashes, so that a known message is read from the store once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._trees: dict[str, _Tree] = {}
        self._lock = threading.Lock()

    def match(self, session: Session, history: Sequence[Draft]) -> tuple[list[Draft], str]:
        """Returns the messages that the session lacks, and the id of the one that they follow.

        A client that still holds erased text does not bring it back. A tombstone matches any message that
        fits it but the last, and keeps its place on a new branch.
        """
        tree, forms = self._caught_up(session), list(map(canonical, history))
        matched, ends, children = 0, list[int](), tree.children
        for message, form in zip(history, forms, strict=True):
            parents: Sequence[int | None] = ends or [None]
            following = [child for parent in parents for child in children.get((parent, form), ())]
            if not tree.above_erased.isdisjoint(parents) and matched < len(history) - 1:
                places = product(parents, _Tombstone.fitting(message))
                following += [child for place in places for child in children.get(place, ())]
            if not following:
                break
            matched, ends = matched + 1, following
        kept = list(history)
        for branch in tree.branches_with_tombstones() if tree.erased and len(history) - matched > 1 else ():
            for at, (role, digest) in _still_erased(branch, history, forms[:-1]):
                kept[at] = Draft(role=role, status="erased", erased_digest=digest)
        with self._lock:
            self._trees[session.key] = tree
            while sum(len(held.children) + 100 for held in self._trees.values()) > _CACHED_MESSAGES:
                del self._trees[next(iter(self._trees))]
        return kept[matched:], self._store.log.ids(session.key, [max(ends)])[max(ends)] if ends else ""

    def retried(self, session: Session, new: Sequence[Draft]) -> str:
        """Returns the id of the last of these messages if the session ends in them and a failed reply.

        Clients retry by themselves, and a retry must not store its messages twice.
        """
        log, key = self._store.raw_log, session.key
        if (
            session.head is None
            or (head := log.messages_at(key, [session.head])[session.head]).status != "failed"
        ):
            return ""
        stored = list(islice(log.messages(key, log.path(key, head.parent), newest_first=True), len(new)))
        return stored[0].id if list(map(canonical, reversed(stored))) == list(map(canonical, new)) else ""

    def _caught_up(self, session: Session) -> _Tree:
        with self._lock:  # Taken out while in use, so that no two threads share it.
            tree = self._trees.pop(session.key, None)
        if tree is None or tree.epoch != session.epoch:
            tree = _Tree(session.epoch)
        for message in self._store.raw_log.messages(session.key, after=tree.newest):
            tree.newest = message.seq
            parent = None if message.parent is None else tree.skipped.get(message.parent, message.parent)
            if message.role == "system":
                tree.skipped[message.seq] = parent
            elif message.status == "erased":
                tree.children[parent, _Tombstone(message.role, message.erased_digest)].append(message.seq)
                tree.erased.append(message.seq)
                tree.above_erased.add(parent)
            else:
                tree.children[parent, canonical(message)].append(message.seq)
        return tree
