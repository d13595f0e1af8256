"""The whole server in one process, with stand-ins for the two models, so that faults can be injected.

The store, memory, the reader, Milvus Lite and the tokenizer are real.
"""

import asyncio
import contextlib
import functools
import random
import sqlite3
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from sqlalchemy import select

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.decode import Done, Gap, Text
from longtalk_server.contracts.peers import EncoderInfo
from longtalk_server.coordinator.coordinator import Coordinator
from longtalk_server.coordinator.services import Services
from longtalk_server.gateway.rpc.service import Service
from longtalk_server.indexer.indexer import Indexer
from longtalk_server.llm.counting import load_counter
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.llm.upstream.routing import Decoders
from longtalk_server.runtime.startup import load_config
from longtalk_server.settings import Settings
from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.store import Store, migrating
from longtalk_server.store.schema import jobs, metadata
from longtalk_server.store.tenants.settings import StoredTenant
from longtalk_server.summariser.describer import Describer
from longtalk_server.summariser.summariser import Summariser
from longtalk_server.text.terms import terms
from longtalk_server.tracker import passes
from longtalk_server.tracker.tracker import Tracker

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TENANT = "default"

KEY = "The spare key hangs behind the walnut cabinet."
SMALL_CAP = {"index_chars": 1500}

template = functools.cache(lambda: ChatTemplate.load(MODEL))


@functools.cache
def tracker():
    """One for all tests, which remembers every sentence that they have it encode."""
    with mock.patch.object(passes, "CACHED_SENTENCES", 50_000):
        return Tracker.load(TrackerSettings())


@functools.cache
def _empty_store(scripts):
    """It is cached by the folder of migrations, which some tests replace."""
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.closing(Store(f"sqlite:///{folder}/migrated.db")) as store:
            store.migrate()
        with contextlib.closing(sqlite3.connect(f"{folder}/migrated.db")) as connection:
            return connection.serialize()


def migrate(store):
    """A new SQLite store gets a copy of the migrations' result, since they take longer than most tests."""
    file = Path(store._engine.url.database)
    if store.is_shared or file.exists():
        store.migrate()
    else:
        file.write_bytes(_empty_store(migrating.SCRIPTS))


def chatter(turns, seed=0):
    """Turns about nothing that any test asks for."""
    rng = random.Random(seed)
    things = [
        "garden",
        "harbour",
        "orchard",
        "bakery",
        "museum",
        "library",
        "meadow",
        "market",
        "tram",
        "lake",
    ]
    moods = ["quiet", "crowded", "foggy", "sunny", "windy", "lively", "muddy", "chilly"]
    for _ in range(turns):
        one, other = rng.sample(things, 2)
        yield pb.Message(
            role="user", content=f"We strolled past the {one} toward the {rng.choice(moods)} {other}."
        )
        yield pb.Message(
            role="assistant", content=f"A {rng.choice(moods)} walk by the {other} sounds pleasant."
        )


def text_of(messages):
    return "\n".join(message.content for message in messages)


def stored_bytes(store):
    """Every value of every table, unpacked, since a search of the files would miss what is compressed."""
    with store._engine.connect() as connection:
        values = [
            v for table in metadata.sorted_tables for row in connection.execute(table.select()) for v in row
        ]
    for at, value in enumerate(values):
        with contextlib.suppress(zlib.error, TypeError):
            values[at] = zlib.decompress(value)
    return b"\n".join(value if isinstance(value, bytes) else str(value).encode() for value in values)


class WordTracker:
    """Texts are near when they share words."""

    info = EncoderInfo("words", 64)

    def vector(self, text):
        vector = np.full(64, 1e-3, np.float32)
        for term in terms(text):
            vector[zlib.crc32(term.encode()) % 64] += 1
        return vector / np.linalg.norm(vector)

    async def track(self, text):
        return self.vector(text)

    async def read(self, messages):
        return tracker().reader.read(messages)

    async def named(self, request, sentences):
        return tracker().reader.named(request, sentences)

    async def embed(self, gists):
        return np.array([self.vector(gist.text) for gist in gists])


class RealTracker:
    """The shipped encoder, behind the interface of its actor."""

    def __init__(self):
        self.info = EncoderInfo(tracker().version, tracker().dimensions)

    async def track(self, text):
        return tracker().track(text)

    async def embed(self, gists):
        return tracker().embed(gists)

    async def read(self, messages):
        return tracker().reader.read(messages)

    async def named(self, request, sentences):
        return tracker().reader.named(request, sentences)


class ScriptedDecoder:
    """Says `words`, and pauses after the first while `gate` is clear. A test may set `error`."""

    def __init__(self):
        self.words = ["Noted", ",", " thanks", "."]
        self.gate = asyncio.Event()
        self.gate.set()
        self.error, self.forecast, self.cache_miss = None, 64, ""
        self.generations, self.warmed, self.dropped, self.retired = [], [], [], []
        self._cancelled = set()

    async def generate(self, generation):
        self.generations.append(generation)
        tokens = len(template().encode(generation.context.messages, generation.context.tools))
        yield Text(self.words[0]) if isinstance(self.words[0], str) else self.words[0]
        yield Gap(self.forecast)
        while not self.gate.is_set():
            if generation.id in self._cancelled:
                yield Done("cancelled", tokens, 0, 1)
                return
            await asyncio.sleep(0.01)
        if self.error:
            raise self.error
        for word in self.words[1:]:
            yield Text(word) if isinstance(word, str) else word
        reason = "stop" if isinstance(self.words[-1], str) else "tool_calls"
        yield Done(reason, tokens, 0, len(self.words), self.cache_miss)

    async def cancel(self, session, generation_id, *, user=""):
        self._cancelled.add(generation_id)

    async def warm(self, context, *, urgent=False):
        self.warmed.append(context)

    async def drop(self, session, *, scrub=True, user=""):
        self.dropped.append(session)

    async def retire(self, user, epoch):
        self.retired.append((user, epoch))

    async def close(self):
        self.gate.set()

    @property
    def prompt(self):
        return self.generations[-1].context.messages


