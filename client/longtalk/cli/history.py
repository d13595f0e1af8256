"""The commands that import, export, list and reindex stored conversations."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import MofNCompleteColumn, Progress

from longtalk.cli.common import (
    Address,
    OptionalSessionId,
    Since,
    Timezone,
    Until,
    UserId,
    connect,
    named_user,
    notes,
    span_of,
)
from longtalk.transfer.export import export_line
from longtalk.transfer.hides import hidden_spans
from longtalk.transfer.importing import Import
from longtalk.transfer.sources import open_exports
from longtalk.transfer.upload import Tally
from longtalk.transfer.user_export import export_user
from longtalk.transfer.user_folder import FORGETS, NOTES, read_user_folder
from longtalk.transfer.user_import import UserImport

_PROGRESS_LINE_S = 5.0


def import_file(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="A chat log or another app's export: JSON, JSON Lines, a ZIP archive or a folder.",
        ),
    ],
    session_id: OptionalSessionId = None,
    address: Address = None,
    user_id: UserId = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Read the file and report, but store nothing.")
    ] = False,
    private: Annotated[
        bool, typer.Option("--private", help="Keep the session out of the memory of its user.")
    ] = False,
) -> None:
    """Add a file's messages to a session. Several conversations go to the sessions ID/NAME.

    Without --session, restore a user from the folder that `longtalk export --user` wrote.
    """
    if session_id is None:
        if len(files) > 1 or files[0].is_file():
            raise typer.BadParameter("Name a session with --session ID. Only a user's folder needs none.")
        if private:
            raise typer.BadParameter(
                "A user's folder says which sessions are private.", param_hint="--private"
            )
        _import_user(files[0], named_user(user_id), address, dry_run=dry_run)
        return
    with ExitStack() as stack:
        exports = [export for file in files for export in open_exports(file, stack)]
        name = str(files[0]) if len(files) == 1 else "The input"
        job = Import(name, exports, session_id, _warn)
        _show_progress("Checking", job.check(), None)
        if not dry_run:
            with connect(address) as client:
                _show_progress("Importing", job.store(client, user_id, private=private), job.message_count)
    first, *others = job.session_ids
    where = f"{len(others) + 1:,} sessions, {first!r} and so on" if others else f"the session {first!r}"
    if dry_run:
        print(f"Would import {job.message_count:,} messages into {where}.")
        return
    print(_outcome(job.tally, where))


def _import_user(path: Path, user_id: str, address: str | None, *, dry_run: bool) -> None:
    folder = read_user_folder(path)
    messages = sum(each.session_id != NOTES and each.event.HasField("message") for each in folder.log)
    where = f"{len(folder.sessions):,} sessions of the user {user_id!r}"
    of_notes = [each.event.message for each in folder.log if each.session_id == NOTES]
    forgets = sum(FORGETS in each.metadata for each in of_notes)
    rest = f"Notes: {len(of_notes) - forgets:,}. Hides: {len(folder.hides) + forgets:,}."
    if dry_run:
        print(f"Would import {messages:,} messages into {where}. {rest}")
        return
    with connect(address) as client:
        job = UserImport(folder, client, user_id, _warn)
        _show_progress("Importing", job.run(), messages)
    print(_outcome(job.tally, where), rest)


def _outcome(tally: Tally, where: str) -> str:
    """Warns of each message that was taken for an erased one, since a digest is too short to be sure."""
    for session_id, numbers in tally.withheld.items():
        _warn(
            f"Of the messages for {session_id!r}, these were taken for erased ones and left out: "
            f"{', '.join(map(str, numbers))}. If one is a new text, change a word of it and import again."
        )
    return (
        f"Imported {tally.stored:,} messages into {where}."
        + (f" {tally.known:,} were there already." if tally.known else "")
        + (f" {tally.erased:,} stay erased." if tally.erased else "")
    )


def _warn(note: str) -> None:
    notes.print(note, style="yellow")


def _show_progress(doing: str, steps: Iterator[int], total: int | None) -> None:
    """Runs the steps under a bar. Without a terminal, it writes a line every few seconds instead."""
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=notes, transient=True, disable=not notes.is_terminal) as progress:
        bar, done, due = progress.add_task(doing, total=total), 0, time.monotonic() + _PROGRESS_LINE_S
        for count in steps:
            progress.update(bar, completed=(done := done + count))
            if not notes.is_terminal and time.monotonic() >= due:
                notes.print(f"{doing}: {done:,}{f' of {total:,}' if total else ''} messages")
                due = time.monotonic() + _PROGRESS_LINE_S


def export(
    session_id: OptionalSessionId = None,
    address: Address = None,
    user_id: UserId = "",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write all of the user's data to this new folder.")
    ] = None,
) -> None:
    """Write a session's whole log to stdout as JSON Lines, or all of a user's data to a folder."""
    if out is not None and session_id is None:
        user_id = named_user(user_id)
        with connect(address) as client:
            print(f"Sessions exported to {out}: {export_user(client, user_id, out):,}.")
        return
    if out is not None or session_id is None:
        raise typer.BadParameter("Give either --session ID, or --user ID and --out DIR.")
    with connect(address) as client:
        session = client.session(session_id, user_id=user_id)
        hidden = hidden_spans(session.hides())
        for event in session.events():
            sys.stdout.buffer.write(
                f"{export_line(event, hidden.get((session_id, event.id), ()))}\n".encode()
            )


def sessions(
    address: Address = None,
    user_id: UserId = "",
    all_users: Annotated[
        bool, typer.Option("--all-users", help="List every user's, each after its user's id.")
    ] = False,
    since: Since = None,
    until: Until = None,
    timezone: Timezone = "",
) -> None:
    """List the sessions: id, number of messages, time of the last change, and `private` if it is."""
    user_id, (start, end) = "" if all_users else user_id, span_of(since, until, timezone)
    with connect(address) as client:
        for session in client.sessions(user_id=user_id, all_users=all_users, start_time=start, end_time=end):
            user, private = [session.user_id] * all_users, ["private"] * session.private
            print(*user, session.session_id, session.message_count, session.update_time, *private, sep="\t")


def reindex(address: Address = None) -> None:
    """Rebuild the vector index from the store, embedding again if the encoder has changed."""
    with connect(address) as client:
        print(f"Sessions queued: {client.reindex():,}. /metrics shows the progress, as longtalk_jobs.")
