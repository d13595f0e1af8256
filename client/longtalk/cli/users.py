"""The commands that show and change what is remembered of a user."""

from typing import Annotated

import typer

from longtalk.cli import display
from longtalk.cli.common import Address, AsJson, UserId, connect, named_user, notes
from longtalk.v1 import longtalk_pb2 as pb


def users(address: Address = None) -> None:
    """List the users: id, number of sessions, and time of the last change."""
    with connect(address) as client:
        for user in client.users():
            print(user.user_id, user.session_count, user.update_time, sep="\t")


def profile(
    user_id: UserId = "",
    address: Address = None,
    values: Annotated[
        bool, typer.Option("--values", help="Also list the values and decisions of the user's projects.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what is known of a user from all their sessions, with the sources."""
    user_id = named_user(user_id)
    with connect(address) as client:
        known = client.user(user_id).profile(include_values=values)
    if as_json:
        return display.print_json(known)
    for item in known.items:
        display.out.print(item.text, style="bold", soft_wrap=True)
        print(f"  {item.kind}, item {item.id}")
        for said in item.history:
            print(f"  {display.source(said)}" + (f": {said.text}" if len(item.history) > 1 else ""))
    if not known.items:
        notes.print(f"The profile of {user_id!r} is empty.")
    return display.warn_of_pending(known)


def search(
    query: Annotated[str, typer.Argument(help="A question, or some words.")],
    user_id: UserId = "",
    address: Address = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=100, help="The most results.")] = 10,
    keywords_only: Annotated[
        bool, typer.Option("--keywords-only", help="Match words alone, and leave meaning out.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Search a user's notes, and all their sessions that are not private."""
    user_id = named_user(user_id)
    with connect(address) as client:
        hits = client.user(user_id).search(query, limit=limit, keywords_only=keywords_only)
    if as_json:
        return display.print_json(pb.SearchUserResponse(hits=hits))
    for hit in hits:
        display.out.print(hit.text, style="bold", soft_wrap=True)
        print(f"  {hit.role}, {display.source(hit)}" + (f", item {hit.item_id}" if hit.item_id else ""))
        for revision in hit.revisions:
            print(f"  later: {revision}")
    return None if hits else notes.print("Nothing was found.")


def remember(
    text: Annotated[str, typer.Argument(help="A sentence in the user's own voice.")],
    user_id: UserId = "",
    address: Address = None,
    corrects: Annotated[
        str | None, typer.Option(metavar="ITEM", help="The id of the item that it corrects.")
    ] = None,
) -> None:
    """Add an item to a user's profile, or correct one, and print the item's id."""
    user_id = named_user(user_id)
    if corrects == "":
        raise typer.BadParameter("The id is empty.", param_hint="--corrects")
    with connect(address) as client:
        print(client.user(user_id).remember(text, corrects=corrects or ""))
