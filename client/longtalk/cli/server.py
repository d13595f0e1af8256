"""The commands that run the server's own code, which a client-only install does not load."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from longtalk.cli.common import fail, notes, require_server_extra

Data = Annotated[Path | None, typer.Option(metavar="DIR", help="Where conversations are kept.")]
StoreUrl = Annotated[str | None, typer.Option(metavar="URL", help="A SQLAlchemy URL, in place of SQLite.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML file of settings.")]
Model = Annotated[
    str | None, typer.Option(metavar="NAME", help="The chat model: a Hugging Face name or a folder.")
]
Budget = Annotated[int | None, typer.Option(metavar="TOKENS", help="The most tokens in a prompt.")]


@contextmanager
def server_code(purpose: str) -> Iterator[None]:
    require_server_extra(purpose)
    from longtalk_server.errors import LongtalkError

    try:
        yield
    except LongtalkError as error:
        fail(str(error))


def serve(
    data: Data = None,
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="By default, 127.0.0.1.")] = None,
    allow_anonymous: Annotated[
        bool | None, typer.Option("--allow-anonymous", help="Listen beyond loopback without API keys.")
    ] = None,
    grpc_port: Annotated[int | None, typer.Option(metavar="N", help="By default, 50051.")] = None,
    http_port: Annotated[int | None, typer.Option(metavar="N", help="By default, 8000.")] = None,
    model: Model = None,
    budget: Budget = None,
    upstream: Annotated[
        str | None,
        typer.Option(metavar="URL", help="An OpenAI-compatible base URL, in place of the built-in engine."),
    ] = None,
    store: StoreUrl = None,
    config: Config = None,
    attached: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Run the server on this machine, until SIGINT or SIGTERM."""
    stopping = threading.Event()

    def stop(*_: object) -> None:
        if not stopping.is_set():  # A second signal must not cut the clean-up short.
            stopping.set()
            raise KeyboardInterrupt

    def listen() -> None:
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, stop)

    def report(step: str) -> None:
        listen()  # Ray installs handlers of its own as it starts.
        notes.print(f"{step} ...", style="dim")

    if attached:
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    with server_code("Serving"):
        from longtalk_server.local.server import running
        from longtalk_server.settings import load_settings

        settings = load_settings(
            config,
            data=data,
            host=host,
            allow_anonymous=allow_anonymous,
            grpc_port=grpc_port,
            http_port=http_port,
            model=model,
            budget=budget,
            upstream=upstream,
            store=store,
        )
        try:
            with running(settings, report):
                notes.print(
                    f"Ready: gRPC on {settings.host}:{settings.grpc_port}, "
                    f"data in {settings.data}\nHTTP and the inspector: http://{settings.host}:{settings.http_port}/"
                )
                if attached:
                    print(settings.grpc_port, flush=True)
                while True:
                    time.sleep(60)
        except KeyboardInterrupt:
            pass


def _stop_with_parent() -> None:
    """`longtalk chat` holds the other end of stdin, which closes however that process ends."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def replay(
    file: Annotated[Path, typer.Argument(help="A conversation and its questions on each line.")],
    budget: Budget = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each question.")] = False,
    model: Model = None,
    config: Config = None,
) -> None:
    """Try memory on a log, without a server: print the prompt that each question would get."""
    with server_code("Replaying"):
        from longtalk_server.replay import replay as rows_of
        from longtalk_server.settings import load_settings

        settings = load_settings(config, budget=budget, model=model)
        for row in rows_of(
            file,
            budget_tokens=settings.budget,
            model=settings.model,
            policy=settings.memory,
            tracker=settings.tracker,
        ):
            if as_json:
                print(json.dumps(row))
                continue
            print(f"=== {row['conversation']}, question {row['question']}")
            for message in row["prompt"]:
                print(f"[{message['role']}] {message['content'] or ''}")
