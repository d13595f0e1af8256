"""Gemini's activity from Google Takeout: a record for each prompt, newest first, with its reply as HTML."""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime

from longtalk.errors import InvalidRequestError
from longtalk.messages import to_message
from longtalk.transfer.attachments import Attachment
from longtalk.transfer.builder import Builder, Fields
from longtalk.transfer.readers.blocks import Block, text, to_messages
from longtalk.transfer.readers.html_text import html_to_text
from longtalk.transfer.records import Record
from longtalk.v1 import longtalk_pb2 as pb

_UNLINKED = "activity"
_CHAT_LINK = re.compile(r"gemini\.google\.com/(?:[\w/]*/)?(?:app|gem/\w+)/(\w+)")
_ENGLISH_LABEL = re.compile(r"\s*(Prompted|Asked|Said)\s")
_OTHER_LABEL = re.compile(r"[^:：\n]{1,30}(: |：)")

Activity = tuple[str, int, bytes]
"""A record's place, which of its replies belongs to the chat, and the record as compressed JSON."""


def is_line(fields: Fields) -> bool:
    """Takeout writes the activity of Google's other products in the same shape."""
    return "time" in fields and bool(
        re.search("Gemini|Bard", f"{fields.get('header')} {fields.get('products')}")
    )


def chats(records: Iterable[Record]) -> dict[str, list[Activity]]:
    """Groups the records by the chat that they link to, oldest first. The file interleaves chats."""
    found: dict[str, list[tuple[float, Activity]]] = {}
    for record in records:
        if is_line(fields := record.fields) and _prompt(fields) is not None:
            packed = zlib.compress(json.dumps(fields).encode(), 1)
            links = _CHAT_LINK.findall(f"{fields.get('details')} {fields.get('titleUrl')}")
            for index, chat in enumerate(dict.fromkeys(links) or [_UNLINKED]):
                activity = record.place, index if len(set(links)) > 1 else -1, packed
                found.setdefault(chat, []).append((_seconds(fields["time"]), activity))
    return {
        chat: [activity for _, activity in sorted(timed, key=lambda each: each[0], reverse=True)][::-1]
        for chat, timed in found.items()
    }


def read_chat(activities: list[Activity], out: Builder) -> Iterator[pb.Event]:
    for place, index, packed in activities:
        fields = json.loads(zlib.decompress(packed))
        with out.reading(place):
            blocks: list[Block] = [text(_prompt(fields) or ""), *_files(fields, out)]
            out.add(to_messages({"role": "user", "time": fields["time"]}, blocks))
        with out.reading(place):
            replies = [each["html"] for each in fields.get("safeHtmlItem") or ()]
            if reply := html_to_text("".join(replies if index < 0 else replies[index : index + 1])):
                out.add([{"role": "assistant", "time": fields["time"], "content": reply}])
        yield from out.drain()


def _seconds(time: object) -> float:
    """A record whose time cannot be read is reported when its turn comes."""
    try:
        return datetime.fromisoformat(to_message({"role": "user", "time": time}).time).timestamp()
    except (InvalidRequestError, ValueError):
        return 0


def _prompt(fields: Fields) -> str | None:
    """Takes off the title's label, which is in the account's language. Returns None for other activity."""
    title = str(fields.get("title") or "")
    is_english = fields.get("header") in ("Gemini Apps", "Bard")
    if label := _ENGLISH_LABEL.match(title) or (None if is_english else _OTHER_LABEL.match(title)):
        return title[label.end() :]
    return title if fields.get("safeHtmlItem") else None


def _files(fields: Fields, out: Builder) -> Iterator[Attachment]:
    """`subtitles` gives each stored file the name that it was uploaded with."""
    names = {each.get("url"): each.get("name", "").lstrip("- ") for each in fields.get("subtitles") or ()}
    given = [*(fields.get("attachedFiles") or ()), fields.get("imageFile")]
    for key in dict.fromkeys(each["name"] if isinstance(each, dict) else each for each in given if each):
        yield Attachment.of_upload(out.uploads, key, names.get(key, ""))
