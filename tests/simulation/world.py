"""Two coordinators and their peers in one process, each with its own connections, and their faults.

The store, Milvus Lite, the reader and all of the server's logic are real. Leases and back-offs are shortened.
"""

import asyncio
import itertools
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace

from pymilvus import MilvusException
from sqlalchemy import event

from longtalk_server.contracts.decode import Done, Gap, Text
from longtalk_server.coordinator import editions, turn
from longtalk_server.coordinator.coordinator import Coordinator
from longtalk_server.coordinator.services import Services
from longtalk_server.errors import UnavailableError
from longtalk_server.gateway.rpc.service import Service
from longtalk_server.indexer import indexer, milvus
from longtalk_server.indexer.indexer import Indexer
from longtalk_server.runtime import worker
from longtalk_server.runtime.startup import load_config
from longtalk_server.settings import Settings
from longtalk_server.store import Store, erasure, jobs, requests
from longtalk_server.summariser.summariser import Summariser
from stack import MODEL, WordTracker, template, text_of

LEASE_S = 0.8
FAULTS = (
    "kill", "pause", "lost_reply", "lost_commit", "store_away", "store_full", "worker_cut_off",
    "dead_indexer", "dead_milvus", "lost_collection", "dead_tracker", "dead_decode",
)  # fmt: skip


def hurry(monkeypatch):
    for module, name, seconds in [
        (requests, "LEASE_S", LEASE_S), (turn, "HEARTBEAT_S", 0.15),
        (jobs, "LEASE_S", 1.5), (worker, "LEASE_S", 1.5), (jobs, "GRACE_S", 0.5),
        (jobs, "LONGEST_BACKOFF_S", 0.2), (worker, "_POLL_S", 0.2), (milvus, "AWAY_S", 0.1),
        (erasure, "PURGE_S", 3), (editions, "QUIET_S", 0.05),
    ]:  # fmt: skip
        monkeypatch.setattr(module, name, seconds)
    monkeypatch.setattr(indexer, "FEW_CHUNKS", 6)


class Link:
    """One process's way to the store."""

    def __init__(self, settings, faults):
        self.store, self.is_cut, self.lost_commits = Store.of(settings), False, 0
        self.runs = threading.Event()
        self.runs.set()
        dialect = self.store._engine.dialect
        commit, failure = dialect.do_commit, dialect.loaded_dbapi.OperationalError

        def check(cursor, statement, *_):
            self.runs.wait()
            writes = not statement.lstrip().startswith(("SELECT", "WITH"))
            if self.is_cut or "store_away" in faults or (writes and "store_full" in faults):
                raise failure("The store failed.")

        def commit_and_lose_the_answer(connection):
            check(None, "COMMIT")
            commit(connection)
            if self.lost_commits:
                self.lost_commits -= 1
                raise failure("The connection broke.")

        for name in "do_execute", "do_executemany", "do_execute_no_params":
            event.listen(self.store._engine, name, check)
        dialect.do_commit = commit_and_lose_the_answer


class Peer:
    """An actor whose calls fail while its fault lasts."""

    def __init__(self, actor, fault, faults):
        self._actor, self._fault, self._faults = actor, fault, faults

    def __getattr__(self, name):
        async def call(*given, **named):
            if self._fault in self._faults:
                raise UnavailableError("The peer is down.")
            return await getattr(self._actor, name)(*given, **named)

        return call


class Model:
    """Keeps each session's last prompt as its KV, and records every prompt that it answers, with the time."""

    def __init__(self, faults):
        self._faults, self.kv, self.prompts, self._numbers = faults, {}, [], itertools.count()
        self.clock = itertools.count()
        self._epochs = {}

    def _reach(self):
        if "dead_decode" in self._faults:
            raise UnavailableError("Decode is down.")

    async def generate(self, generation):
        await self.warm(generation.context)
        self.prompts.append((next(self.clock), text_of(generation.context.messages)))
        for word in "Noted", " as", f" number {next(self._numbers)}.":
            yield Text(word)
            yield Gap(64)
            await asyncio.sleep(0.01)
            self._reach()
        yield Done("stop", 1, 0, 3)

    async def cancel(self, session, generation_id, *, user=""):
        self._reach()

    async def warm(self, context, *, urgent=False):
        self._reach()
        if context.is_edition and context.sharing.epoch < self._epochs.get(context.user, 0):
            return
        self.kv[context.session] = text_of(context.messages)

    async def drop(self, session, *, scrub=True, user=""):
        self._reach()
        self.kv.pop(session, None)

    async def retire(self, user, epoch):
        if epoch > self._epochs.get(user, 0):
            await self.drop(user)
            self._epochs[user] = epoch


