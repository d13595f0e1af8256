"""One tenant's turns while another appends 30 MB, or keeps 50 turns under way, beside the same turns alone.

    PYTHONPATH=tests python bench/fairness.py [--baseline CHECKOUT]

It also times long histories on OpenAI's route, in CPU seconds of the gateway and the coordinator.
"""

import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import httpx
import numpy as np
import typer

from launch import longtalk
from load import ASKED_CHARS, cpu_s, serving, texts
from longtalk import Client

APPENDED_BYTES = 30_000_000
AFTERWARDS_S = 20


def append(address, key, count_of_messages):
    prose = " ".join(texts("user", ASKED_CHARS)).encode("ascii", "ignore").decode()
    text, size = prose * (APPENDED_BYTES // len(prose) + 1), APPENDED_BYTES // count_of_messages
    roles = cycle(["user", "assistant"])
    messages = [
        {"role": next(roles), "content": text[at : at + size]} for at in range(0, APPENDED_BYTES, size)
    ]
    with Client(address, api_key=key) as client:
        client.session("large").append(messages)
    time.sleep(AFTERWARDS_S)


def flood(address, key, streams):
    def talk(number):
        while time.monotonic() < until:
            client.session(f"flood {number}").ask("We strolled past the garden.", max_tokens=10)

    until = time.monotonic() + AFTERWARDS_S
    with Client(address, api_key=key) as client, ThreadPoolExecutor(streams) as pool:
        list(pool.map(talk, range(streams)))


def turns(client, name, goes_on):
    """Returns the milliseconds to the end of each turn. A reply is one word, and so takes no time."""
    times, asked = [], texts("user", 60)
    while goes_on(len(times)):
        session = client.session(f"{name} {len(times) // 20}")
        began = time.perf_counter()
        session.ask(next(asked), max_tokens=1)
        times.append(1000 * (time.perf_counter() - began))
        time.sleep(0.2)
    return np.array(times)


def beside(server, name, work, amount):
    busy, quiet = (
        longtalk("keys", "create", "--tenant", each, "--data", server.data).stdout
        for each in ("busy", "quiet")
    )
    with (
        server.client(api_key=quiet) as client,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other,
    ):
        other.submit(int).result()
        alone = turns(client, "alone", lambda done: done < 45)[5:]
        working = other.submit(work, server.address, busy, amount)
        loaded = turns(client, "beside", lambda _: not working.done())
        working.result()
    (median, p95), (median_alone, p95_alone) = (np.percentile(each, [50, 95]) for each in (loaded, alone))
    print(
        f"  {name}: median {median:.0f} ms, {median / median_alone:.2f} times that alone; "
        f"p95 {p95:.0f} ms against {p95_alone:.0f}; slowest {loaded.max():.0f} ms",
        flush=True,
    )


def histories(server):
    said = cycle(texts("user", 100))
    for name, size, headers in (
        ("A side request", 2_000, {}),
        ("A session's turn", 20_000, {"X-Session-Id": "long"}),
    ):
        history = [
            {"role": role, "content": next(said)} for role in islice(cycle(["user", "assistant"]), size)
        ]
        costs = []
        for _ in range(12):
            history.append({"role": "user", "content": next(said)})
            body, before = (
                json.dumps({"model": "standin", "messages": history, "max_tokens": 1}),
                cpu_s(server),
            )
            reply = httpx.post(
                f"{server.url}/v1/chat/completions", content=body, headers=headers, timeout=120
            )
            costs.append([(cpu_s(server) - before)[part] for part in ("gateway", "coordinator")])
            history.append(reply.json()["choices"][0]["message"])
        began = time.process_time()
        json.loads(body)
        reading_s, (gateway_s, coordinator_s) = time.process_time() - began, np.median(costs[1:], axis=0)
        print(
            f"  {name} at {size:,} messages: gateway {gateway_s:.2f} s, coordinator {coordinator_s:.2f} s; "
            f"both {sum(costs[0]):.2f} s the first time. Parsing it takes {reading_s:.3f} s",
            flush=True,
        )


def main(baseline: Path | None = None):
    for checkout in [None, baseline] if baseline else [None]:
        print("The baseline" if checkout else "Longtalk")
        for name, work, amount in (
            ("30 MB in 8 messages", append, 8),
            ("30 MB in 10,000 messages", append, 10_000),
            ("50 turns at once", flood, 50),
        ):
            with serving(checkout=checkout) as server:
                beside(server, name, work, amount)
        with serving(checkout=checkout) as server:
            histories(server)


if __name__ == "__main__":
    typer.run(main)
