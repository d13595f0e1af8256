"""Whatever is claimed, released, evicted or dropped, reused KV is right and all KV is accounted for."""

import random

import pytest
import torch

from longtalk_server.decode.kv.disk import Disk, Owner
from longtalk_server.decode.kv.pool import CacheRequest, CacheTier, KVPool
from longtalk_server.decode.kv.tensors import Layout

LAYOUT = Layout(((1, 1), (1, 1)), torch.float32, torch.device("cpu"))


def fingerprint(tokens):
    """Stands for KV: each place depends on every token up to it."""
    return (torch.tensor(tokens) * torch.arange(1, len(tokens) + 1)).cumsum(0).float()


@pytest.mark.parametrize("seed", range(8))
def test_random_traffic(seed, tmp_path):
    draws, disk = random.Random(seed), Disk(tmp_path, "model")
    budgets = {CacheTier.DEVICE: 800, CacheTier.HOST: 60 * (seed % 2), CacheTier.DISK: 200}
    pool = KVPool(LAYOUT, {tier: tokens * LAYOUT.token_bytes for tier, tokens in budgets.items()}, disk)
    histories, leases, reused = {}, [], 0

    for _ in range(300):
        session = str(draws.randrange(8))
        if leases and draws.random() < 0.5:
            pool.release(leases.pop(draws.randrange(len(leases))).entry)
        elif draws.random() < 0.05 and all(lease.entry.owner.session != session for lease in leases):
            pool.drop(session)
        else:
            past = histories.get(session, [1, 2, 3])[: draws.randint(3, 80)]
            tokens = histories[session] = past + draws.choices(range(1, 9), k=draws.randint(1, 15))
            owner = Owner(str(int(session) % 2), session, draws.randrange(3))
            capacity = len(tokens) + draws.choice([0, 300])
            if lease := pool.claim(
                CacheRequest(owner, tokens, capacity, draws.random() < 0.7, instructions=tokens[:3])
            ):
                known = min(len(lease.entry.tokens), len(tokens))
                assert lease.kv.capacity >= capacity
                for plane in lease.kv.planes:
                    assert torch.equal(plane[0, 0, :known, 0], fingerprint(tokens)[:known])
                    plane[0, 0, : len(tokens), 0] = fingerprint(tokens)
                lease.entry.tokens[:] = tokens
                leases.append(lease)
                reused += known

        disk.flush()
        assert all(pool.used_tokens(tier) <= budgets[tier] for tier in CacheTier)
        assert {entry for entry in pool.entries if entry.busy} == {lease.entry for lease in leases}
        assert set(tmp_path.iterdir()) == {
            entry.content for entry in pool.entries if entry.tier == CacheTier.DISK
        }
    assert reused > 500
    disk.close()
