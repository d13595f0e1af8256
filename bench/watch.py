"""How long a change takes to reach a watcher, from the reply or the call that made it.

    PYTHONPATH=tests python bench/watch.py [--store URL] [--turns 40] [--history 0]

Every turn gives a new email address, which the schema has a slot for. `--history` first gives the session
that many earlier turns, each of which states something that lasts.
"""

import json
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import typer

from launch import MODEL, Server, jobs_waiting, wait_until
from longtalk import Client

SCHEMA = [{"name": "email", "type": "email"}]
_PAUSE_S = 0.37
"""No multiple of any interval at which the server polls."""


def earlier(turns: int) -> list[dict]:
    said = (
        f"Never use courier {n}." if n % 10 == 0 else f"The weight of crate {n} is {n} kg."
        for n in range(turns)
    )
    return [{"role": r, "content": c} for text in said for r, c in (("user", text), ("assistant", "Noted."))]


def delays_s(client: Client, turns: int) -> dict[str, list[float]]:
    session, found = client.session("shop", user_id="ada"), {"reply": [], "SetSlot": [], "Erase": []}
    session.set_slot("ticket", "opened")
    with closing(client.watch()) as changes:

        def wait(value: str) -> float:
            began = time.perf_counter()
            next(change for change in changes if change.slot.current.value == value)
            delay_s = time.perf_counter() - began
            time.sleep(_PAUSE_S)
            return delay_s

        wait("opened")
        for number in range(turns):
            session.ask(f"My email is ada{number}@example.org.", max_tokens=8)
            found["reply"].append(wait(f"ada{number}@example.org"))
        events = []
        for number in range(turns):
            events.append(session.set_slot("ticket", f"T-{number}"))
            found["SetSlot"].append(wait(f"T-{number}"))
        for number in range(turns - 1, max(turns - 11, 0), -1):
            session.erase_message(events[number])
            found["Erase"].append(wait(f"T-{number - 1}"))
    return found


def main(store: str = "", turns: int = 40, history: int = 0) -> None:
    env = {"LONGTALK_MEMORY__SLOTS": json.dumps(SCHEMA), "LONGTALK_STORE": store or None}
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Server(Path(folder), "--model", MODEL, env=env)) as server,
    ):
        server.start()
        with server.client() as client:
            if history:
                client.session("shop", user_id="ada").append(earlier(history))
                wait_until(lambda: not jobs_waiting(server.url), 900)
            for after, each in delays_s(client, turns).items():
                print(
                    f"After {after}: median {median(each):.2f} s, slowest {max(each):.2f} s, of {len(each)}"
                )


if __name__ == "__main__":
    typer.run(main)
