"""How long the inspector takes to show a long session, against a short one.

    PYTHONPATH=tests python bench/inspector.py [--messages 20000]

Both sessions are LoCoMo's messages from $LONGTALK_TEST_DATA/eval/locomo.jsonl, and end in one turn. Each view
is opened five times in Chromium, on a new page, and the clock stops when its content is on the screen.
"""

import asyncio
import json
import os
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import typer

from browser import inspecting
from first_token import serving
from launch import MODEL, jobs_waiting, wait_until

SHORT_MESSAGES = 100
VIEWS = {
    "the newest messages, and why": ({}, ".figures"),
    "the first message, and its verdict": ({"at": 1, "about": 1}, ".verdict"),
    "memory": ({"tab": "memory"}, ".map"),
    "a tried question": ({"tab": "try", "question": "Where did she go camping?"}, ".figures"),
    "a search that finds nothing": ({"tab": "find", "find": "xylophonist"}, ".hits + .empty"),
}


async def time_views(url, sizes):
    async with inspecting(url) as web:
        for name, (address, selector) in VIEWS.items():
            times = {size: [] for size in sizes}
            for size in sizes * 5:
                await web.page.goto("about:blank")
                began = time.perf_counter()
                await web.open(session=size, **address)
                await web.page.wait_for_function("wanted => document.querySelector(wanted)", arg=selector)
                times[size].append(time.perf_counter() - began)
            short, long = (times[size] for size in sizes)
            ratio = median(long) / median(short)
            print(
                f"{name}: {median(long):.2f} s, {ratio:.1f} times the short one's; slowest {max(long):.2f} s"
            )


def main(messages: int = 20_000):
    if not (data := os.environ.get("LONGTALK_TEST_DATA")):
        raise SystemExit("Skipped: LONGTALK_TEST_DATA is not set.")
    cases = map(json.loads, (Path(data) / "eval/locomo.jsonl").read_bytes().splitlines())
    said, sizes = [message for case in cases for message in case["messages"]], (SHORT_MESSAGES, messages)
    with serving(MODEL) as (server, client):
        for size in sizes:
            history = islice(cycle(said), size)
            while batch := list(islice(history, 2000)):
                client.session(str(size)).append(batch)
        wait_until(lambda: not jobs_waiting(server.url), 3600)
        for size in sizes:
            client.session(str(size)).ask("What did she paint?", max_tokens=8)
        asyncio.run(time_views(server.url, sizes))


if __name__ == "__main__":
    typer.run(main)
