"""Keeps sessions' KV within its budgets, and finds the part of it that a prompt can reuse.

An entry is a list of token ids and their KV. Reuse is decided by comparing ids and by nothing else,
so a cache can make a turn slow but never wrong. Entries share the full pages of a common prefix, and
write only to pages of their own. Those that have been idle longest move from the device to host
memory, then to disk, and are then forgotten.

A session may reuse its own entries, any that have the same `SharedBy`, and its tenant's system prompt.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path

from cachetools import LRUCache

from longtalk_server.contracts.decode import CacheMiss
from longtalk_server.decode.kv.disk import Disk, Owner
from longtalk_server.decode.kv.mover import HostKV, Mover
from longtalk_server.decode.kv.pages import PageStore

_EVICTIONS_REMEMBERED = 10_000


class CacheTier(IntEnum):
    DEVICE = 0
    HOST = 1
    DISK = 2


@dataclass(eq=False, slots=True)
class CacheEntry:
    owner: Owner
    tokens: list[int]
    """The tokens whose KV is computed."""
    saved: HostKV | Path | None = None
    """The entry's KV in host memory or on disk, or None while it is on the device."""
    pages: list[int] = field(default_factory=list)
    busy: bool = False
    instructions: Sequence[int] = ()

    @property
    def tier(self) -> CacheTier:
        if self.saved is None:
            return CacheTier.DEVICE
        return CacheTier.DISK if isinstance(self.saved, Path) else CacheTier.HOST


@dataclass(frozen=True, slots=True)
class CacheRequest:
    owner: Owner
    tokens: list[int]
    generates: bool
    """Whether the job writes a reply. If so, its last token is recomputed and older snapshots are freed."""
    instructions: Sequence[int] = ()
    """The system prompt and tools, encoded alone. Sessions of a tenant that have the same share that KV."""


@dataclass(slots=True)
class CacheLease:
    """An entry that one job alone may extend."""

    entry: CacheEntry
    miss: CacheMiss
    loading: Future[bool] | None = None
    """Until `KVPool.settle` has seen this done, the entry's pages are still being filled."""
    arriving: Sequence[int] = ()
    source: CacheEntry | None = None


