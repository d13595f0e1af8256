"""Reads tool calls in the formats that models write.

transformers has a parser too, but only for a model that ships a description of its format.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from longtalk_server.domain.chat import Json, Tool
from longtalk_server.llm.dialect import CALL_CLOSE, CALL_OPEN

_HARMONY_OPENINGS = tuple(
    f"{start}{rest}"
    for start in ("<|start|>assistant", "")
    for rest in (" to=functions.", "<|channel|>commentary to=functions.")
)
OPENINGS = (CALL_OPEN, "[TOOL_CALLS]", "<|python_tag|>", "<|tool_call>", "<function=", *_HARMONY_OPENINGS)
BARE_OPENING = '{"name"'
"""Llama may begin a reply with a call that has no mark."""
_XML_MARKS = ("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")
_HARMONY_MARKS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>")
MARKS = (*OPENINGS, CALL_CLOSE, "[ARGS]", "[CALL_ID]", "<tool_call|>", '<|"|>', *_XML_MARKS, *_HARMONY_MARKS)
"""The control tokens that calls are written with."""

_AROUND = (CALL_OPEN, CALL_CLOSE, "[TOOL_CALLS]", "<|python_tag|>", "<|tool_call>", "<|start|>assistant")
_BETWEEN = re.compile(rf"(?:{'|'.join(map(re.escape, _AROUND))}|[\s\[\],;])*")
_NAME = r"(?P<name>[\w.-]+)"
_NAME_THEN_JSON = re.compile(
    rf"(?:(?:<\|channel\|>commentary )?to=functions\.)?{_NAME}"
    r"(?:(?:\[CALL_ID\]\w+)?\[ARGS\]|[^{]{0,64}?<\|message\|>)\s*"
)
_QWEN = re.compile(rf"<function={_NAME}>(?P<body>.*?)</function>", re.DOTALL)
_QWEN_PAIR = re.compile(r"<parameter=([^<>]+)>\n?(.*?)\n?(?:</parameter>|\Z)", re.DOTALL)
_GLM = re.compile(rf"{_NAME}\s*(?P<body>(?:<arg_key>.*?)?)</tool_call>", re.DOTALL)
_GLM_PAIR = re.compile(r"<arg_key>([^<]*)</arg_key>\s*<arg_value>(.*?)(?:</arg_value>|\Z)", re.DOTALL)
_GEMMA = re.compile(rf"call:{_NAME}(?P<body>\{{.*?\}})<tool_call\|>", re.DOTALL)
_GEMMA_TEXT_OR_KEY = re.compile(r'<\|"\|>(.*?)<\|"\|>|(?<=[{,])\s*([^\s{}\[\],:<"]+)(?=\s*:)', re.DOTALL)

_Read = tuple[str, Any, int]
"""A call's name and arguments, and where it ends."""


def read_calls(text: str, tools: tuple[Tool, ...]) -> list[tuple[str, Json]]:
    """Returns names and arguments, or nothing unless the text is all well-formed calls of these tools."""
    by_name = {tool.name: tool for tool in tools}
    with suppress(ValueError, LookupError, RecursionError):
        calls = list(_calls(text, by_name))
        if all(name in by_name and isinstance(arguments, dict) for name, arguments in calls):
            return calls
    return []


def _calls(text: str, tools: dict[str, Tool]) -> Iterator[tuple[str, Any]]:
    while text := text[len(between[0]) if (between := _BETWEEN.match(text)) else 0 :]:
        name, arguments, end = _first_call(text, tools)
        yield name, arguments
        text = text[end:]


def _first_call(text: str, tools: dict[str, Tool]) -> _Read:
    decode: Callable[[str, int], tuple[Any, int]] = json.JSONDecoder().raw_decode
    if call := _GEMMA.match(text):
        body = _GEMMA_TEXT_OR_KEY.sub(lambda found: json.dumps(found[2] or found[1]), call["body"])
        return call["name"], json.loads(body), call.end()
    for whole, pair in (_QWEN, _QWEN_PAIR), (_GLM, _GLM_PAIR):
        if call := whole.match(text):
            arguments = {
                key: _typed(value, tools[call["name"]], key) for key, value in pair.findall(call["body"])
            }
            return call["name"], arguments, call.end()
    if call := _NAME_THEN_JSON.match(text):  # Mistral's and gpt-oss's
        return call["name"], *decode(text, call.end())
    value, end = decode(text, 0)
    match value:
        case {"name": str(name), "arguments": arguments} | {"name": str(name), "parameters": arguments}:
            return name, arguments, end
    raise ValueError("This is no call.")


def _typed(text: str, tool: Tool, key: str) -> Any:
    """A text and a number look alike in these formats, so the tool's schema tells them apart."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        schema = json.loads(tool.parameters).get("properties", {}).get(key, {})
        kinds = [each.get("type") for each in (schema, *schema.get("anyOf", ()))]
        if "string" not in json.dumps(kinds) or (text == "null" and "null" in json.dumps(kinds)):
            return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    return text
