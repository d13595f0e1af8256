"""Keeps sessions' KV within its budgets, and finds the part of it that a prompt can reuse.

An entry is a list of token ids and their KV. Reuse is decided by comparing ids and by nothing else,
so a cache can make a turn slow but never wrong. Entries that have been idle longest move from the
device to host memory, then to disk, and are then forgotten.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

from cachetools import LRUCache

from longtalk_server.contracts.decode import CacheMiss
from longtalk_server.decode.kv.disk import Disk, Owner
from longtalk_server.decode.kv.tensors import KV, Layout

# KV grows by copying, so it grows in steps.
_GROWTH_TOKENS = 256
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
    content: KV | Path
    tier: CacheTier = CacheTier.DEVICE
    busy: bool = False
    instructions: Sequence[int] = ()

    @property
    def size_tokens(self) -> int:
        return self.content.capacity if isinstance(self.content, KV) else len(self.tokens)


@dataclass(frozen=True, slots=True)
class CacheRequest:
    owner: Owner
    tokens: list[int]
    capacity: int
    """The most tokens that the job will hold."""
    generates: bool
    """Whether the job writes a reply. Its last token is then computed anew, and older snapshots go."""
    instructions: Sequence[int] = ()
    """The system prompt and tools, encoded alone. Sessions of a tenant that have the same share that KV."""


@dataclass(frozen=True, slots=True)
class CacheLease:
    """An entry that one job alone may extend."""

    entry: CacheEntry
    kv: KV
    miss: CacheMiss


class KVPool:
    def __init__(self, layout: Layout, budget_bytes: dict[CacheTier, int], disk: Disk | None) -> None:
        self._layout, self._disk = layout, disk
        self.budget_tokens = {tier: budget_bytes[tier] // layout.token_bytes for tier in CacheTier}
        self.entries: list[CacheEntry] = []
        """Least recently used first."""
        self._evicted: LRUCache[str, bool] = LRUCache(_EVICTIONS_REMEMBERED)
        if disk:
            self.entries += [CacheEntry(*saved, CacheTier.DISK) for saved in disk.scan()]
            self._make_room(CacheTier.DISK, 0)

    def used_tokens(self, tier: CacheTier) -> int:
        return sum(entry.size_tokens for entry in self.entries if entry.tier == tier)

    def claim(self, need: CacheRequest) -> CacheLease | None:
        """An entry that holds the longest known prefix of the tokens, or None while there is no room."""
        own = [entry for entry in self.entries if entry.owner.session == need.owner.session]
        spent = [entry for entry in own if not entry.busy and _replaces(need, entry)]
        for entry in () if need.generates else spent:
            if entry.tokens[: len(need.tokens)] == need.tokens:  # Warming that comes late cuts nothing off.
                need = replace(need, tokens=entry.tokens, capacity=max(need.capacity, len(entry.tokens)))
        source, reused, miss = self._find_prefix(need, own)

        kv = source.content if source in spent and source and source.tier == CacheTier.DEVICE else None
        if not isinstance(kv, KV) or kv.capacity < need.capacity:
            # Warming must not push out the KV that the session's next turn will use.
            kept = [] if need.generates else [entry for entry in own if entry not in spent]
            held = [entry for entry in self.entries if entry.busy or entry in kept]
            room = self.budget_tokens[CacheTier.DEVICE] - sum(
                e.size_tokens for e in held if e.tier == CacheTier.DEVICE
            )
            if room < need.capacity:
                return None
            capacity = min(-(-need.capacity // _GROWTH_TOKENS) * _GROWTH_TOKENS, room)
            freed = sum(entry.size_tokens for entry in spent if entry.tier == CacheTier.DEVICE)
            origin = source.content if source else None
            # The source outlives this, as `origin`, so one entry more than the budget may be in memory.
            on_disk = [source] if source and source.tier == CacheTier.DISK else []
            self._make_room(CacheTier.DEVICE, capacity - freed, sparing=[*kept, *spent, *on_disk])
            kv = self._layout.allocate(capacity)
            if isinstance(origin, KV):
                origin.copy_to(kv, reused)
            elif source and origin and not (self._disk and self._disk.load(origin, kv, reused)):
                spent, reused, miss = [*{*spent, source}], 0, "evicted"

        for entry in spent:
            self._forget(entry)
        self._evicted.pop(need.owner.session, None)
        entry = CacheEntry(need.owner, need.tokens[:reused], kv, busy=True, instructions=need.instructions)
        self.entries.append(entry)
        return CacheLease(entry, kv, miss)

    def release(self, entry: CacheEntry) -> None:
        entry.busy = False
        self.entries.remove(entry)
        if entry.tokens:
            self.entries.append(entry)

    def drop(self, session: str, *, scrub: bool = True) -> None:
        """Forgets a session that has no lease."""
        for entry in [entry for entry in self.entries if entry.owner.session == session]:
            self._forget(entry)
        self._evicted.pop(session, None)
        if self._disk and scrub:
            self._disk.erase(session)

    def close(self) -> None:
        """Saves what the disk has room for, so that sessions resume after a restart."""
        if self._disk:
            for entry in [entry for entry in self.entries if entry.tier != CacheTier.DISK]:
                self._demote(entry, CacheTier.DISK, sparing=())
            self._disk.close()
        self.entries.clear()

    def _find_prefix(
        self, need: CacheRequest, own: list[CacheEntry]
    ) -> tuple[CacheEntry | None, int, CacheMiss]:
        usable = len(need.tokens) - need.generates
        matches = {entry: min(common_prefix(entry.tokens, need.tokens), usable) for entry in own}
        source = max(own, key=lambda e: (matches[e], -e.tier, e.owner == need.owner), default=None)
        reused = matches[source] if source else 0
        miss: CacheMiss = "evicted" if need.owner.session in self._evicted else "cold"
        if source:
            # A shorter entry that matches whole, such as a warmed system prompt, is no miss.
            miss = "" if reused in (len(source.tokens), usable) else "diverged"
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

    def _make_room(self, tier: CacheTier, tokens: int, sparing: Sequence[CacheEntry] = ()) -> bool:
        """Moves idle entries down until that many more tokens fit. False, and moves none, if they cannot."""
        excess = self.used_tokens(tier) + tokens - self.budget_tokens[tier]
        idle = [
            entry for entry in self.entries if entry.tier == tier and not entry.busy and entry not in sparing
        ]
        if sum(entry.size_tokens for entry in idle) < excess:
            return False
        for entry in idle:
            if excess > 0:
                excess -= entry.size_tokens
                self._demote(entry, tier + 1, sparing)
        return True

    def _demote(self, entry: CacheEntry, at_least: int, sparing: Sequence[CacheEntry]) -> None:
        size, kv = len(entry.tokens), entry.content
        if isinstance(kv, KV):
            if at_least <= CacheTier.HOST and self._make_room(CacheTier.HOST, size, sparing):
                entry.content, entry.tier = kv.on_host(size), CacheTier.HOST
                return
            if self._disk and self._make_room(CacheTier.DISK, size, sparing):
                kv = kv if kv.planes[0].is_cpu else kv.on_host(size)
                entry.content, entry.tier = self._disk.save(entry.owner, entry.tokens, kv), CacheTier.DISK
                return
        self._forget(entry)
        self._evicted[entry.owner.session] = True

    def _forget(self, entry: CacheEntry) -> None:
        self.entries.remove(entry)
        if self._disk and isinstance(entry.content, Path):
            self._disk.delete(entry.content)


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))


def _replaces(need: CacheRequest, entry: CacheEntry) -> bool:
    if need.generates:
        return entry.owner.snapshot <= need.owner.snapshot
    return entry.owner.snapshot == need.owner.snapshot