class Stack:
    def __init__(self, folder, url="", real_tracker=False, **settings):
        # With one connection, code that asks for a second while it holds the first fails at once.
        chosen = {"budget": 600, "model": MODEL, "database": {"connections": 1, "timeout_s": 10}} | settings
        self.settings = Settings(data=folder, store=url, **{k: v for k, v in chosen.items() if v is not None})
        self.store = Store.of(self.settings)
        migrate(self.store)
        self.tracker, self.decoder = RealTracker() if real_tracker else WordTracker(), ScriptedDecoder()
        self.decoders = Decoders(self.decoder)
        self.counter = load_counter(self.settings) if self.settings.upstream else template()
        self.memory = load_config(self.settings, self.counter)
        if not real_tracker:  # The heads were trained on another encoder's cosines.
            self.memory = replace(self.memory, heads=None)
        self.summariser = Summariser(self.settings, self.memory, self.store, self.tracker, None)
        self.indexer = Indexer(self.settings, self.store, self.tracker, self.tracker.info)
        self.describer = Describer(
            self.store, "auto", self.decoders, lambda name: self.summariser.tenants.of(name).settings
        )
        self.coordinators = []
        self.service = self.replica()

    def replica(self):
        """Another gateway and coordinator on the same store, with nothing in memory."""
        peers = self.tracker, self.decoders, self.summariser, self.indexer
        self.coordinators.append(
            Coordinator(Services(self.settings, self.store, self.counter, self.memory, *peers))
        )
        return Service(self.settings, self.store, self.coordinators[-1])

    def configure(self, tenant=TENANT, **given):
        """Gives the tenant settings of its own, and has every replica take them up."""
        self.store.tenants.save(StoredTenant(tenant, given, model=given.get("model", "default")))
        for replica in self.service, self.summariser, *self.coordinators:
            replica.tenants.refresh()

    def _live(self):
        return [live for coordinator in self.coordinators for live in coordinator.pool.sessions.values()]

    async def settle(self):
        """Lets background work finish."""
        await asyncio.gather(*self.service._publishing)
        while any(live.upkeep.busy or live.turns for live in self._live()):  # noqa: ASYNC110
            await asyncio.sleep(0.002)
        for live in self._live():
            if session := self.store.sessions.find(live.actor.scope):
                await self.summariser.compact(session.key)
                await self.indexer.index(session.key)
        await self.indexer.worker.drain()
        await self.summariser.profiler.drain()
        await self.coordinators[0].scrubber.worker.drain()
        await self.publish()

    async def publish(self):
        """Does the jobs that no coordinator was asked for, without waiting until they fall due."""
        with self.store._engine.connect() as connection:
            keys = connection.scalars(select(jobs.c.session).filter_by(kind="publish")).all()
        for key in keys:
            await self.coordinators[0].publisher.drain(key)

    async def close(self):
        await self.decoder.close()
        await asyncio.gather(*self.service._publishing)
        for live in self._live():
            await asyncio.gather(*(task for _, task in live.turns.values()))
            await live.upkeep.stop()
            await live.actor.unload()  # It waits for the call that is under way.
        for coordinator in self.coordinators:
            await coordinator.editions.stop()
        await self.decoders.close()
        await _let_threads_finish()
        self.describer.local.close()
        self.indexer.close()
        self._close_store()

    def _close_store(self):
        """Lets threads finish with the one connection, since one left waiting would sit out its timeout.

        It blocks the event loop, so that no background task can start another call meanwhile.
        """
        pool, idle_polls = self.store._engine.pool, 0
        while idle_polls < 2:
            time.sleep(0.003)
            idle_polls = 0 if pool.checkedout() else idle_polls + 1
        self.store.close()

    def session(self, session_id="main", user_id="", tenant=TENANT, via=None):
        return Caller(via or self.service, tenant, {"session_id": session_id, "user_id": user_id})


async def _let_threads_finish():
    """A cancelled job's thread goes on. If Milvus closed under it, it would reconnect for ten seconds."""
    loop = asyncio.get_running_loop()
    with ThreadPoolExecutor(1) as waiting:
        while threads := loop._default_executor:
            loop._default_executor = None  # The next call makes another.
            await loop.run_in_executor(waiting, threads.shutdown)


class Caller:
    """`await caller.search(query="x")` is the Search call for one session."""

    def __init__(self, service, tenant, scope):
        self._service, self._tenant, self._scope = service, tenant, scope

    def __getattr__(self, name):
        request = getattr(pb, name.title().replace("_", "") + "Request")
        return lambda **fields: getattr(self._service, name)(self._tenant, request(**self._scope | fields))

    async def say(self, text="", **fields):
        return [response async for response in self.chat(text=text, **fields)]

    async def age(self, turns=40, seed=0):
        await self.append(messages=chatter(turns, seed))

    async def prompt(self, text, **fields):
        return text_of((await self.build_context(text=text, **fields)).messages)

    async def log(self):
        return [(m.role, m.content) for m in (await self.list_messages(page_size=1000)).messages]
