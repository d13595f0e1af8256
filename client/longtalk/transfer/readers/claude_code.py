"""A transcript of Claude Code, in which each line is a record that names its parent by `parentUuid`.

One reply takes a line for each of its blocks, and the results of parallel calls are siblings. Here a
reply becomes one message, and its results follow it in a chain. Some programs that write
this format name no parents, and their lines are read in order.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from longtalk.transfer.builder import Builder, Fields
from longtalk.transfer.readers.blocks import text, to_messages
from longtalk.transfer.records import Record
from longtalk.v1 import longtalk_pb2 as pb

_NOT_DIALOGUE = ("isSidechain", "isMeta", "isCompactSummary", "isApiErrorMessage")
_ADDED_TEXT = re.compile(
    r"\s*<(system-reminder|local-command-\w+|command-(name|message)|ide_\w+|task-notification|bash-std\w+)>"
    r"|\[Request interrupted by user"
)
"""The program writes these in the user's name."""


def is_line(fields: Fields) -> bool:
    is_turn = fields.get("type") in ("user", "assistant") and isinstance(fields.get("message"), dict)
    return "uuid" in fields and ("parentUuid" in fields or is_turn)


def read_lines(records: Iterable[Record], out: Builder) -> Iterator[pb.Event]:
    chain = _Chain(out)
    for record in records:
        if is_line(record.fields):  # The other lines are titles, snapshots of files and the like.
            chain.add(record)
            yield from out.drain()
    chain.end_reply()
    yield from out.drain()


class _Chain:
    def __init__(self, out: Builder) -> None:
        self._out = out
        self._reply: list[Record] = []
        """The lines of a reply that may have more."""
        self._step: set[str] = set()
        """The ids of the newest reply's lines and of its results. What names one follows them all."""
        self._is_linked = False
        """Whether any line so far has named its parent."""

    def add(self, record: Record) -> None:
        fields, out = record.fields, self._out
        own_id = str(fields["uuid"])
        if own_id in out:  # A resumed session writes some lines again.
            return
        parent_id, blocks = self._parent(fields), []
        self._is_linked |= bool(fields.get("parentUuid"))
        with out.reading(record.place):
            blocks = _blocks(fields)
        is_result = any(block.get("type") == "tool_result" for block in blocks)
        is_more = bool(blocks and self._reply) and _is_same_reply(self._reply[0].fields, fields)
        if blocks and not is_more:
            self.end_reply()
            if not is_result:
                self._end_step()
        out.link(own_id, None if is_result else parent_id)
        if is_reply := bool(blocks) and fields["type"] == "assistant":
            self._reply.append(record)
        elif blocks:
            self._add_turn("user", [record])
        if is_reply or is_result or (self._step and parent_id is None):
            self._step.add(own_id)

    def end_reply(self) -> None:
        if self._reply:
            self._add_turn("assistant", self._reply)
            self._reply = []

    def _end_step(self) -> None:
        for own_id in self._step:
            self._out.link(own_id, None)
        self._step.clear()

    def _parent(self, fields: Fields) -> str | None:
        """Returns None for the head, which also stands in for a parent that the file has lost."""
        if not (parent_id := str(fields.get("parentUuid") or fields.get("logicalParentUuid") or "")):
            # Only in a file of linked lines does null begin anew, as after an edit of the first prompt.
            may_open = fields.get("type") != "assistant" and fields.get("subtype") != "compact_boundary"
            return "" if may_open and self._is_linked and "parentUuid" in fields else None
        return parent_id if parent_id in self._out and parent_id not in self._step else None

    def _add_turn(self, role: str, lines: list[Record]) -> None:
        """The first line's id is already linked to its parent."""
        first, own_id = lines[0], str(lines[0].fields["uuid"])
        with self._out.reading(first.place):
            blocks = [block for line in lines for block in _blocks(line.fields)]
            messages = to_messages({"role": role, "time": first.fields.get("timestamp")}, blocks)
            self._out.add(messages, own_id, own_id)


def _is_same_reply(first: Fields, other: Fields) -> bool:
    reply_id = first["message"].get("id")
    return bool(reply_id) and other["type"] == "assistant" and other["message"].get("id") == reply_id


def _blocks(fields: Fields) -> list[dict[str, Any]]:
    """Returns nothing for a line that is not part of the dialogue."""
    if any(map(fields.get, _NOT_DIALOGUE)):
        return []
    if fields.get("type") in ("user", "assistant") and fields["message"].get("model") != "<synthetic>":
        content = fields["message"]["content"]
    elif fields.get("type") == "attachment" and fields["attachment"].get("type") == "queued_command":
        content = fields["attachment"]["prompt"]  # The user typed it while a reply was under way.
    else:
        return []
    blocks = [text(content)] if isinstance(content, str) else content
    is_users = fields["type"] != "assistant"
    return [block for block in blocks if not (_ADDED_TEXT.match(block.get("text", "")) and is_users)]
