"""The command that erases, and says what is left."""

import shlex
from typing import Annotated

import typer

from longtalk.cli.common import Address, UserId, connect, named_user
from longtalk.cli.history import OptionalSessionId
from longtalk.v1 import longtalk_pb2 as pb


def forget(
    session_id: OptionalSessionId = None,
    address: Address = None,
    user_id: UserId = "",
    message_id: Annotated[
        str | None, typer.Option("--message", metavar="ID", help="Erase only this message, pin or slot.")
    ] = None,
    item_id: Annotated[
        str | None, typer.Option("--item", metavar="ID", help="Forget this item of the user's profile.")
    ] = None,
    note_id: Annotated[
        str | None, typer.Option("--note", metavar="ID", help="Erase this note that `remember` stored.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Erase a session or one message for good, with all that derives from it. Or forget a profile's item."""
    if [session_id, item_id, note_id].count(None) != 2 or (session_id is None and message_id is not None):
        raise typer.BadParameter("Give either --session ID, or --user ID with --item ID or --note ID.")
    if item_id is not None:
        user_id = named_user(user_id)
        with connect(address) as client:
            client.user(user_id).forget(item_id)
        print("The item is forgotten. The log keeps its words until they are erased.")
        return
    if not yes:
        what = f"the session {session_id!r}" if note_id is None else f"the note {note_id!r}"
        what = what if message_id is None else f"the message {message_id!r} of {what}"
        typer.confirm(f"Erase {what} for good?", abort=True, err=True)
    with connect(address) as client:
        if session_id is None:
            receipt = client.user(named_user(user_id)).erase_note(note_id or "")
        else:
            session = client.session(session_id, user_id=user_id)
            receipt = session.erase() if message_id is None else session.erase_message(message_id)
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
