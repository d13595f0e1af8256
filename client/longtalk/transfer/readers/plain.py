"""Messages in the shape of OpenAI's or Anthropic's API, ShareGPT, and Longtalk's own export."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.json_format import Parse

from longtalk.transfer.builder import Builder, Fields
from longtalk.transfer.export import as_first_written
from longtalk.transfer.hides import SPANS_KEY, read_spans
from longtalk.transfer.readers import blocks
from longtalk.transfer.records import Record
from longtalk.v1 import longtalk_pb2 as pb

_EVENT_KINDS = {field.name for field in pb.Event.DESCRIPTOR.oneofs_by_name["event"].fields} - {"message"}
_MESSAGE_LISTS = ("messages", "conversations", "conversation", "traj")
_OPENAI_PARTS = ("text", "refusal", "image_url")
_SHAREGPT_ROLES = {
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bard": "assistant",
    "bing": "assistant",
    "observation": "tool",
}


def is_conversation(fields: Fields) -> bool:
    return any(isinstance(fields.get(key), list) for key in _MESSAGE_LISTS)


def is_line(fields: Fields) -> bool:
    return "role" in fields or {"from", "value"} <= fields.keys() or bool(_EVENT_KINDS & fields.keys())


def read_conversation(record: Record, out: Builder) -> Iterator[pb.Event]:
    messages = next(found for key in _MESSAGE_LISTS if isinstance(found := record.fields.get(key), list))
    return read_lines(record.each(messages, "message"), out)


def read_lines(records: Iterable[Record], out: Builder) -> Iterator[pb.Event]:
    count, last_call = 0, ""
    for record in records:
        fields = record.value
        with out.reading(record.place):
            # First, so that a line whose spans are damaged is skipped, and not stored in the clear.
            hidden = read_spans(str(fields["id"]), fields[SPANS_KEY]) if SPANS_KEY in fields else []
            if _EVENT_KINDS & fields.keys():
                encoded = json.dumps(fields, ensure_ascii=False).encode()  # Refuses half a surrogate pair.
                out.add_event(Parse(encoded, pb.Event(), ignore_unknown_fields=True))
            elif "from" in fields and "role" not in fields:
                out.add([_sharegpt(fields, count, last_call)])
            elif "parent_id" in fields:  # Longtalk's own export
                own_id, parent_id = str(fields["id"]), str(fields["parent_id"] or "")
                out.add(_messages(as_first_written(fields)), own_id, parent_id)
            else:
                out.add(_messages(fields))
            out.hides += hidden
        for event in out.drain():
            count, last_call = count + 1, next((call.id for call in event.message.tool_calls), "")
            yield event


def _messages(fields: Fields) -> list[Fields]:
    content = fields.get("content")
    if not isinstance(content, list):
        return [fields]
    if all(part["type"] in _OPENAI_PARTS for part in content):
        return [fields | {"content": list(map(blocks.part, content))}]
    return blocks.to_messages(fields, content)


def _sharegpt(fields: dict[str, Any], position: int, last_call: str) -> Fields:
    """The format has no ids, so a result answers the call before it."""
    speaker, value = fields["from"], fields["value"]
    if speaker == "function_call":
        called = json.loads(value)
        calls = [
            {"id": f"call_{position}_{number}", "function": function}
            for number, function in enumerate(called if isinstance(called, list) else [called])
        ]
        return {"role": "assistant", "tool_calls": calls}
    role = _SHAREGPT_ROLES.get(speaker, speaker)
    return {**fields, "role": role, "content": value, "tool_call_id": last_call if role == "tool" else None}
