"""Each call on the memory of a user, written once as data. `User` and `AsyncUser` carry them out."""

from collections.abc import Iterable
from uuid import uuid4

from longtalk._calls import Call, Listing, Scope
from longtalk.v1 import longtalk_pb2 as pb


def users() -> Listing[pb.UserInfo]:
    return Listing("ListUsers", pb.ListUsersRequest(page_size=1000), lambda page: page.users)


def profile_pages(user_id: str, *, include_values: bool) -> Listing[pb.GetProfileResponse]:
    request = pb.GetProfileRequest(user_id=user_id, include_values=include_values, page_size=1000)
    return Listing("GetProfile", request, lambda page: [page])


def whole_profile(pages: Iterable[pb.GetProfileResponse]) -> pb.GetProfileResponse:
    """An item comes once, even if it moved to a later page while the pages were being read."""
    items: dict[str, pb.ProfileItem] = {}
    pending = 0
    for page in pages:
        items |= {item.id: item for item in page.items}
        pending = max(pending, page.pending_sessions)
    return pb.GetProfileResponse(items=items.values(), pending_sessions=pending)


def search(user_id: str, query: str, *, limit: int = 10, keywords_only: bool = False) -> Call[list[pb.Hit]]:
    """Passages from the user's notes and from all their sessions that are not private, best first."""
    request = pb.SearchUserRequest(user_id=user_id, query=query, limit=limit, keywords_only=keywords_only)
    return Call("SearchUser", request, lambda response: list(response.hits))


def remember(
    user_id: str, text: str, *, corrects: str = "", request_id: str = "", timezone: str = ""
) -> Call[str]:
    """Adds an item to the profile, or corrects the one with that id. Returns the item's id."""
    request = pb.RememberRequest(
        user_id=user_id, request_id=request_id or uuid4().hex, text=text, item_id=corrects, timezone=timezone
    )
    return Call("Remember", request, lambda response: response.item_id)


def forget(user_id: str, item_id: str, *, request_id: str = "") -> Call[pb.ForgetResponse]:
    """Hides the item from the profile, prompts and searches. The log keeps it until it is erased.

    The response has the `hide_id` that undoes it, and the `similar` items, which stay.
    """
    request = pb.ForgetRequest(user_id=user_id, request_id=request_id or uuid4().hex, item_id=item_id)
    return Call("Forget", request)


def holder_of(scope: Scope) -> Scope:
    """Whose hides apply to a session: its user's, or its own if it names none."""
    return {"user_id": scope["user_id"]} if scope["user_id"] else scope


def hide_pieces(holder: Scope) -> Listing[pb.Hide]:
    return Listing("ListHides", pb.ListHidesRequest(**holder, page_size=1000), lambda page: page.hides)


def whole_hides(pieces: Iterable[pb.Hide]) -> list[pb.Hide]:
    """Joins each hide that went on across pages."""
    hides: dict[str, pb.Hide] = {}
    for piece in pieces:
        if (begun := hides.setdefault(piece.id, piece)) is not piece:
            begun.spans.extend(piece.spans)
    return list(hides.values())


def unhide(holder: Scope, hide_id: str) -> Call[None]:
    return Call("Unhide", pb.UnhideRequest(**holder, hide_id=hide_id), lambda _: None)


def erase_note(user_id: str, message_id: str) -> Call[pb.EraseResponse]:
    """Erases what one call of `remember` stored. Its id is in `notes`, or among a receipt's `echoes`."""
    return Call(
        "Erase",
        pb.EraseRequest(target=pb.ERASE_TARGET_MESSAGE, user_id=user_id, notes=True, message_id=message_id),
    )


def notes(user_id: str) -> Listing[pb.Event]:
    request = pb.ListEventsRequest(user_id=user_id, notes=True, page_size=1000)
    return Listing("ListEvents", request, lambda page: page.events)
