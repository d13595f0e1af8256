"""Translates between the Responses API's items and chat messages."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from longtalk_server.domain.chat import Json
from longtalk_server.domain.events import Message
from longtalk_server.domain.images import STORED, Picture
from longtalk_server.gateway.fronts.blocks import Block
from longtalk_server.gateway.fronts.fields import refused, validated
from longtalk_server.llm.fields import Fields
from longtalk_server.llm.upstream.shapes import text_part

ITEM_ID = re.compile(r"[a-z]+_(?P<message>[0-9a-f]{32})_\d+")
"""An item's id holds its message's id, and its index within that message."""

_Parts = Annotated[
    list[Json],
    BeforeValidator(
        lambda value: [{"type": "input_text", "text": value}] if isinstance(value, str) else value
    ),
]


class _MessageItem(Fields):
    role: Literal["user", "assistant", "system", "developer"]
    content: _Parts


class _ReasoningItem(Fields):
    content: list[Json] = []
    summary: list[Json] = []


class _CallItem(Fields):
    call_id: str
    name: str
    arguments: str = Field(validation_alias=AliasChoices("arguments", "input"))


class _OutputItem(Fields):
    call_id: str
    output: _Parts


def to_messages(
    items: Sequence[Json], field: str, reasoning_field: str, look_up: Callable[[str], Json]
) -> list[Json]:
    """Joins the items of one reply into one message. `look_up` finds the item that a reference names."""
    messages: list[Json] = []

    def reply() -> Json:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        return messages[-1]

    for at, item in enumerate(items):
        place = f"{field}.{at}"
        if item.get("type") == "item_reference" or not (
            item.get("type") or item.get("role") or "id" not in item
        ):
            item = look_up(str(item.get("id")))
        match item.get("type") or "message":
            case "message":
                said = validated(_MessageItem, item, place)
                if said.role == "assistant":
                    reply()["content"] += _text(said.content, f"{place}.content", "")
                else:  # Many servers and templates know no developer.
                    role = "user" if said.role == "user" else "system"
                    messages.append({"role": role, "content": _content(said.content, f"{place}.content")})
            case "reasoning":
                thought = validated(_ReasoningItem, item, place)
                if text := _text(thought.content or thought.summary, place, ""):
                    reply()[reasoning_field] = reply().get(reasoning_field, "") + text
            case "function_call" | "custom_tool_call" as kind:
                call = validated(_CallItem, item, place)
                tag, written = ("function", "arguments") if kind == "function_call" else ("custom", "input")
                shape = {"id": call.call_id, "type": tag, tag: {"name": call.name, written: call.arguments}}
                reply().setdefault("tool_calls", []).append(shape)
            case "function_call_output" | "custom_tool_call_output":
                result = validated(_OutputItem, item, place)
                content = _content(result.output, f"{place}.output")
                messages.append({"role": "tool", "tool_call_id": result.call_id, "content": content})
            case kind:
                raise refused(
                    place, f"{place} has the type {str(kind)[:64]!r}, which Longtalk does not take."
                )
    return messages


def _content(parts: Sequence[Json], place: str) -> str | list[Json]:
    def translated(part: Json) -> Json:
        match part:
            case {"type": "input_image", "image_url": str(url)}:
                detail = {"detail": part["detail"]} if part.get("detail") else {}
                return {"type": "image_url", "image_url": {"url": url, **detail}}
        return text_part(_text([part], place, ""))

    has_images = any(part.get("type") == "input_image" for part in parts)
    return list(map(translated, parts)) if has_images else _text(parts, place, "\n")


def _text(parts: Sequence[Json], place: str, separator: str) -> str:
    texts = []
    for at, part in enumerate(parts):
        if not isinstance(text := part.get("text", part.get("refusal")), str):
            kind = str(part.get("type"))[:64]
            raise refused(
                place,
                f"{place}.{at} has the type {kind!r}, and Longtalk takes only text, and images by their URL.",
            )
        texts.append(text)
    return separator.join(texts)


def part_of(block: Block, text: str, *, summarised: bool) -> Json:
    match block.kind:
        case "reasoning":
            return {"type": "summary_text" if summarised else "reasoning_text", "text": text}
        case "refusal":
            return {"type": "refusal", "refusal": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def item_of(message_id: str, block: Block, status: str = "completed", *, summarised: bool = False) -> Json:
    """Returns a block as an output item, which is still empty if it is in progress.

    A client that asked for a summary of the reasoning gets all of it in the summary's place.
    """
    suffix, call = f"{message_id}_{block.index}", block.call
    text = "" if status == "in_progress" else block.text
    parts = [part_of(block, text, summarised=summarised)] if text else []
    if block.kind == "reasoning":
        shown = {"summary": parts} if summarised else {"summary": [], "content": parts}
        return {"type": "reasoning", "id": f"rs_{suffix}", **shown}
    if block.kind != "call":
        return {
            "type": "message",
            "id": f"msg_{suffix}",
            "role": "assistant",
            "content": parts,
            "status": status,
        }
    called = {"call_id": call.id, "name": call.name, "status": status}
    if call.custom:
        return {"type": "custom_tool_call", "id": f"ctc_{suffix}", "input": text, **called}
    return {"type": "function_call", "id": f"fc_{suffix}", "arguments": text, **called}


def _image_item(image: Picture) -> Json:
    """Like OpenAI, a listing leaves an image's bytes out."""
    is_stored = image.url.startswith(STORED)
    return {"type": "input_image", "detail": "auto", "image_url": None if is_stored else image.url}


def stored_items(message: Message, *, summarised: bool = False, is_refusal: bool = False) -> list[Json]:
    """Returns the items of a message in the log. One that was erased or has failed has none."""
    if message.status in ("erased", "failed"):
        return []
    if message.role == "tool":
        result = {"call_id": message.tool_call_id, "output": message.text, "status": "completed"}
        return [{"type": "function_call_output", "id": f"fco_{message.id}_0", **result}]
    if message.role != "assistant":
        texts = [{"type": "input_text", "text": message.text}] if message.text or not message.images else []
        said = {"role": message.role, "content": [*texts, *map(_image_item, message.images)]}
        return [{"type": "message", "id": f"msg_{message.id}_0", **said, "status": "completed"}]
    blocks = [Block("reasoning", 0, message.reasoning)] if message.reasoning else []
    if message.text:
        blocks.append(Block("refusal" if is_refusal else "text", len(blocks), message.text))
    blocks += [Block("call", at, c.arguments, c) for at, c in enumerate(message.tool_calls, len(blocks))]
    return [item_of(message.id, block, summarised=summarised) for block in blocks]
