"""Claude's export, in which each conversation has a list of `chat_messages`."""

from collections.abc import Iterator
from typing import Any

from longtalk.transfer.attachments import Attachment
from longtalk.transfer.builder import Builder, Fields
from longtalk.transfer.readers.blocks import Block, text, to_messages
from longtalk.transfer.readers.tree import read_tree
from longtalk.transfer.records import Record
from longtalk.v1 import longtalk_pb2 as pb

_PARENT = "parent_message_uuid"


def is_conversation(fields: Fields) -> bool:
    return isinstance(fields.get("chat_messages"), list)


def read_conversation(record: Record, out: Builder) -> Iterator[pb.Event]:
    nodes: dict[str, Any] = {}
    last = ""
    for number, message in enumerate(record.each(record.fields["chat_messages"], "message"), 1):
        # Older exports name no parents, and list the messages in order.
        node = message.fields | {_PARENT: message.fields.get(_PARENT) or last}
        nodes[last := str(node.get("uuid") or number)] = node

    def add(node: dict[str, Any], node_id: str, parent_id: str) -> None:
        turn = {"role": node["sender"], "time": node.get("created_at")}
        out.add(to_messages(turn, _blocks(node), node_id), node_id, parent_id)

    return read_tree(
        record,
        nodes,
        out,
        parent_key=_PARENT,
        time_of=lambda node: node["created_at"],
        add=add,
        current=record.fields.get("current_leaf_message_uuid") or last,
    )


def _blocks(message: dict[str, Any]) -> Iterator[Block]:
    """`text` repeats `content` with placeholders for the tools, so it serves only where that is missing."""
    yield from message.get("content") or [text(message.get("text") or "")]
    extracted = message.get("attachments") or ()
    for each in extracted:
        yield Attachment.of_text(each.get("file_name") or "pasted text", each.get("extracted_content"))
    names = {each.get("file_name") for each in extracted}
    for each in message.get("files_v2") or message.get("files") or ():
        if each.get("file_name") not in names:
            yield Attachment.of_text(each.get("file_name") or "", None)
