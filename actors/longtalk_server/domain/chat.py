"""A prompt as a model receives it, and the way its size is measured."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text, exactly as the model wrote it."""


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str = ""
    parameters: str = "{}"
    """A JSON Schema, as text."""


@dataclass(frozen=True, slots=True)
class Instructions:
    """A request's configuration. It leads the prompt, and is never mined for memory."""

    system: str = ""
    tools: tuple[Tool, ...] = ()


@dataclass(frozen=True, slots=True)
class ChatMessage:
    role: Role
    content: str
    name: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""


class TokenCounter(Protocol):
    """Sizes in the serving model's tokens.

    A rendered prompt is never longer than `count_frame` plus `count_message` of each message.
    """

    def count(self, text: str) -> int: ...

    def count_message(self, message: ChatMessage) -> int:
        """The content, name and tool calls, with the template's marks around them."""

    def count_frame(self, tools: tuple[Tool, ...]) -> int:
        """What the template adds once: tool definitions, a default system prompt, the reply's opening."""


Json = dict[str, Any]
