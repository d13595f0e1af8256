"""The released import path of the types in docs/decode.md's example."""

from longtalk_server.contracts.decode import Context, Done, Gap, Generation, Sampling, Text
from longtalk_server.domain.chat import ToolCall

__all__ = ["Context", "Done", "Gap", "Generation", "Sampling", "Text", "ToolCall"]
