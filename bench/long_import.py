"""A long import into a real server, while another session chats with a stand-in upstream.

    PYTHONPATH=tests python bench/long_import.py [--messages 50000] [--shape lines] [--profile-s 0]

The shape `lines` is one conversation with a message on each line, `record` is the same as one JSON object,
and `chatgpt` is a ZIP of ChatGPT's parts with 100 messages a conversation. The baseline is the same chat
before the import. `--profile-s` then waits up to that long for the user's profile.
"""

import contextlib
import json
import random
import subprocess
import sys
import tempfile
import threading
import time
from itertools import islice
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import httpx
import numpy as np
import psutil
import typer

import standin
from launch import COMMAND, Server, free_ports, wait_until
from stack import chatter

FACTS = ["I am allergic to peanuts.", "I live in Porto.", "Always answer in metric units."]
START_S = 1_700_000_000
PAUSE_S = 0.1


def history(length):
    """Messages of about 300 characters, with a fact about the user at the start, the middle and the end."""
    rng, sentences = random.Random(0), [message.content for message in chatter(1000)]
    facts = dict(zip((0, length // 4 * 2, length // 2 * 2 - 2), FACTS, strict=True))
    for number in range(length):
        text = facts.get(number) or " ".join(rng.choices(sentences[number % 2 :: 2], k=6))
        yield {"role": ("user", "assistant")[number % 2], "content": text, "time": START_S + 60 * number}


def chatgpt_conversation(name, messages):
    def node(number, message):
        fields = {"author": {"role": message["role"]}, "create_time": message["time"]}
        return {"parent": str(number - 1), "message": fields | {"content": {"parts": [message["content"]]}}}

    return {"id": name, "mapping": {str(number): node(number, each) for number, each in enumerate(messages)}}


def write(file, shape, length):
    messages = history(length)
    if shape == "lines":
        file.write_text("".join(json.dumps(message) + "\n" for message in messages))
    elif shape == "record":
        file.write_text(json.dumps({"messages": list(messages)}))
    elif shape == "chatgpt":
        chats = (chatgpt_conversation(f"c{n}", islice(messages, 100)) for n in range(-(-length // 100)))
        with ZipFile(file, "w", ZIP_DEFLATED) as archive:
            for number, part in enumerate(iter(lambda: list(islice(chats, 100)), [])):
                archive.writestr(f"conversations-{number:03}.json", json.dumps(part))
    else:
        raise typer.BadParameter("The shape is lines, record or chatgpt.")


def server_mb(server):
    """The proportional set size, in which a page that several processes share counts once."""
    total = 0
    for process in server.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def client_mb(process):
    """The peak resident size, as Linux keeps it."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return 0


@contextlib.contextmanager
def sampling(measure, every_s):
    samples, done = [], threading.Event()

    def sample():
        while not done.is_set():
            samples.append(measure())
            done.wait(every_s)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def turn_times(session, goes_on):
    texts, times = (message.content for message in chatter(100_000) if message.role == "user"), []
    while goes_on(len(times)):
        began = time.perf_counter()
        session.ask(next(texts), max_tokens=1)
        times.append(time.perf_counter() - began)
        time.sleep(PAUSE_S)
    return np.percentile(times, [50, 95]) * 1000, len(times)


def run_import(title, server, file, messages, session, baseline):
    command = [COMMAND, "import", file, "--session", "old", "--user", "ada", "--address", server.address]
    began = time.perf_counter()
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process,
        sampling(lambda: client_mb(process), 0.05) as client,
        sampling(lambda: server_mb(server), 3) as used,
    ):
        during, turns = turn_times(session, lambda number: not number or process.poll() is None)
        seconds, outcome = time.perf_counter() - began, process.stdout.read().splitlines()[-1]
    if process.returncode:
        sys.exit(outcome)
    (p50, p95), (p50_ratio, p95_ratio) = during, during / baseline
    print(f"{title}: {outcome}\n  {seconds:.1f} s, {messages / seconds:,.0f} messages/s")
    print(f"  Peak memory: the client {max(client):.0f} MB, the server {max(used):,.0f} MB")
    print(f"  {turns} turns: median {p50:.0f} ms ({p50_ratio:.1f}x), p95 {p95:.0f} ms ({p95_ratio:.1f}x)")


def await_profile(server, user, patience_s):
    began = time.perf_counter()
    with sampling(lambda: server_mb(server), 3) as used:
        while (profile := user.profile()).pending_sessions and time.perf_counter() - began < patience_s:
            time.sleep(2)
    found = sum(any(fact == item.text for item in profile.items) for fact in FACTS)
    print(
        f"Profile after {time.perf_counter() - began:.0f} s more: {found} of {len(FACTS)} facts, "
        f"{profile.pending_sessions} sessions pending. The server's peak was {max(used):,.0f} MB"
    )


def measure(server, file, messages, profile_s):
    with server.client() as client:
        session = client.session("chat", user_id="bob")
        turn_times(session, lambda number: number < 10)
        with sampling(lambda: server_mb(server), 3) as used:
            baseline, turns = turn_times(session, lambda number: number < 80)
        print(f"Before: the server {max(used):,.0f} MB")
        print(f"  {turns} turns: median {baseline[0]:.0f} ms, p95 {baseline[1]:.0f} ms")
        run_import("Import", server, file, messages, session, baseline)
        run_import("Again", server, file, messages, session, baseline)
        if profile_s:
            await_profile(server, client.user("ada"), profile_s)


def main(messages: int = 50_000, shape: str = "lines", profile_s: int = 0):
    sys.stdout.reconfigure(line_buffering=True)
    (port,) = free_ports(1)
    upstream = f"http://127.0.0.1:{port}/v1"
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, standin.__file__, str(port)]) as process,
    ):
        server = Server(Path(folder), "--upstream", upstream, "--model", "standin")
        try:
            write(file := Path(folder) / "export", shape, messages)
            print(f"{messages:,} messages as {shape}: {file.stat().st_size / 1e6:.1f} MB")
            wait_until(lambda: httpx.get(upstream))
            server.start()
            measure(server, file, messages, profile_s)
        finally:
            server.close()
            process.kill()


if __name__ == "__main__":
    typer.run(main)
