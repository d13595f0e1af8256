"""Joins the threads of a user's sessions, so that a change in one session holds in the others.

A session has linked its own sentences already, as far back as WITHIN_SESSION. Only the first sentence of each
of its threads looks further. A value belongs to the work at hand, so a sentence that changes nothing joins
another session's only if both tell of the user, or name the same thing.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from longtalk_server.domain.readings import CHANGES
from longtalk_server.memory.journal.linking import topic_of
from longtalk_server.memory.journal.profile import Entry, ProfileThread
from longtalk_server.memory.journal.threads import Links, Member

NEAR = 0.3
"""Two sentences may bear on each other if their topics have this cosine."""
WITHIN_SESSION = 64
"""A session's entries were made with at least so many of the events before them in view."""


def join(
    profile: Sequence[Entry], session: str, entries: Sequence[Entry], abridged: Collection[str] = ()
) -> list[Entry]:
    """Returns the profile, or that part of one, with these entries in place of the session's.

    The threads in `abridged` are there only in part. In any other, an entry that is missing has been removed.
    """
    before = {entry.id: entry for entry in profile}
    arrived = [entry for entry in entries if not _is_same(entry, before.get(entry.id))]
    kept = [entry for entry in profile if entry.statement.session != session]
    kept += (_as_linked(entry, before.get(entry.id)) for entry in entries)
    ordered = sorted(kept, key=lambda entry: entry.order)
    joiner = _Joiner(ordered, [entry for entry in profile if entry.thread in abridged])
    unsettled = {entry.id for entry in (*arrived, *_later_and_near(ordered, arrived))}
    linked = [joiner.add(entry, relink=entry.id in unsettled) for entry in ordered]
    openers = {entry.opener for entry in linked if entry.id != entry.opener}
    wanted = (each for each in linked if each.follows or not _is_aside(each) or each.id in openers)
    return [replace(entry, thread=joiner.root(entry.id)) for entry in wanted]


class _Joiner:
    """Takes the entries in the order in which they were said."""

    def __init__(self, entries: Sequence[Entry], abridged: Sequence[Entry]) -> None:
        self._links, self._placed = Links(), list[Entry]()
        self._openers = {entry.follows: entry.thread for entry in abridged if entry.follows}
        self._openers |= {entry.id: entry.opener for entry in entries}
        self._roots = {entry.opener: entry.thread for entry in abridged}
        """For each opener, the id of its whole thread."""
        self._threads = defaultdict[str, ProfileThread](ProfileThread)

    def root(self, entry_id: str) -> str:
        opener = self._openers.get(entry_id, "")
        return self._roots.get(opener, opener)

    def add(self, entry: Entry, *, relink: bool) -> Entry:
        said = entry.statement
        if entry.id == entry.opener:
            if entry.target:
                entry = replace(entry, follows=entry.target if entry.target in self._openers else "", link=1)
            elif relink or (entry.follows and entry.follows not in self._openers):
                found = said.topic and self._links.find(said, entry.values, partial(self._may_follow, entry))
                follows, link = (self._placed[found[0]].id, found[1]) if found else ("", 0)
                entry = replace(entry, follows=follows, link=link)
            self._roots[entry.id] = self.root(entry.follows) if entry.follows else entry.id
        thread = self._threads[self.root(entry.id)]
        thread.joined.append(Member(said, entry.link, entry.values))
        thread.personal |= entry.personal
        if said.topic and not said.is_aside:
            self._links.add(thread.joined[-1], thread)
            self._placed.append(entry)
        return entry

    def _may_follow(self, entry: Entry, at: int) -> bool:
        said, earlier = entry.statement, self._placed[at]
        if said.session == earlier.statement.session:
            return said.span.seq - earlier.statement.span.seq > WITHIN_SESSION
        things = {value.key for value in entry.values if value.entity}
        of_user = entry.personal and self._threads[self.root(earlier.id)].personal
        return said.surely(*CHANGES) or of_user or any(value.key in things for value in earlier.values)


def _is_aside(entry: Entry) -> bool:
    return entry.id == entry.opener and entry.statement.is_aside


def _is_same(entry: Entry, old: Entry | None) -> bool:
    return old is not None and (entry.statement, entry.opener) == (old.statement, old.opener)


def _as_linked(entry: Entry, old: Entry | None) -> Entry:
    if old and _is_same(entry, old) and entry.id == entry.opener:
        return replace(entry, follows=old.follows, link=old.link)
    return entry


def _later_and_near(entries: Sequence[Entry], arrived: Sequence[Entry]) -> list[Entry]:
    """Returns the entries that were said after one that has only now arrived, and may bear on it."""
    told = [entry for entry in arrived if entry.statement.topic and not _is_aside(entry)]
    if not told:
        return []
    first, topics = min(entry.order for entry in told), np.array([topic_of(each.statement) for each in told])
    later = (entry for entry in entries if entry.order > first and entry.statement.topic)
    return [entry for entry in later if (topics @ topic_of(entry.statement)).max() >= NEAR]
