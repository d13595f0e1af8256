"""When to try a call again, and how a repeated stream continues the one that broke."""

import random

import grpc

from longtalk.errors import from_rpc
from longtalk.v1 import longtalk_pb2 as pb

ChatEvent = pb.Started | pb.TextDelta | pb.ToolCall | pb.Finished


class Backoff:
    def __init__(self, patience_s: float) -> None:
        """Only the pauses use up patience, so that a long reply can break twice and still finish."""
        self._patience_s = patience_s
        self._delay_s = 0.1

    def after(self, failure: grpc.RpcError) -> float:
        """The seconds to wait before the next try. Raises the typed error if there should be none."""
        error = from_rpc(failure)
        if not error.retryable or self._patience_s <= 0:
            raise error from None
        self._delay_s = min(2 * self._delay_s, 3)
        pause_s = random.uniform(self._delay_s / 2, self._delay_s)
        self._patience_s -= pause_s
        return pause_s


class Resume:
    """Every try streams the reply from its start. This lets through only what is new."""

    def __init__(self) -> None:
        self._reply_id = ""
        self._chars = self._calls = 0
        self._skip_chars = self._skip_calls = 0

    def fresh(self, response: pb.ChatResponse) -> ChatEvent | None:
        match response.WhichOneof("event"):
            case "started" if response.started.message_id == self._reply_id:
                self._skip_chars, self._skip_calls = self._chars, self._calls
            case "started":
                self._reply_id = response.started.message_id
                self._chars = self._calls = self._skip_chars = self._skip_calls = 0
                return response.started
            case "delta":
                text = response.delta.text[self._skip_chars :]
                self._skip_chars -= len(response.delta.text) - len(text)
                self._chars += len(text)
                return pb.TextDelta(text=text) if text else None
            case "tool_call" if self._skip_calls:
                self._skip_calls -= 1
            case "tool_call":
                self._calls += 1
                return response.tool_call
            case "finished":
                return response.finished
        return None
