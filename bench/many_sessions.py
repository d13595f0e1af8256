"""Time to build a new session's first prompt, for a user with few sessions and for one with many.

    python bench/many_sessions.py $DATA/eval/locomo.jsonl

Each size has a store and a Milvus Lite of its own, with the real encoder and reader, in one process and
without a chat model. The file's messages are cut into sessions, and repeated as far as needed. The sizes
take turns, so that noise falls on both. A time runs from the request to the call of the model.
"""

import argparse
import asyncio
import tempfile
import time
from collections.abc import AsyncIterator
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from statistics import median, quantiles

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.decode import Done, Generation
from longtalk_server.contracts.peers import EncoderInfo
from longtalk_server.coordinator.coordinator import Coordinator
from longtalk_server.coordinator.services import Services
from longtalk_server.gateway.rpc import inbound
from longtalk_server.gateway.rpc.service import Service
from longtalk_server.indexer.indexer import Indexer
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.runtime.startup import load_config
from longtalk_server.settings import Settings
from longtalk_server.store import Store
from longtalk_server.summariser.summariser import Summariser
from longtalk_server.tracker.tracker import Tracker
from recall_score import MODEL, read_cases

TENANT, USER = "default", "ada"


class Peers:
    """The tracker without its actor, and a model that only notes when it is called."""

    def __init__(self) -> None:
        self._remembering, self._plain = (Tracker.load(Settings().tracker, *how) for how in ([cache], []))
        self.info = EncoderInfo(self._plain.version, self._plain.dimensions)
        self.called = 0.0

    async def track(self, text):
        return await asyncio.to_thread(self._plain.track, text)

    async def embed(self, texts):
        return self._remembering.embed(texts)

    async def read(self, messages):
        return self._remembering.reader.read(messages)

    async def generate(self, generation: Generation) -> AsyncIterator[Done]:
        self.called = time.perf_counter()
        yield Done("stop", 0, 0, 0)

    async def warm(self, context, *, urgent=False) -> None:
        pass


class Server:
    def __init__(self, folder: Path, peers: Peers) -> None:
        folder.mkdir()
        settings = Settings(data=folder, memory={"across_sessions": True})
        self.store, template = Store(settings.store_url, settings.sizing), ChatTemplate.load(MODEL)
        self.store.migrate()
        config = load_config(settings, template)
        self.summariser = Summariser(config, self.store, peers, None)
        self.indexer = Indexer(settings, self.store, peers, peers.info)
        self.coordinator = Coordinator(
            Services(settings, self.store, template, config, peers, peers, self.summariser, self.indexer)
        )
        self.service = Service(settings, self.store, self.coordinator)

    async def add(self, session_id: str, texts: list[str]) -> None:
        messages = [pb.Message(role=("user", "assistant")[at % 2], content=t) for at, t in enumerate(texts)]
        request = inbound.repeatable(TENANT, pb.AppendRequest(session_id=session_id, user_id=USER))
        self.store.requests.append(request, inbound.drafts(messages), None)
        await self.settle()

    async def settle(self) -> None:
        while any(live.upkeep.busy or live.turns for live in self.coordinator.pool.sessions.values()):  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        for key in self.store.jobs.unread(TENANT, USER):
            await self.indexer.index(key)
            await self.summariser.profile(key)


async def measure(arguments: argparse.Namespace, folder: Path) -> None:
    cases, peers, servers = read_cases(arguments.cases), Peers(), {}
    for size in arguments.sizes:
        texts = cycle(message["content"] for case in cases for message in case["messages"])
        servers[size], started = Server(folder / str(size), peers), time.perf_counter()
        for number in range(size):
            await servers[size].add(f"old-{number}", list(islice(texts, arguments.messages)))
        print(
            f"{size} sessions: stored, indexed and profiled in {time.perf_counter() - started:.0f} s",
            flush=True,
        )
    times = {size: [] for size in servers}
    for number, question in enumerate(cases[0]["questions"][: arguments.questions]):
        for size, server in servers.items():
            request = pb.ChatRequest(session_id=f"new-{number}", user_id=USER, text=question["text"])
            started = time.perf_counter()
            events = [event async for event in server.service.chat(TENANT, request)]
            times[size].append(1000 * (peers.called - started))
            if degraded := events[-1].finished.degraded:
                print(f"{size} sessions: a turn did without {degraded}")
            await server.settle()
    first = median(times[arguments.sizes[0]])
    for size, taken in times.items():
        slow, ratio = quantiles(taken, n=20)[-1], median(taken) / first
        print(
            f"{size} sessions: median {median(taken):.0f} ms, p95 {slow:.0f} ms, {ratio:.2f} times the first"
        )
        servers[size].indexer.close()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 1_000])
    parser.add_argument("--messages", type=int, default=12, help="in each session")
    parser.add_argument("--questions", type=int, default=40)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(parser.parse_args(), Path(folder)))


if __name__ == "__main__":
    main()
