"""Joins the threads of a user's sessions, so that a change in one session holds in the others.

A session has linked its own sentences already. Only the first sentence of each of its threads looks for
an earlier one elsewhere. A value belongs to the work at hand, so the same name in two sessions links them
only if both tell of the user, or name the same thing.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from longtalk_server.domain.readings import CHANGES
from longtalk_server.memory.journal.linking import Linker, topic_of
from longtalk_server.memory.journal.profile import Entry
from longtalk_server.memory.journal.returning import Returns
from longtalk_server.memory.journal.threads import LINKED, Member, Thread, may_join

NEAR = 0.3
"""Two sentences may bear on each other if their topics have this cosine."""


def join(profile: Sequence[Entry], session: str, entries: Sequence[Entry]) -> list[Entry]:
    """Returns the profile with these entries in place of those that the session gave before."""
    before = {entry.id: entry for entry in profile}
    arrived = [entry for entry in entries if not (_is_aside(entry) or _is_same(entry, before.get(entry.id)))]
    kept = [entry for entry in profile if entry.statement.session != session]
    kept += (_as_linked(entry, before.get(entry.id)) for entry in entries)
    ordered = sorted(kept, key=lambda entry: entry.order)
    joiner, unsettled = _Joiner(ordered), _near(ordered, arrived)
    linked = [joiner.add(entry, relink=entry.id in unsettled) for entry in ordered]
    openers = {entry.opener for entry in linked if entry.id != entry.opener}
    wanted = (each for each in linked if each.follows or not _is_aside(each) or each.id in openers)
    return [replace(entry, thread=joiner.root(entry.id)) for entry in wanted]


class _Joiner:
    """Takes the entries in the order in which they were said."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._linker, self._placed = Linker(), list[Entry]()
        self._openers = {entry.id: entry.opener for entry in entries}
        self._roots: dict[str, str] = {}
        """For each opener, the id of its whole thread."""
        self._threads = defaultdict[str, Thread](Thread)
        self._personal: set[str] = set()
        self._returns = Returns[str]()
        self._by_key: dict[str, Entry] = {}

    def root(self, entry_id: str) -> str:
        opener = self._openers.get(entry_id, "")
        return self._roots.get(opener, opener)

    def add(self, entry: Entry, *, relink: bool) -> Entry:
        said = entry.statement
        if entry.id == entry.opener:
            if entry.target:
                entry = replace(entry, follows=entry.target * (entry.target in self._openers), link=1)
            elif said.is_aside:
                entry = replace(entry, follows=self._returns.find(said) or "", link=LINKED)
            elif relink or (entry.follows and entry.follows not in self._openers):
                follows, link = self._link(entry)
                entry = replace(entry, follows=follows, link=link)
            if entry.follows:
                self._roots[entry.id] = self.root(entry.follows)
        self._threads[root := self.root(entry.id)].joined.append(Member(said, entry.link, entry.values))
        self._personal.update([root] * entry.personal)
        self._by_key |= {value.key: entry for value in entry.values}
        self._returns.add(said, entry.id)
        if said.topic and not said.is_aside:
            self._linker.add(said)
            self._placed.append(entry)
        return entry

    def _link(self, entry: Entry) -> tuple[str, float]:
        said = entry.statement
        changes = said.surely(*CHANGES)
        if not said.by_user or not said.topic or not (changes or said.lasts):
            return "", 0
        for value in entry.values:
            named = self._by_key.get(value.key)
            if named and named.statement.session != said.session and may_join(said, named.statement):
                of_user = self.root(named.id) in self._personal and (changes or entry.personal)
                if of_user or value.entity:
                    return named.id, 1
        if not (changes or entry.personal):
            return "", 0
        chances, best = defaultdict[str, float](float), dict[str, str]()
        for at, chance in sorted(self._linker.chances(said).items(), key=lambda pair: pair[1]):
            root = self.root((earlier := self._placed[at]).id)
            fits = (changes or root in self._personal) and self._threads[root].admits(said, entry.values)
            if fits and earlier.statement.session != said.session:
                chances[root] += chance
                best[root] = earlier.id
        root, chance = max(chances.items(), key=lambda pair: pair[1], default=("", 0.0))
        needed = self._threads[root].threshold(said, entry.values)
        return (best[root], round(min(chance, 1), 3)) if chance >= needed else ("", 0)


def _is_aside(entry: Entry) -> bool:
    return entry.id == entry.opener and entry.statement.is_aside


def _is_same(entry: Entry, old: Entry | None) -> bool:
    return old is not None and (entry.statement, entry.opener) == (old.statement, old.opener)


def _as_linked(entry: Entry, old: Entry | None) -> Entry:
    if old and _is_same(entry, old) and entry.id == entry.opener:
        return replace(entry, follows=old.follows, link=old.link)
    return entry


def _near(entries: Sequence[Entry], arrived: Sequence[Entry]) -> set[str]:
    """Returns the ids of the new entries, and of the later ones that may bear on them."""
    first = min((entry.order for entry in arrived), default=None)
    later = [entry for entry in entries if first and entry.order > first]
    return {entry.id for entry in arrived} | {later[at].id for _, at in _close_pairs(arrived, later)}


def _close_pairs(some: Sequence[Entry], others: Sequence[Entry]) -> list[list[int]]:
    """Returns the places of each two entries, one from either list, whose topics lie near each other."""
    width = max((len(entry.statement.topic) for entry in some), default=0)
    if not (width and others):
        return []
    one, other = (
        np.array([topic_of(e.statement) if e.statement.topic else np.zeros(width) for e in group], np.float32)
        for group in (some, others)
    )
    pairs: list[list[int]] = np.argwhere(one @ other.T >= NEAR).tolist()
    return pairs
