"""The command that erases, and says what is left."""

import shlex
from typing import Annotated

import typer

from longtalk import _calls as calls
from longtalk import _user_calls as user_calls
from longtalk.cli.common import Address, OptionalSessionId, UserId, connect, named_user
from longtalk.v1 import longtalk_pb2 as pb


def erase(
    session_id: OptionalSessionId = None,
    address: Address = None,
    user_id: UserId = "",
    message_id: Annotated[
        str | None, typer.Option("--message", metavar="ID", help="Erase only this message, pin or slot.")
    ] = None,
    note_id: Annotated[
        str | None, typer.Option("--note", metavar="ID", help="Erase this note that `remember` stored.")
    ] = None,
    # It takes the id itself, so that neither a missing flag nor LONGTALK_USER can widen an erasure.
    whole_user: Annotated[
        str | None, typer.Option(metavar="ID", help="Erase this user, with all their sessions and notes.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Erase a session, a message, a note or a user for good, with all that derives from it."""
    if [session_id, note_id, whole_user].count(None) != 2 or (session_id is None and message_id is not None):
        raise typer.BadParameter("Give either --session ID, --user ID with --note ID, or --whole-user ID.")
    if whole_user is not None:
        what, call = f"the user {whole_user!r} and all their sessions", calls.erase_user(whole_user)
    elif note_id is not None:
        what, call = f"the note {note_id!r}", user_calls.erase_note(named_user(user_id), note_id)
    else:
        scope = {"session_id": session_id, "user_id": user_id}
        what, call = f"the session {session_id!r}", calls.erase(scope)
        if message_id is not None:
            what, call = f"the message {message_id!r} of {what}", calls.erase_message(scope, message_id)
    if not yes:
        typer.confirm(f"Erase {what} for good?", abort=True, err=True)
    with connect(address) as client:
        receipt = client._call(call)
    if whole_user is not None:
        print(f"Sessions erased: {receipt.sessions:,}.")
    _report(receipt)


def _report(receipt: pb.EraseResponse) -> None:
    print(f"Messages erased: {receipt.messages:,}.")
    if receipt.echoes:
        print("These remain, and repeat some of it. To erase one, run this again with its flags:")
    for echo in receipt.echoes:
        flags = ["--note"] if echo.kind == "note" else ["--session", echo.session_id, "--message"]
        print(f"  {shlex.join([*flags, echo.id])}\n    {echo.kind}: {echo.excerpt!r}")
    if receipt.unsearched_sessions:
        print(f"Sessions that were too much to search: {receipt.unsearched_sessions:,}.")
    if receipt.quoting_session_ids:
        print("These sessions have recalled from it, so their replies may repeat it:")
        print(*(f"  {each}" for each in receipt.quoting_session_ids), sep="\n")
    if receipt.upstream_may_retain:
        print("The server sends prompts to an upstream, whose caches and logs are beyond its reach.")
