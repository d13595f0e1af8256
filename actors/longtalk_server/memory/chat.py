"""The released import path of the message types that the engine takes."""

from longtalk_server.domain.chat import ChatMessage, Tool, ToolCall

__all__ = ["ChatMessage", "Tool", "ToolCall"]
