"""Whatever is claimed, extended, evicted or dropped, reused KV is right and every page is accounted for."""

import random
from collections import Counter

import pytest
import torch

from longtalk_server.contracts.decode import SharedBy
from longtalk_server.decode.kv.disk import Disk, Owner
from longtalk_server.decode.kv.pages import Layout, PageStore
from longtalk_server.decode.kv.pool import CacheRequest, CacheTier, KVPool

LAYOUT = Layout(2, 1, 4, torch.float32, torch.device("cpu"))


def fingerprint(tokens):
    """Stands for KV: each place depends on every token up to it."""
    return (torch.tensor(tokens) * torch.arange(1, len(tokens) + 1)).cumsum(0).float()


def compute(store, entry, tokens):
    """Writes the KV that the entry lacks, as a step of the model would."""
    for at, value in list(enumerate(fingerprint(tokens)))[len(entry.tokens) :]:
        assert store.users[entry.pages[at // 4]] == 1
        store.planes[:, entry.pages[at // 4], at % 4] = value
    entry.tokens += tokens[len(entry.tokens) :]


@pytest.mark.parametrize("seed", range(8))
def test_random_traffic(seed, tmp_path):
    draws, store = random.Random(seed), PageStore(LAYOUT, 40)
    pool = KVPool(store, 15 * (seed % 2) * LAYOUT.page_bytes, 50 * LAYOUT.page_bytes, Disk(tmp_path, "model"))
    edition = [7] * 12 if seed >= 4 else []
    histories, leases, reused, seen = {}, [], 0, set()

    for _ in range(300):
        session, chance = str(draws.randrange(8)), draws.random()
        if leases and chance < 0.4:
            pool.release(leases.pop(draws.randrange(len(leases))))
        elif leases and chance < 0.55:
            entry = draws.choice(leases).entry
            longer = entry.tokens + draws.choices(range(1, 9), k=draws.randint(1, 9))
            if pool.extend(entry, len(longer) + draws.randrange(4)):
                compute(store, entry, longer)
        elif chance < 0.6 and all(lease.entry.owner.session != session for lease in leases):
            pool.drop(session)
        else:
            past = histories.get(session, [1, 2, 3, 4, 5, 6, *edition])[: draws.randint(6, 80)]
            tokens = histories[session] = past + draws.choices(range(1, 9), k=draws.randint(1, 15))
            sharing = SharedBy(str(int(session) % 4), 0) if edition else None
            owner = Owner(str(int(session) % 2), session, draws.randrange(3), sharing)
            if lease := pool.claim(
                CacheRequest(owner, tokens, draws.random() < 0.7, instructions=tokens[:6])
            ):
                seen.add("loaded" if lease.loading else "found")
                pool.settle(lease)
                reused += len(lease.entry.tokens)
                compute(store, lease.entry, tokens)
                leases.append(lease)

        pool.mover.flush()
        assert store.users == Counter(page for entry in pool.entries for page in entry.pages)
        assert len(store.users) + store.free == store.pages
        assert all(pool.used_pages(tier) <= pool.budget_pages[tier] for tier in CacheTier)
        assert {entry for entry in pool.entries if entry.busy} == {lease.entry for lease in leases}
        assert set(tmp_path.iterdir()) == {e.saved for e in pool.entries if e.tier == CacheTier.DISK}
        for entry in pool.entries:
            if entry.tier == CacheTier.DEVICE:
                held = store.read(entry.pages).flatten(1)[:, : len(entry.tokens)]
                assert torch.equal(held, fingerprint(entry.tokens).expand(2, -1))
        seen |= {"shared"} if max(store.users.values(), default=0) > 1 else set()
    assert (reused > 500, seen) == (True, {"found", "loaded", "shared"})

    for lease in leases:
        pool.release(lease)
    used = list(store.users)
    for session in histories:
        pool.drop(session)
    assert (store.free, store.read(used).any(), list(tmp_path.iterdir())) == (store.pages, False, [])
    pool.close()
