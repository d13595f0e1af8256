"""What erasing a user and forgetting cost on a real server, beside another release.

    PYTHONPATH=tests python bench/withdrawing.py [--baseline CHECKOUT]

The erased user's sessions have quoted each other, and one goes on chatting. The CPU time is that of all the
server's processes, until the background work is done too. Histories are made of the text of
$LONGTALK_TEST_DATA/eval/locomo.jsonl, and a stand-in upstream starts each reply at once.
"""

import threading
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import typer

from launch import jobs_waiting, wait_until
from load import cpu_s, serving, texts
from longtalk import Client, LongtalkError, TextDelta

FACTS = "gout", "vertigo", "psoriasis", "insomnia", "anaemia"


def first_token_s(session, text):
    began, events = time.perf_counter(), session.chat(text, max_tokens=2)
    waited = next(time.perf_counter() - began for event in events if isinstance(event, TextDelta))
    list(events)
    return waited


def settle(server):
    wait_until(lambda: not jobs_waiting(server.url), 1800)


def erase_user(server, client, sessions):
    for number, text in zip(range(sessions), texts("user", 40), strict=False):
        client.session(f"chat {number}", user_id="leaver").ask(text, max_tokens=2)
    settle(server)
    live, is_over = client.session("chat 0", user_id="leaver"), threading.Event()

    def chat():
        while not is_over.wait(0.5):
            with suppress(LongtalkError):
                live.ask("Anything else?", max_tokens=10)

    (chatting := threading.Thread(target=chat)).start()
    time.sleep(2)
    began, used = time.perf_counter(), cpu_s(server)
    try:
        receipt = client.erase_user("leaver")
    finally:
        is_over.set()
        chatting.join()
    answered = time.perf_counter() - began
    settle(server)
    spent = (cpu_s(server) - used).total()
    print(f"  Erasing {sessions} sessions: answered in {answered:.1f} s, {spent:.1f} s of CPU in all")
    print(f"    The receipt has {receipt.sessions} sessions and {receipt.messages} messages", flush=True)
    return spent


def forget(server, client, messages):
    session, lines = client.session("main", user_id=f"teller of {messages}"), cycle(texts("user", 80))
    told = (text for fact in FACTS for text in (f"I have {fact}.", "I see."))
    history = [*told, *islice(lines, messages)]
    for start in range(0, len(history), 1000):
        batch = enumerate(history[start : start + 1000])
        session.append([{"role": ("user", "assistant")[at % 2], "content": text} for at, text in batch])
    times = {"an ordinary turn": [], "a request to forget": [], "the turn after it": []}
    for fact in FACTS:
        settle(server)
        first_token_s(session, "Good morning.")
        said = "What did I paint?", f"Please forget that I have {fact}.", "Where did I travel?"
        for taken, text in zip(times.values(), said, strict=True):
            taken.append(first_token_s(session, text))
    figures = (f"{name} {median(taken):.2f} s (slowest {max(taken):.2f})" for name, taken in times.items())
    print(f"  First token after {messages:,} messages:", ", ".join(figures), flush=True)


def main(sessions: int = 300, messages: int = 10_000, baseline: Path | None = None):
    spent = []
    for checkout in [None, baseline] if baseline else [None]:
        print("The baseline" if checkout else "Longtalk")
        with serving("--across-sessions", checkout=checkout) as server, Client(server.address) as client:
            spent.append(erase_user(server, client, sessions))
            for size in 100, messages:
                forget(server, client, size)
    if baseline:
        print(f"Erasing takes {spent[0] / spent[1]:.2f} times the baseline's CPU")


if __name__ == "__main__":
    typer.run(main)
