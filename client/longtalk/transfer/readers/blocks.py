"""Content blocks in the shape of Anthropic's API, in which one turn holds thinking, calls and results."""

from collections.abc import Iterable
from typing import Any

from longtalk.transfer.attachments import Attachment
from longtalk.transfer.builder import Fields

Block = dict[str, Any] | Attachment

_TEXTS = ("text", "input_text", "output_text", "voice_note")
_UNREADABLE = ("redacted_thinking", "token_budget", "flag")


def text(value: str) -> dict[str, Any]:
    return {"type": "text", "text": value}


def to_messages(turn: Fields, blocks: Iterable[Block], turn_id: str = "") -> list[Fields]:
    """Cuts a turn at each tool's result. `turn` has the role, the time and any other fields.

    A call without an id gets one from `turn_id`, and a result without one answers the oldest open call.
    """
    messages: list[Fields] = []
    open_calls: list[str] = []

    def current() -> Fields:
        if not messages or messages[-1].get("tool_call_id") is not None:
            messages.append(turn | {"content": []})
        return messages[-1]

    for number, block in enumerate(blocks):
        kind = "" if isinstance(block, Attachment) else block["type"]
        if isinstance(block, Attachment):
            current()["content"].append(block)
        elif kind == "thinking":
            if thought := block.get("thinking"):
                earlier = current().get("reasoning_content")
                current()["reasoning_content"] = f"{earlier}\n\n{thought}" if earlier else thought
        elif kind.endswith("tool_use"):
            open_calls.append(block.get("id") or f"call_{turn_id}_{number}")
            function = {"name": block["name"], "arguments": block.get("input") or {}}
            calls = current().get("tool_calls") or []
            current()["tool_calls"] = [*calls, {"id": open_calls[-1], "function": function}]
        elif kind.endswith("tool_result"):
            call_id = block.get("tool_use_id") or next(iter(open_calls), "")
            open_calls = [each for each in open_calls if each != call_id]
            result = _result(block.get("content"))
            messages.append(turn | {"role": "tool", "name": None, "tool_call_id": call_id, "content": result})
        elif kind not in _UNREADABLE and (kind not in _TEXTS or (block.get("text") or "").strip()):
            current()["content"].append(part(block))
    return messages or [turn | {"content": []}]


def part(block: dict[str, Any]) -> Block:
    """Returns a part in OpenAI's shape, or else an attachment."""
    kind, source = block["type"], block.get("source") or {}
    if kind in _TEXTS or isinstance(block.get("text"), str):
        return text(block.get("text") or "")
    if kind == "image_url" and block[kind]["url"].startswith("data:"):
        return Attachment.of_url(block[kind]["url"])
    if kind in ("image_url", "refusal"):
        return block
    if kind == "input_image":
        return Attachment.of_url(block.get("image_url") or "")
    if kind == "file":
        file = block[kind]
        return Attachment.of_url(file.get("file_data") or "", file.get("filename") or kind, is_image=False)
    name = block.get("title") or source.get("media_type") or source.get("url") or kind
    if source.get("type") == "base64":
        return Attachment.of_url(f"data:;base64,{source['data']}", name, is_image=kind == "image")
    if source.get("type") == "text":
        return Attachment.of_text(name, source["data"])
    return Attachment(name, is_image=kind == "image")


def _result(content: Any) -> list[Block]:
    if content is None or isinstance(content, str):
        return [text(content or "")]
    return [_result_part(each) for each in (content if isinstance(content, list) else [content])]


def _result_part(block: dict[str, Any]) -> Block:
    if block["type"] in (*_TEXTS, "image", "image_url", "input_image", "document"):
        return part(block)
    shown = (block.get(key) for key in ("title", "name", "tool_name", "url", "text", "stdout", "error_code"))
    return text("\n".join(each for each in shown if isinstance(each, str) and each))
