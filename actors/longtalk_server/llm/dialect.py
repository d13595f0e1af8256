"""Fits messages to what a chat template understands, so that nothing is silently left out."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from jinja2 import TemplateError

from longtalk.messages import openai_shape
from longtalk_server.domain.chat import ChatMessage, Json, Tool, ToolCall

Render = Callable[[list[Json], list[Json]], str]

CALL_OPEN, CALL_CLOSE = "<tool_call>", "</tool_call>"
_TOOL_GUIDE = (
    "You can call these tools:\n{}\n"
    f'To call one, write {CALL_OPEN}{{{{"name": ..., "arguments": {{{{...}}}}}}}}{CALL_CLOSE}'
)
_RESULT = (
    "The tool{} has run, and returned:\n{}\n\n"
    "Now tell me the answer in plain words, unless you need another tool."
)
"""A tool's result as a user's message. Given the result alone, a small model often repeats its call."""


@dataclass(frozen=True, slots=True)
class Dialect:
    """What a template shows by itself. Whatever it does not is rewritten as plain text."""

    system: bool = True
    """A leading system message."""
    any_order: bool = True
    """Roles that do not alternate, and system messages after the first."""
    names: bool = True
    tools: bool = True
    """Definitions, calls and results."""

    @classmethod
    def probe(cls, render: Render) -> Self:
        """Learns the dialect by rendering marker words and seeing which come through."""

        def shows(markers: str, messages: list[ChatMessage], tools: tuple[Tool, ...] = ()) -> bool:
            try:
                text = render(*cls().translate(messages, tools))
            except (TemplateError, TypeError, ValueError):
                return False
            return all(f"mark{letter}" in text for letter in markers)

        system, user = ChatMessage("system", "markA"), ChatMessage("user", "markB")
        reply = ChatMessage("assistant", "markC")
        call = ChatMessage("assistant", "", tool_calls=(ToolCall("call00001", "markD", '{"a": "markE"}'),))
        result = ChatMessage("tool", "markF", "markD", tool_call_id="call00001")
        aside = ChatMessage("system", "markD")
        jumbles = [system, reply, reply, user, user, aside, user], [reply, aside, system, user]
        return cls(
            system=shows("AB", [system, user]),
            any_order=all(shows("ABCD", jumble) for jumble in jumbles),
            names=shows("A", [replace(user, name="markA")]),
            tools=shows("DEFG", [user, call, result], (Tool("markG", "A tool."),)),
        )

    def with_fallback(self) -> list[Self]:
        """Returns this dialect, then one with tools as text, since templates refuse some tool use."""
        return [self, replace(self, tools=False)] if self.tools else [self]

    def translate(
        self, messages: Sequence[ChatMessage], tools: tuple[Tool, ...]
    ) -> tuple[list[Json], list[Json]]:
        """The `messages` and `tools` that the template takes."""
        definitions = [tool_definition(tool) for tool in tools]
        if not self.tools:
            messages = _with_tool_guide([_tools_as_text(message) for message in messages], definitions)
            definitions = []
        if not self.names:
            messages = [_name_as_text(message) for message in messages]
        if not self.any_order:
            messages = alternate(messages, keep_system=self.system)
        return [openai_shape(replace(each, extra=""), _parse_object) for each in messages], definitions


def _parse_object(text: str, key: str = "input") -> Json:
    """Templates expect an object. Anything else that a model wrote is still shown, under `key`."""
    try:
        value = json.loads(text or "{}")
    except (ValueError, RecursionError):
        value = text
    return value if isinstance(value, dict) else {key: value}


def tool_definition(tool: Tool) -> Json:
    parameters = _parse_object(tool.parameters, "description")
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _function(call: ToolCall) -> Json:
    return {"name": call.name, "arguments": _parse_object(call.arguments)}


def _tools_as_text(message: ChatMessage) -> ChatMessage:
    if message.role == "tool":
        return ChatMessage("user", _RESULT.format(f" {message.name}".rstrip(), message.content))
    if not message.tool_calls:
        return message
    calls = [json.dumps(_function(call), ensure_ascii=False) for call in message.tool_calls]
    lines = [message.content, *(CALL_OPEN + call + CALL_CLOSE for call in calls)]
    return ChatMessage(message.role, "\n".join(filter(None, lines)), message.name)


def _with_tool_guide(messages: list[ChatMessage], definitions: list[Json]) -> list[ChatMessage]:
    if not definitions:
        return messages
    listing = "\n".join(json.dumps(definition["function"], ensure_ascii=False) for definition in definitions)
    guide = ChatMessage("system", _TOOL_GUIDE.format(listing))
    at = 1 if messages[0].role == "system" else 0
    return [*messages[:at], guide, *messages[at:]]


def _name_as_text(message: ChatMessage) -> ChatMessage:
    if not message.name or message.role == "tool":
        return message
    return replace(message, name="", content=f"{message.name}: {message.content}")


def alternate(messages: Sequence[ChatMessage], *, keep_system: bool) -> list[ChatMessage]:
    """At most one system message, then user and assistant by turns, starting with the user."""
    merged: list[ChatMessage] = []
    for message in messages:
        at_head = not merged or merged[-1].role == "system"
        if message.role == "system" and not (keep_system and at_head):
            message = replace(message, role="user")
        if message.role == "assistant" and at_head:
            merged.append(ChatMessage("user", ""))
        if merged and merged[-1].role == message.role != "tool" and not merged[-1].tool_calls:
            before = merged.pop()
            message = replace(
                message,
                content=f"{before.content}\n\n{message.content}",
                images=before.images + message.images,
            )
        merged.append(message)
    return merged
