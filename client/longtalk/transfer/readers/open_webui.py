"""Open WebUI's export, in which each chat has a `history` of messages that name their parents.

A reply keeps its thinking and its calls as items under `output`. Older versions write them into its
text, as `<details>` elements.
"""

import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from longtalk.transfer.attachments import Attachment
from longtalk.transfer.builder import Builder, Fields
from longtalk.transfer.readers import plain
from longtalk.transfer.readers.blocks import Block, text, to_messages
from longtalk.transfer.readers.tree import read_tree
from longtalk.transfer.records import Record
from longtalk.v1 import longtalk_pb2 as pb

_EMBEDDED = re.compile(
    r'<details type="(?P<kind>reasoning|tool_calls)"(?P<attributes>[^<>]*)>\s*(<summary>[^<]*</summary>)?'
    r"(?P<body>(?:[^<]++|<(?!/?details\b))*+)</details>"
    r"|\A\s*<think>(?P<thought>.*?)</think>"
    r"|!\[(?P<name>[^\[\]]*)\]\((?P<url>data:[^()\s]*)\)",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r'\b(\w+)="([^"]*)"')
_QUOTING = re.compile(r"^> ?", re.MULTILINE)


def is_conversation(fields: Fields) -> bool:
    chat = _chat(fields)
    return bool(_nodes(chat)) or (chat is not fields and isinstance(chat.get("messages"), list))


def read_conversation(record: Record, out: Builder) -> Iterator[pb.Event]:
    chat = _chat(record.fields)
    if not (nodes := _nodes(chat)):
        return plain.read_lines(record.each(chat["messages"], "message"), out)

    def add(node: dict[str, Any], node_id: str, parent_id: str) -> None:
        status = "failed" if node.get("error") else "complete"
        turn = {"role": node["role"], "time": node.get("timestamp"), "status": status}
        said = [block for item in node.get("output") or () for block in _item(item)]
        blocks = [*(said or _embedded(node.get("content") or "")), *map(_file, node.get("files") or ())]
        out.add(to_messages(turn, blocks, node_id), node_id, parent_id)

    return read_tree(
        record,
        nodes,
        out,
        parent_key="parentId",
        time_of=lambda node: node["timestamp"],
        add=add,
        current=chat["history"].get("currentId"),
    )


def _chat(fields: Fields) -> Fields:
    """The first versions exported a chat without the wrapper that names its owner."""
    return chat if isinstance(chat := fields.get("chat"), dict) else fields


def _nodes(chat: Fields) -> dict[str, Any]:
    nodes = history.get("messages") if isinstance(history := chat.get("history"), dict) else None
    return nodes if isinstance(nodes, dict) else {}


def _item(item: dict[str, Any]) -> Iterator[Block]:
    match item.get("type"):
        case "message":
            yield from _embedded(_joined(item.get("content")))
        case "reasoning":
            yield {"type": "thinking", "thinking": _joined(item.get("summary") or item.get("content"))}
        case "function_call":
            yield _call(item.get("call_id"), item["name"], item.get("arguments"))
        case "function_call_output":
            yield _result(item.get("call_id"), item.get("output"))
        case "open_webui:code_interpreter":
            output = item.get("output") or ""
            yield _call(item.get("id"), "code_interpreter", {"code": item.get("code")})
            yield _result(item.get("id"), output if isinstance(output, str) else _as_json(output))


def _embedded(content: str | list[Block]) -> Iterator[Block]:
    if isinstance(content, list):
        yield from content
        return
    end = 0
    for found in _EMBEDDED.finditer(content):
        yield text(content[end : found.start()].strip())
        end = found.end()
        if found["url"]:
            yield Attachment.of_url(found["url"], found["name"])
        elif found["kind"] == "tool_calls":
            given = {name: _unwrapped(value) for name, value in _ATTRIBUTE.findall(found["attributes"])}
            yield _call(given.get("id"), given.get("name") or "tool", given.get("arguments"))
            if given.get("done") == "true":
                yield _result(given.get("id"), given.get("result") or _unwrapped(found["body"].strip()))
        else:
            thought = found["thought"] or _QUOTING.sub("", html.unescape(found["body"] or ""))
            yield {"type": "thinking", "thinking": thought.strip()}
    yield text(content[end:].strip() if end else content)


def _file(file: dict[str, Any]) -> Attachment:
    name = file.get("name") or ""
    if file.get("type") == "image" or str(file.get("content_type")).startswith("image/"):
        return Attachment.of_url(file.get("url") or "", name)
    extracted = ((file.get("file") or {}).get("data") or {}).get("content")
    return Attachment.of_text(name, extracted or file.get("content"))


def _call(call_id: str | None, name: str, arguments: object) -> Block:
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def _result(call_id: str | None, content: object) -> Block:
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def _joined(parts: list[dict[str, Any]] | None) -> str:
    return "".join(part.get("text") or "" for part in parts or ())


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _unwrapped(escaped: str) -> str:
    """A string is written as JSON, and that is escaped for HTML."""
    value = html.unescape(escaped)
    with suppress(ValueError):
        return str(json.loads(value)) if value.startswith('"') else value
    return value