class KVPool:
    def __init__(self, store: PageStore, host_bytes: int, disk_bytes: int, disk: Disk | None) -> None:
        self.store, self._layout, self.mover = store, store.layout, Mover(store, disk)
        sizes = store.pages, host_bytes // store.layout.page_bytes, disk_bytes // store.layout.page_bytes
        self.budget_pages = dict(zip(CacheTier, sizes, strict=True))
        self.entries = [CacheEntry(*saved) for saved in disk.scan()] if disk else []
        """Least recently used first."""
        self._evicted: LRUCache[str, bool] = LRUCache(_EVICTIONS_REMEMBERED)
        self._make_room(CacheTier.DISK, 0)

    def used_pages(self, tier: CacheTier) -> int:
        if tier == CacheTier.DEVICE:
            return self.store.pages - self.store.free
        return sum(self._size(entry) for entry in self.entries if entry.tier == tier)

    def claim(self, need: CacheRequest) -> CacheLease | None:
        """Returns an entry that holds the tokens' longest known prefix, or None while there is no room."""
        own = [entry for entry in self.entries if entry.owner.session == need.owner.session]
        spent = [entry for entry in own if not entry.busy and _replaces(need, entry)]
        for entry in () if need.generates else spent:
            if entry.tokens[: len(need.tokens)] == need.tokens:  # Warming that comes late cuts nothing off.
                need = replace(need, tokens=entry.tokens)
        source, reused, miss = self._find_prefix(need, own)
        # Warming must not push out the KV that the session's next turn will use.
        kept = [] if need.generates or need.owner.is_user else [entry for entry in own if entry not in spent]
        shared = source.pages[: reused // self._layout.page_tokens] if source else []
        wanted = self._layout.pages_for(len(need.tokens)) - len(shared)
        held = {page for entry in self.entries if entry.busy or entry in kept for page in entry.pages}
        if wanted > self.store.pages - len(held.union(shared)):
            return None

        entry = CacheEntry(need.owner, [], None, self.store.share(shared), True, need.instructions)
        lease = CacheLease(entry, miss)
        if source and source.saved:
            self._forget(*(each for each in spent if each is not source))
            entry.pages += self._take(wanted, [*kept, source])
            lease.loading = self.mover.to_device(source.saved, entry.pages[: self._layout.pages_for(reused)])
            lease.arriving, lease.source = need.tokens[:reused], source
            self._forget(*(each for each in spent if each is source))
        else:
            partial = source.pages[len(shared) : self._layout.pages_for(reused)] if source else []
            entry.pages += self._take_after(self.store.share(partial), wanted, spent, kept)
            entry.tokens = need.tokens[:reused]
        self._evicted.pop(need.owner.session, None)
        self.entries.append(entry)
        return lease

    def settle(self, lease: CacheLease) -> None:
        """Waits for the lease's KV to arrive, and takes it in."""
        if lease.loading is None:
            return
        wait([lease.loading])
        if lease.loading.exception() is None and lease.loading.result():
            lease.entry.tokens = list(lease.arriving)
        else:
            lease.miss = "evicted"
            self._forget(*(each for each in self.entries if each is lease.source))
        lease.loading, lease.arriving, lease.source = None, (), None

    def extend(self, entry: CacheEntry, tokens: int) -> bool:
        """Gives a busy entry pages for so many tokens in all, unless other jobs hold the rest."""
        if (wanted := self._layout.pages_for(tokens) - len(entry.pages)) <= 0:
            return True
        if wanted > self.store.pages - len(
            {page for each in self.entries if each.busy for page in each.pages}
        ):
            return False
        entry.pages += self._take(wanted, ())
        return True

    def release(self, lease: CacheLease) -> None:
        self.settle(lease)
        entry, size = lease.entry, self._size(lease.entry)
        self.store.give_back(entry.pages[size:])
        entry.busy, entry.pages = False, entry.pages[:size]
        self.entries.remove(entry)
        if entry.tokens:
            self.entries.append(entry)

    def drop(self, session: str, *, scrub: bool = True) -> None:
        """Forgets a session that has no lease."""
        self._forget(*(entry for entry in self.entries if entry.owner.session == session))
        self._evicted.pop(session, None)
        if scrub:
            self.mover.flush()
            self.store.scrub()
            if self.mover.disk:
                self.mover.disk.erase(session)

    def close(self) -> None:
        """Saves what the disk has room for, so that sessions resume after a restart."""
        for entry in [entry for entry in self.entries if entry.tier != CacheTier.DISK]:
            self._demote(entry, CacheTier.DISK, sparing=())
        self.mover.close()
        self.entries.clear()

    def _find_prefix(
        self, need: CacheRequest, own: list[CacheEntry]
    ) -> tuple[CacheEntry | None, int, CacheMiss]:
        usable = len(need.tokens) - need.generates
        source, reused = _longest_match(own, need, usable)
        miss: CacheMiss = "evicted" if need.owner.session in self._evicted else "cold"
        if source:
            # A shorter entry that matches whole, such as a warmed system prompt, is no miss.
            miss = "" if reused in (len(source.tokens), usable) else "diverged"
        if miss and need.owner.sharing:
            users = [entry for entry in self.entries if entry.owner.sharing == need.owner.sharing]
            source, reused = _longest_match([*own, *users], need, usable)
        if reused < (shared := min(common_prefix(need.instructions, need.tokens), usable)):
            for entry in reversed(self.entries):
                # Only equal instructions count: the length of a partial match would tell about another's.
                if (entry.owner.tenant, entry.instructions) == (need.owner.tenant, need.instructions):
                    length = common_prefix(entry.tokens, need.tokens[:shared])
                    if length > reused:
                        source, reused = entry, length
                    if reused == shared:
                        break
        return (source if reused else None), reused, miss

    def _take_after(
        self, partial: list[int], wanted: int, spent: list[CacheEntry], kept: list[CacheEntry]
    ) -> list[int]:
        """Returns `wanted` pages, beginning with the prefix's `partial` page or, if shared, a copy of it."""
        self._forget(*spent)

        def is_ours() -> bool:
            return all(self.store.users[page] == 1 for page in partial)

        self._evict_until(lambda: self.store.free >= wanted - len(partial) * is_ours(), kept)
        if is_ours():
            return partial + self.store.take(wanted - len(partial))
        pages = self.store.take(wanted)
        self.store.copy(partial[0], pages[0])
        self.store.give_back(partial)
        return pages

    def _take(self, count: int, sparing: Sequence[CacheEntry]) -> list[int]:
        self._evict_until(lambda: self.store.free >= count, sparing)
        return self.store.take(count)

    def _evict_until(self, has_room: Callable[[], bool], sparing: Sequence[CacheEntry]) -> None:
        for entry in self._idle(CacheTier.DEVICE, sparing):
            if has_room():
                return
            self._demote(entry, CacheTier.HOST, sparing)

    def _make_room(self, tier: CacheTier, pages: int, sparing: Sequence[CacheEntry] = ()) -> bool:
        """Demotes idle entries until `pages` more fit the tier. If they cannot fit, only returns False."""
        excess, idle = self.used_pages(tier) + pages - self.budget_pages[tier], self._idle(tier, sparing)
        if sum(map(self._size, idle)) < excess:
            return False
        for entry in idle:
            if excess > 0:
                excess -= self._size(entry)
                self._demote(entry, tier + 1, sparing)
        return True

    def _demote(self, entry: CacheEntry, at_least: int, sparing: Sequence[CacheEntry]) -> None:
        size, disk, saved = self._size(entry), self.mover.disk, entry.saved
        if at_least <= CacheTier.HOST and self._make_room(CacheTier.HOST, size, sparing):
            entry.saved = self.mover.to_host(entry.pages)
        elif disk and not isinstance(saved, Path) and self._make_room(CacheTier.DISK, size, sparing):
            entry.saved = self.mover.to_disk(
                disk, entry.owner, entry.tokens, saved or self.mover.to_host(entry.pages)
            )
        else:
            self._evicted[entry.owner.session] = True
            self._forget(entry)
            return
        self.store.give_back(entry.pages)
        entry.pages = []

    def _forget(self, *entries: CacheEntry) -> None:
        for entry in entries:
            self.entries.remove(entry)
            self.store.give_back(entry.pages)
            if isinstance(entry.saved, Path):
                self.mover.delete(entry.saved)

    def _idle(self, tier: CacheTier, sparing: Sequence[CacheEntry]) -> list[CacheEntry]:
        return [each for each in self.entries if each.tier == tier and not each.busy and each not in sparing]

    def _size(self, entry: CacheEntry) -> int:
        return self._layout.pages_for(len(entry.tokens))


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))


def _longest_match(
    entries: Sequence[CacheEntry], need: CacheRequest, usable: int
) -> tuple[CacheEntry | None, int]:
    matches = {entry: min(common_prefix(entry.tokens, need.tokens), usable) for entry in entries}
    source = max(matches, key=lambda e: (matches[e], -e.tier, e.owner == need.owner), default=None)
    return source, matches[source] if source else 0


def _replaces(need: CacheRequest, entry: CacheEntry) -> bool:
    if need.generates:
        return entry.owner.snapshot <= need.owner.snapshot
    return entry.owner.snapshot == need.owner.snapshot
