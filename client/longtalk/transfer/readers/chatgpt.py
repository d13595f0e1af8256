"""ChatGPT's export, in which each conversation is a `mapping` of nodes that name their parents."""

from collections.abc import Iterator
from typing import Any

from longtalk.errors import InvalidRequestError
from longtalk.transfer.attachments import Attachment
from longtalk.transfer.builder import Builder, Fields
from longtalk.transfer.marks import without_widgets
from longtalk.transfer.readers.blocks import Block, text
from longtalk.transfer.readers.tree import read_tree
from longtalk.transfer.records import Record
from longtalk.v1 import longtalk_pb2 as pb


def is_conversation(fields: Fields) -> bool:
    return isinstance(fields.get("mapping"), dict)


def read_conversation(record: Record, out: Builder) -> Iterator[pb.Event]:
    # What a node passes to its children: thoughts that await their reply, and the call that is open.
    thoughts: dict[str, list[str]] = {}
    calls: dict[str, str] = {}

    def add(node: dict[str, Any], node_id: str, parent_id: str) -> None:
        thought, call_id = thoughts.get(parent_id, []), calls.get(parent_id, "")
        message = node.get("message")
        kind = message and message["content"].get("content_type")
        if not message or kind in ("thoughts", "reasoning_recap"):
            steps = message["content"].get("thoughts") or () if message else ()
            thoughts[node_id] = [*thought, *(step.get("content") or step.get("summary") for step in steps)]
            calls[node_id] = call_id
            return
        fields = _message(message, node_id, call_id, out)
        if fields["role"] == "assistant":
            fields["reasoning_content"] = "\n\n".join(filter(None, thought))
        elif fields["role"] != "user" and thought:
            thoughts[node_id] = thought
        if "tool_calls" in fields or fields["role"] == "tool":
            calls[node_id] = node_id if "tool_calls" in fields else call_id
        if fields["role"] != "system" or fields["content"]:  # Each conversation opens with an empty one.
            out.add([fields], node_id, parent_id)

    return read_tree(
        record,
        record.fields["mapping"],
        out,
        parent_key="parent",
        time_of=lambda node: node["message"]["create_time"],
        add=add,
        current=record.fields.get("current_node"),
    )


def _message(message: dict[str, Any], node_id: str, call_id: str, out: Builder) -> Fields:
    author, content = message["author"], message["content"]
    if author["role"] != "tool" and not {"parts", "text", "result"} & content.keys():
        raise InvalidRequestError(
            f"its content of the type {content['content_type']!r} is not part of the dialogue"
        )
    given = content.get("parts") or [content.get("text") or content.get("result") or ""]
    fields = {"role": author["role"], "name": author.get("name"), "time": message.get("create_time")}
    if author["role"] == "assistant" and (tool := message.get("recipient") or "all") != "all":
        arguments = {"input": "".join(map(_text, given))}
        return fields | {"tool_calls": [{"id": node_id, "function": {"name": tool, "arguments": arguments}}]}
    listed = (message.get("metadata") or {}).get("attachments") or ()
    names = {str(each.get("id")): each.get("name") or "" for each in listed}
    parts: list[Block] = []
    for part in given:
        if isinstance(part, dict) and part.get("content_type") == "image_asset_pointer":
            key = part["asset_pointer"].rpartition("/")[2]
            parts.append(Attachment.of_upload(out.uploads, key, names.pop(key, ""), is_image=True))
        elif words := without_widgets(_text(part)):
            parts.append(text(words))
    parts += (Attachment.of_upload(out.uploads, key, name) for key, name in names.items())
    return fields | {"content": parts, "tool_call_id": call_id if author["role"] == "tool" else None}


def _text(part: Any) -> Any:
    """A part is a string, or an object such as the transcript of something that was spoken."""
    return part.get("text", "") if isinstance(part, dict) else part
