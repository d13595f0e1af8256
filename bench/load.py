"""What a turn costs besides the model: turns a second, CPU time and bytes stored, beside another release.

    PYTHONPATH=tests python bench/load.py [--baseline CHECKOUT] [--store URL]

A stand-in upstream starts each reply at once. A short turn is one sentence and a reply of ten words, in a new
session. Conversations are made of the text of $LONGTALK_TEST_DATA/eval/locomo.jsonl, about 1 KB a turn.
The clock runs until the background work that the turns left is done too.
"""

import asyncio
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import httpx
import numpy as np
import typer

import standin
from launch import Server, free_ports, jobs_waiting, running, wait_until
from longtalk import AsyncClient, TextDelta
from stack import chatter

ASKED_CHARS, REPLY_CHARS = 200, 650


def texts(role, chars):
    """Joins one side's messages into texts of at least that length."""
    joined = ""
    for line in Path(os.environ["LONGTALK_TEST_DATA"], "eval/locomo.jsonl").read_bytes().splitlines():
        for message in json.loads(line)["messages"]:
            if message["role"] == role and len(joined := f"{joined} {message['content']}") >= chars:
                yield " ".join(joined.split())
                joined = ""


@contextmanager
def serving(*flags, checkout=None, env=None):
    """Yields a server, of this release or of another, in front of a stand-in upstream."""
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        (replies := Path(folder, "replies")).write_text("\n".join(texts("assistant", REPLY_CHARS)))
        env = running(checkout) or env
        upstream = f"http://127.0.0.1:{port}/v1"
        server = Server(
            Path(folder), "--upstream", upstream, "--model", "standin", "--budget", 2048, *flags, env=env
        )
        with subprocess.Popen([sys.executable, standin.__file__, str(port), replies]) as process:
            try:
                wait_until(lambda: httpx.get(upstream))
                server.start()
                yield server
            finally:
                server.close()
                process.kill()


def cpu_s(server):
    used = Counter()
    for process in server.processes():
        title = re.search(r"Replica:longtalk:(\w+)|(Proxy)", str(process.cmdline()))
        used[title[title.lastindex].lower() if title else "the rest of Ray"] += sum(process.cpu_times()[:2])
    return used


def stored_bytes(server):
    if not (file := server.data / "longtalk.db").exists():
        return 0
    with closing(sqlite3.connect(file)) as database:
        size, pages, free = (
            database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_size", "page_count", "freelist_count")
        )
    return size * (pages - free)


async def converse(server, name, asked, sessions, turns, streams, max_tokens):
    """Returns each turn's first-token time, the size of its messages, and whether it was degraded."""
    numbers, seen = count(), []

    async def stream():
        while (number := next(numbers)) < sessions:
            for turn in range(turns):
                text = asked[(number * turns + turn) % len(asked)]
                began, first, size = time.perf_counter(), None, len(text.encode())
                async for event in client.session(f"{name} {number}").chat(text, max_tokens=max_tokens):
                    if isinstance(event, TextDelta):
                        first, size = first or time.perf_counter(), size + len(event.text.encode())
                seen.append((first - began, size, bool(event.degraded)))

    async with AsyncClient(server.address, retry_s=0) as client:
        await asyncio.gather(*(stream() for _ in range(streams)))
    return np.array(seen).T


def measure(server, name, **load):
    began, used, size = time.perf_counter(), cpu_s(server), stored_bytes(server)
    first_s, sizes, degraded = asyncio.run(converse(server, name, **load))
    wait_until(lambda: not jobs_waiting(server.url), 600)
    turns, used = len(sizes), cpu_s(server) - used
    rate, stored = turns / (time.perf_counter() - began), (stored_bytes(server) - size) / turns
    p50, p95 = 1000 * np.percentile(first_s, [50, 95])
    print(
        f"  {name}: {rate:.1f} turns/s, first token p50 {p50:.0f} ms, p95 {p95:.0f} ms; "
        f"{degraded.mean():.0%} degraded; "
        f"{stored:,.0f} bytes stored for {sizes.mean():,.0f} of messages\n"
        f"    {1000 * used.total() / turns:.0f} ms of CPU a turn:",
        ", ".join(f"{part} {1000 * seconds / turns:.0f}" for part, seconds in used.most_common()),
        flush=True,
    )
    return rate, stored


def main(
    sessions: int = 600, turns: int = 16, streams: int = 50, store: str = "", baseline: Path | None = None
):
    short = {"asked": [message.content for message in chatter(sessions)][::2], "turns": 1, "max_tokens": 10}
    long = {"asked": [*texts("user", ASKED_CHARS)], "turns": turns, "max_tokens": None}
    loads = {
        "Short turns, one at a time": short | {"sessions": 20, "streams": 1},
        "Short turns": short | {"sessions": sessions, "streams": streams},
        "Conversations": long | {"sessions": streams, "streams": streams},
    }
    results = []
    for checkout in [None, baseline] if baseline else [None]:
        print("The baseline" if checkout else "Longtalk")
        with serving("--store", "" if checkout else store, checkout=checkout) as server:
            results.append({name: measure(server, name, **load) for name, load in loads.items()})
            print(f"  PSS {sum(each.memory_full_info().pss for each in server.processes()) / 1e9:.2f} GB")
    for name in list(loads)[1:] if baseline else ():
        rate, stored = np.divide(results[0][name], results[1][name])
        print(f"{name}: {rate:.2f} times the baseline's turns a second, and {stored:.2f} times its bytes")


if __name__ == "__main__":
    typer.run(main)
