"""A chat of SillyTavern: a header, then a line for each message with its other versions as `swipes`.

The app is made for role-play, so every message is marked as fiction.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from longtalk.transfer.attachments import Attachment
from longtalk.transfer.builder import Builder, Fields
from longtalk.transfer.readers.blocks import Block, text, to_messages
from longtalk.transfer.records import Record
from longtalk.v1 import longtalk_pb2 as pb

_HEADER_KEYS = {"chat_metadata", "user_name", "character_name"}
_OWN_TIME = re.compile(r"(\d{4})-(\d\d?)-(\d\d?) ?@(\d\d?)h ?(\d\d?)m ?(\d\d?)s(?: ?(\d{1,3})ms)?")


def is_line(fields: Fields) -> bool:
    return {"mes", "is_user"} <= fields.keys()


def read_lines(records: Iterable[Record], out: Builder) -> Iterator[pb.Event]:
    last = ""
    for number, record in enumerate(records):
        line = record.value
        if "mes" not in record.fields and _HEADER_KEYS & record.fields.keys():
            continue
        with out.reading(record.place):
            swipes = line.get("swipes") or [None]
            chosen = line.get("swipe_id") if line.get("swipe_id") in range(len(swipes)) else 0
            parent_id, last = last, f"{number}.{chosen}"
            out.link(last, parent_id)
            for index, swipe in enumerate(swipes):
                if swipe or index == chosen:
                    version = _version(line, index, is_chosen=index == chosen)
                    scene = [each | {"fiction": True} for each in _messages(version, str(number))]
                    out.add(scene, f"{number}.{index}", parent_id)
        yield from out.drain()
    out.move_head(last)
    yield from out.drain()


def _version(line: Fields, index: int, *, is_chosen: bool) -> Fields:
    """The line's own fields are those of the chosen swipe, with any edit of it."""
    details = next(iter((line.get("swipe_info") or [])[index:]), None) or {}
    dated = line | {"send_date": details.get("send_date") or line.get("send_date")}
    return dated if is_chosen else dated | {"mes": line["swipes"][index], "extra": details.get("extra")}


def _messages(line: Fields, turn_id: str) -> list[Fields]:
    extra, time = line.get("extra") or {}, _time(line.get("send_date"))
    if calls := extra.get("tool_invocations"):
        return to_messages({"role": "assistant", "time": time}, _tool_blocks(calls), turn_id)
    # `is_system` is also set on messages of the dialogue that the user has hidden from the model.
    is_notice = line.get("is_system") and (extra.get("type") or extra.get("isSmallSys"))
    role = "user" if line["is_user"] else "system" if is_notice else "assistant"
    blocks = [{"type": "thinking", "thinking": extra.get("reasoning")}, text(line["mes"]), *_files(extra)]
    return to_messages({"role": role, "name": line.get("name"), "time": time}, blocks)


def _tool_blocks(calls: list[dict[str, Any]]) -> Iterator[Block]:
    for call in calls:
        yield {
            "type": "tool_use",
            "id": call.get("id"),
            "name": call["name"],
            "input": call.get("parameters"),
        }
    for call in calls:
        yield {"type": "tool_result", "tool_use_id": call.get("id"), "content": call.get("result")}


def _files(extra: dict[str, Any]) -> Iterator[Block]:
    """Older versions have one `image` and one `file`."""
    for each in extra.get("media") or ([{"url": extra["image"]}] if extra.get("image") else ()):
        yield Attachment.of_url(each["url"], is_image=each.get("type", "image") == "image")
    for each in extra.get("files") or ([extra["file"]] if extra.get("file") else ()):
        yield Attachment.of_text(each.get("name") or "", each.get("text"))


def _time(written: object) -> object:
    """Reads the form `2024-6-5 @14h 56m 50s 682ms`. The app's other forms are common ones."""
    if not isinstance(written, str) or not (found := _OWN_TIME.fullmatch(written)):
        return written
    year, month, day, hour, minute, second, ms = map(int, found.groups("0"))
    return datetime(year, month, day, hour, minute, second, 1000 * ms, UTC)