class Replica:
    """A gateway and its coordinator."""

    def __init__(self, world):
        self.link, self.died = world.link(), asyncio.Event()
        store = self.link.store
        self.coordinator = Coordinator(
            Services(world.settings, store, template(), world.memory, *world.peers())
        )
        self.service = Service(world.settings, store, self.coordinator)
        workers = self.coordinator.scrubber.worker, self.coordinator.publisher
        self._polling = [asyncio.create_task(worker.poll()) for worker in workers]

    async def kill(self):
        self.link.is_cut = True
        self.died.set()
        for task in self._polling:
            task.cancel()
        for live in list(self.coordinator.pool.sessions.values()):
            for _, task in live.turns.values():
                task.cancel()
            await live.upkeep.stop()
        await self.coordinator.editions.stop()


class World:
    def __init__(self, folder, url):
        self.settings = Settings(
            data=folder,
            store=url,
            model=MODEL,
            budget=500,
            memory={"index_chars": 4000},
            coordinator={"rejoin_s": 0.6},
        )
        self.faults, self.lost_replies, self._links = set(), 0, []
        self.store = Store.of(self.settings)
        self.store.migrate()
        self.memory = replace(load_config(self.settings, template()), heads=None)
        self.model, self._tracker = Model(self.faults), Peer(WordTracker(), "dead_tracker", self.faults)
        self._workers = self.link(), self.link()
        self.summariser = Summariser(self.settings, self.memory, self._workers[0].store, self._tracker, None)
        self.indexer = Indexer(self.settings, self._workers[1].store, self._tracker, WordTracker.info)
        workers = self.summariser.worker, self.summariser.profiler, self.indexer.worker
        self._polling = [asyncio.create_task(each.poll()) for each in workers]
        self.replicas = [Replica(self), Replica(self)]
        index = self.indexer._milvus
        calling = index._calling

        @contextmanager
        def calling_unless_dead():
            with calling() as reached:
                if "dead_milvus" in self.faults:
                    raise MilvusException(message="Milvus is down.")
                yield reached

        index._calling = calling_unless_dead

    def link(self):
        self._links.append(Link(self.settings, self.faults))
        return self._links[-1]

    def peers(self):
        return self._tracker, self.model, self.summariser, Peer(self.indexer, "dead_indexer", self.faults)

    async def inject(self, fault, rng):
        """Returns when the fault is over."""
        at, lasts_s = rng.randrange(2), rng.uniform(0.05, 0.4)
        link = self.replicas[at].link
        match fault:
            case "kill":
                dead, self.replicas[at] = self.replicas[at], Replica(self)
                await dead.kill()
                dead.link.store.close()
            case "pause":
                link.runs.clear()
                await asyncio.sleep(rng.uniform(0.1, 1.6 * LEASE_S))
                link.runs.set()
            case "lost_reply":
                self.lost_replies += 1
            case "lost_commit":
                rng.choice([link, link, *self._workers]).lost_commits += 1
            case "worker_cut_off":
                self._workers[at].is_cut = True
                await asyncio.sleep(lasts_s)
                self._workers[at].is_cut = False
            case "lost_collection":
                with suppress(UnavailableError), self.indexer._milvus._calling() as (client, _):
                    client.drop_collection(self.indexer._milvus._name)
            case _:
                self.faults.add(fault)
                await asyncio.sleep(lasts_s)
                self.faults.discard(fault)

    async def close(self):
        for link in self._links:
            link.is_cut = True
            link.runs.set()
        for task in self._polling:
            task.cancel()
        for replica in self.replicas:
            await replica.kill()
        await asyncio.sleep(0.2)
        self.indexer.close()
        for store in self.store, *(link.store for link in self._links):
            store.close()
