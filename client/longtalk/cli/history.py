"""The commands that move, list and erase stored conversations."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress

from longtalk.cli.common import Address, SessionId, UserId, connect, named_user, notes
from longtalk.transfer.export import export_line
from longtalk.transfer.formats import read_conversations
from longtalk.transfer.upload import Tally, Upload, read_session
from longtalk.transfer.user_export import export_user

OptionalSessionId = Annotated[str | None, typer.Option("--session", metavar="ID", help="The session.")]


def import_file(
    file: Annotated[
        Path, typer.Argument(help="JSON or JSON Lines: OpenAI messages, ShareGPT, or an export.")
    ],
    session_id: SessionId,
    address: Address = None,
    user_id: UserId = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Read the file and report, but store nothing.")
    ] = False,
    private: Annotated[
        bool, typer.Option("--private", help="Keep the session out of the memory of its user.")
    ] = False,
) -> None:
    """Add a file's messages to a session. Several conversations go to the sessions ID/NAME."""
    conversations = read_conversations(file)
    for conversation in conversations:
        for cause in conversation.skipped:
            notes.print(f"Skipped {cause}", style="yellow")
    conversations = [conversation for conversation in conversations if conversation.events]
    names = Counter(conversation.name for conversation in conversations)
    targets = {
        f"{session_id}/{each.name if each.name and names[each.name] == 1 else f'#{number}'}": each
        for number, each in enumerate(conversations, 1)
    }
    where = f"{len(targets):,} sessions, {next(iter(targets))!r} and so on"
    if len(conversations) == 1:
        targets, where = {session_id: conversations[0]}, f"the session {session_id!r}"
    total = sum(conversation.message_count for conversation in conversations)
    if dry_run:
        print(f"Would import {total:,} messages into {where}.")
        return
    tally = Tally()
    with (
        connect(address) as client,
        Progress(console=notes, transient=True, disable=not notes.is_terminal) as progress,
    ):
        bar = progress.add_task("Importing", total=total)
        for target, conversation in targets.items():
            session = client.session(target, user_id=user_id)
            if private:
                session.set_private()
            upload = Upload(conversation.events, session, read_session(session), tally)
            for count in upload.run():
                progress.advance(bar, count)
            if count := upload.left_behind():
                notes.print(f"{count:,} messages of {target!r} are now on another branch.", style="yellow")
    print(
        f"Imported {tally.stored:,} messages into {where}."
        + (f" {tally.known:,} were there already." if tally.known else "")
        + (f" {tally.erased:,} stay erased." if tally.erased else "")
    )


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
        for event in client.session(session_id, user_id=user_id).events():
            sys.stdout.buffer.write(f"{export_line(event)}\n".encode())


def sessions(address: Address = None, user_id: UserId = "") -> None:
    """List the sessions: id, number of messages, time of the last change, and `private` if it is."""
    with connect(address) as client:
        for session in client.sessions(user_id=user_id):
            private = ["private"] if session.private else []
            print(session.session_id, session.message_count, session.update_time, *private, sep="\t")


def forget(
    session_id: OptionalSessionId = None,
    address: Address = None,
    user_id: UserId = "",
    message_id: Annotated[
        str | None, typer.Option("--message", metavar="ID", help="Erase only this message.")
    ] = None,
    item_id: Annotated[
        str | None, typer.Option("--item", metavar="ID", help="Forget this item of the user's profile.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Erase a session or one message for good, with all that derives from it. Or forget a profile's item."""
    if item_id is not None and session_id is None and message_id is None:
        user_id = named_user(user_id)
        with connect(address) as client:
            client.user(user_id).forget(item_id)
        print("The item is forgotten. The log keeps its words until they are erased.")
        return
    if item_id is not None or session_id is None:
        raise typer.BadParameter("Give either --session ID, or --user ID and --item ID.")
    if not yes:
        what = "the session" if message_id is None else f"the message {message_id!r} of the session"
        typer.confirm(f"Erase {what} {session_id!r} for good?", abort=True, err=True)
    with connect(address) as client:
        session = client.session(session_id, user_id=user_id)
        receipt = session.erase() if message_id is None else session.erase_message(message_id)
    print(f"Messages erased: {receipt.messages:,}.")
    if receipt.echoing_message_ids:
        print("These remain, and repeat some of its words:", *receipt.echoing_message_ids, sep="\n  ")


def reindex(address: Address = None) -> None:
    """Rebuild the vector index from the store, embedding again if the encoder has changed."""
    with connect(address) as client:
        print(f"Sessions queued: {client.reindex():,}. /metrics shows the progress, as longtalk_jobs.")
