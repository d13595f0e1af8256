"""Lists the items on a path of a session, a page at a time."""

from collections.abc import Iterator
from itertools import islice
from typing import Literal

from pydantic import Field

from longtalk_server.domain.chat import Json
from longtalk_server.errors import NotFoundError
from longtalk_server.gateway.fronts.responses.items import ITEM_ID, stored_items
from longtalk_server.llm.fields import Fields
from longtalk_server.store.log import Log


class ItemPage(Fields):
    limit: int = Field(20, ge=1, le=100)
    order: Literal["asc", "desc"] = "desc"
    after: str = ""


def list_items(log: Log, key: str, leaf: int | None, page: ItemPage) -> Json:
    """Returns one page of items, reading only that page's messages. It is a blocking call."""
    items = list(islice(_items(log, key, leaf, page), page.limit + 1))
    return item_list(items[: page.limit], has_more=len(items) > page.limit)


def item_list(items: list[Json], *, has_more: bool = False) -> Json:
    first, last = (items[0]["id"], items[-1]["id"]) if items else ("", "")
    return {"object": "list", "data": items, "first_id": first, "last_id": last, "has_more": has_more}


def _items(log: Log, key: str, leaf: int | None, page: ItemPage) -> Iterator[Json]:
    path, after, newest_first = log.path(key, leaf), -1, page.order == "desc"
    if skipping := bool(page.after):
        named = ITEM_ID.fullmatch(page.after)
        if not named or (seq := log.message(key, named["message"]).seq) not in path:
            raise NotFoundError(f"There is no item {page.after[:100]!r}.")
        path, after = (log.path(key, seq), -1) if newest_first else (path, seq - 1)
    for message in log.messages(key, path, after=after, newest_first=newest_first):
        for item in stored_items(message)[:: -1 if newest_first else 1]:
            if not skipping:
                yield item
            skipping = skipping and item["id"] != page.after
        skipping = False
