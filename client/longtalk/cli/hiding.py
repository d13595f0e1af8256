"""The commands that hide an item, list what is hidden, and undo it."""

import shlex
from typing import Annotated

import typer

from longtalk import Client, Session, User
from longtalk.cli import display
from longtalk.cli.common import Address, AsJson, OptionalSessionId, UserId, connect, named_user, notes
from longtalk.cli.erasure import erase
from longtalk.v1 import longtalk_pb2 as pb

_SHOWN_SPANS = 10


def forget(
    item_id: Annotated[
        str | None, typer.Option("--item", metavar="ID", help="The item, as `longtalk profile` lists it.")
    ] = None,
    address: Address = None,
    user_id: UserId = "",
    session_id: Annotated[
        str | None, typer.Option("--session", metavar="ID", help="Erases for good, as in `longtalk erase`.")
    ] = None,
    message_id: Annotated[str | None, typer.Option("--message", metavar="ID", help="The same.")] = None,
    note_id: Annotated[str | None, typer.Option("--note", metavar="ID", help="The same.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before erasing.")] = False,
) -> None:
    """Hide an item of a user's profile from prompts and searches. `longtalk unhide` undoes it."""
    if [session_id, item_id, note_id].count(None) != 2 or (session_id is None and message_id is not None):
        raise typer.BadParameter("Give either --user ID with --item ID or --note ID, or --session ID.")
    if item_id is None:
        erase(session_id, address, user_id, message_id, note_id, yes=yes)
        return
    user_id = named_user(user_id)
    with connect(address) as client:
        answer = client.user(user_id).forget(item_id)
    print(f"The item is forgotten, by the hide {answer.hide_id}. The log keeps its words until erased.")
    print(f"To undo it: {undo_command(answer.hide_id, user_id)}")
    if answer.similar:
        print("These items remain, and may tell of the same. To forget one, run this again with its flag:")
    for item in answer.similar:
        print(f"  --item {item.id}\n    {item.text!r}")


def hides(
    user_id: UserId = "",
    session_id: OptionalSessionId = None,
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """List what was hidden for a user, or in a session that names no user, oldest first."""
    _require_holder(user_id, session_id)
    with connect(address) as client:
        found = _holder(client, user_id, session_id).hides()
    if as_json:
        return display.print_json(pb.ListHidesResponse(hides=found))
    for hide in found:
        origin = f"asked in session {hide.request_session_id!r}" if hide.request_session_id else "by a call"
        undone = f", undone {hide.undo_time[:10]}" if hide.undo_time else ""
        print(f"{hide.id}  {display.kind_of(hide).lower()} {hide.create_time[:10]}, {origin}{undone}")
        spans = [span for span in hide.spans if span.text]
        for span in spans[:_SHOWN_SPANS]:
            print(f"  {f'session {span.session_id!r}' if span.session_id else 'a note'}: {span.text!r}")
        if len(spans) > _SHOWN_SPANS:
            print(f"  and {len(spans) - _SHOWN_SPANS:,} more, which --json lists")
        elif not spans:
            print("  It covers no text.")
    return None if found else notes.print("Nothing was hidden.")


def unhide(
    hide_id: Annotated[str, typer.Argument(metavar="ID", help="The hide, as `longtalk hides` lists it.")],
    user_id: UserId = "",
    session_id: OptionalSessionId = None,
    address: Address = None,
) -> None:
    """Undo a hide, so that its text reaches prompts and searches again."""
    _require_holder(user_id, session_id)
    with connect(address) as client:
        _holder(client, user_id, session_id).unhide(hide_id)
    print("The hide is undone. Text that another hide covers stays hidden.")


def undo_command(hide_id: str, user_id: str, session_id: str = "") -> str:
    holder = ["--user", user_id] if user_id else ["--session", session_id]
    return shlex.join(["longtalk", "unhide", hide_id, *holder])


def _require_holder(user_id: str, session_id: str | None) -> None:
    if not (user_id or session_id):
        raise typer.BadParameter("Give --user ID, or --session ID for a session that names no user.")


def _holder(client: Client, user_id: str, session_id: str | None) -> User | Session:
    return client.user(user_id) if user_id else client.session(session_id or "")
