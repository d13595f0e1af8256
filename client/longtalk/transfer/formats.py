"""The formats that `longtalk import` reads. Each record's keys say which one it is in."""

import json
from pathlib import Path
from typing import Any

from google.protobuf.json_format import ParseDict

from longtalk.errors import InvalidRequestError
from longtalk.transfer.conversation import Conversation
from longtalk.transfer.records import Record, read_records
from longtalk.v1 import longtalk_pb2 as pb

_EVENT_KINDS = {field.name for field in pb.Event.DESCRIPTOR.oneofs_by_name["event"].fields} - {"message"}
_MESSAGE_LISTS = ("messages", "conversations", "conversation", "traj")
_SHAREGPT_ROLES = {
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bard": "assistant",
    "bing": "assistant",
    "observation": "tool",
}


def read_conversations(file: Path) -> list[Conversation]:
    """Reads the whole file first, so that a broken one stores nothing."""
    loose = Conversation()
    whole = []
    for record in read_records(file):
        fields = record.value if isinstance(record.value, dict) else {}
        name = str(fields.get("conversation_id") or fields.get("id", ""))
        if isinstance(fields.get("mapping"), dict):
            whole.append(_chatgpt(record, Conversation(name)))
        elif key := next((key for key in _MESSAGE_LISTS if isinstance(fields.get(key), list)), None):
            whole.append(conversation := Conversation(name))
            for message in record.each(fields[key], "message"):
                _message(message, conversation)
        else:
            _message(record, loose)
    found = [loose, *whole] if loose.events or loose.skipped else whole
    if not any(conversation.events for conversation in found):
        causes = [cause for conversation in found for cause in conversation.skipped]
        raise InvalidRequestError(
            f"{file} holds no message." + (f" The first problem is at {causes[0]}." if causes else "")
        )
    return found


def _message(record: Record, conversation: Conversation) -> None:
    fields = record.value
    with conversation.reading(record.place):
        if _EVENT_KINDS & fields.keys():
            conversation.add_event(ParseDict(fields, pb.Event(), ignore_unknown_fields=True))
        elif "from" in fields and "role" not in fields:
            conversation.add(_sharegpt(fields, conversation))
        elif "parent_id" in fields:  # Longtalk's own export
            timed = {"time": fields.get("receive_time"), **fields}
            conversation.add(timed, str(fields["id"]), str(fields["parent_id"] or ""))
        else:
            conversation.add(fields)


def _sharegpt(fields: dict[str, Any], conversation: Conversation) -> dict[str, Any]:
    """The format has no ids, so a result answers the call before it."""
    speaker, value = fields["from"], fields["value"]
    if speaker == "function_call":
        called = json.loads(value)
        calls = [
            {"id": f"call_{len(conversation.events)}_{number}", "function": function}
            for number, function in enumerate(called if isinstance(called, list) else [called])
        ]
        return {"role": "assistant", "tool_calls": calls}
    role = _SHAREGPT_ROLES.get(speaker, speaker)
    asked = conversation.events[-1].message.tool_calls if role == "tool" and conversation.events else ()
    return {**fields, "role": role, "content": value, "tool_call_id": asked[0].id if asked else None}


def _chatgpt(record: Record, conversation: Conversation) -> Conversation:
    nodes = record.value["mapping"]
    children: dict[str, list[str]] = {}
    for node_id, node in nodes.items():
        parent = node.get("parent") if isinstance(node, dict) else None
        children.setdefault(parent if isinstance(parent, str) and parent in nodes else "", []).append(node_id)
    # Depth first, with the call that a tool's message would answer.
    stack = [(node_id, "", "") for node_id in reversed(children.get("", []))]
    reached = set()
    while stack:
        node_id, parent_id, call_id = stack.pop()
        reached.add(node_id)
        conversation.link(node_id, parent_id)
        with conversation.reading(f"{record.place}, node {node_id}"):
            if message := nodes[node_id].get("message"):
                fields = _chatgpt_message(message, node_id, call_id)
                call_id = node_id if "tool_calls" in fields else call_id if fields["role"] == "tool" else ""
                conversation.add(fields, node_id, parent_id)
        stack += [(child, node_id, call_id) for child in reversed(children.get(node_id, []))]
    conversation.skipped += [
        f"{record.place}, node {lost}: it descends from no root" for lost in nodes if lost not in reached
    ]
    if current := record.value.get("current_node"):
        with conversation.reading(f"{record.place}, current_node"):
            conversation.add_event(pb.Event(head_moved=pb.HeadMoved(message_id=current)))
    return conversation


def _chatgpt_message(message: dict[str, Any], node_id: str, call_id: str) -> dict[str, Any]:
    author, content = message["author"], message["content"]
    parts: list[dict[str, Any]] = [
        {"type": "image_url", "image_url": {"url": part["asset_pointer"]}}
        if isinstance(part, dict) and part.get("content_type") == "image_asset_pointer"
        else {"type": "text", "text": part.get("text", "") if isinstance(part, dict) else part}
        for part in content.get("parts") or [content.get("text") or content.get("result") or ""]
    ]
    if author["role"] != "tool" and not {"parts", "text", "result"} & content.keys():
        raise InvalidRequestError(
            f"its content of the type {content['content_type']!r} is not part of the dialogue"
        )
    fields = {"role": author["role"], "name": author.get("name"), "time": message.get("create_time")}
    if author["role"] == "assistant" and (tool := message.get("recipient") or "all") != "all":
        arguments = {"input": "".join(part.get("text", "") for part in parts)}
        return fields | {"tool_calls": [{"id": node_id, "function": {"name": tool, "arguments": arguments}}]}
    return fields | {"content": parts, "tool_call_id": call_id if author["role"] == "tool" else None}
