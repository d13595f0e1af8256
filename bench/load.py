"""Many sessions against a stand-in upstream: what Longtalk itself costs.

    PYTHONPATH=tests python bench/load.py [--store URL]

The baseline is the same load sent straight to the stand-in, which answers at once.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import typer

import standin
from launch import Server, free_ports, wait_until
from longtalk import AsyncClient, TextDelta
from stack import chatter


async def timed(name, first_token_s, sessions, streams):
    """Runs a turn in each session, so many at once."""
    queue, began = iter(sessions), time.perf_counter()

    async def stream():
        return [await first_token_s(session) for session in queue]

    times = np.concatenate(await asyncio.gather(*(stream() for _ in range(streams))))
    p50, p95 = 1000 * np.percentile(times, [50, 95])
    rate = len(times) / (time.perf_counter() - began)
    print(
        f"{name}, {streams} at once: {rate:.1f} turns/s, first token p50 {p50:.0f} ms, p95 {p95:.0f} ms",
        flush=True,
    )


async def measure(server, upstream, sessions, streams, words):
    texts = [message.content for message in chatter(sessions)][::2]

    async def direct(_):
        began, first = time.perf_counter(), None
        async with http.stream("POST", "chat/completions", json={"max_tokens": words}) as response:
            async for _ in response.aiter_bytes():
                first = first or time.perf_counter()
        return first - began

    async def through_longtalk(number):
        began, first = time.perf_counter(), None
        async for event in client.session(str(number)).chat(texts[number], max_tokens=words):
            first = first or (isinstance(event, TextDelta) and time.perf_counter())
        return first - began

    async with httpx.AsyncClient(base_url=upstream) as http, AsyncClient(server.address, retry_s=0) as client:
        for at_once, turns in (1, 20), (streams, 250):
            await timed("Direct", direct, range(turns), at_once)
        await timed("Longtalk", through_longtalk, range(20), 1)
        for quarter in np.array_split(range(sessions), 4):
            await timed(
                f"Longtalk, to session {quarter[-1] + 1}", through_longtalk, quarter.tolist(), streams
            )
            print(
                f"  PSS {sum(process.memory_full_info().pss for process in server.processes()) / 1e6:.0f} MB"
            )


def main(sessions: int = 2000, streams: int = 50, words: int = 10, store: str = ""):
    (port,) = free_ports(1)
    upstream = f"http://127.0.0.1:{port}/v1"
    with (
        subprocess.Popen([sys.executable, standin.__file__, str(port)]) as process,
        tempfile.TemporaryDirectory() as folder,
    ):
        server = Server(Path(folder), "--upstream", upstream, "--model", "standin", "--store", store)
        try:
            wait_until(lambda: httpx.get(upstream))
            server.start()
            asyncio.run(measure(server, upstream, sessions, streams, words))
        finally:
            server.close()
            process.kill()


if __name__ == "__main__":
    typer.run(main)
