"""A turn's events, in the shapes of OpenAI's API."""

import json
import time
from collections.abc import Iterator, Sequence
from uuid import uuid4

from longtalk.messages import openai_shape
from longtalk_server.contracts.coordinator import Finished, Started, TurnEvent
from longtalk_server.contracts.decode import Done, Text
from longtalk_server.domain.chat import ChatMessage, Json, ToolCall
from longtalk_server.gateway.rpc.status import ErrorStatus


class Responder:
    def __init__(self, model: str, *, streams_usage: bool = False) -> None:
        self._head = {"id": f"chatcmpl-{uuid4().hex}", "created": int(time.time()), "model": model}
        self._chunk_head = {**self._head, "object": "chat.completion.chunk"}
        self._streams_usage = streams_usage
        self._calls = 0

    def whole(self, events: Sequence[TurnEvent]) -> Json:
        text = "".join(event.text for event in events if isinstance(event, Text))
        calls = tuple(event for event in events if isinstance(event, ToolCall))
        (done,) = [event.done for event in events if isinstance(event, Finished)]
        message = openai_shape(ChatMessage("assistant", text, tool_calls=calls))
        message |= {"content": None if calls and not text else text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _reason(done)}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(done)}

    def chunks(self, event: TurnEvent) -> Iterator[str]:
        match event:
            case Started():
                yield self._chunk({"role": "assistant", "content": ""})
            case Text(text):
                yield self._chunk({"content": text})
            case ToolCall():
                (call,) = openai_shape(ChatMessage("assistant", "", tool_calls=(event,)))["tool_calls"]
                yield self._chunk({"tool_calls": [{"index": self._calls, **call}]})
                self._calls += 1
            case Finished(done=done):
                yield self._chunk({}, _reason(done))
                if self._streams_usage:
                    yield sse({**self._chunk_head, "choices": [], "usage": _usage(done)})
                yield "data: [DONE]\n\n"

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return sse({**self._chunk_head, "choices": [choice]})


def sse(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"


def error_body(status: ErrorStatus) -> Json:
    kind = "invalid_request_error" if status.http < 500 else "server_error"
    return {
        "error": {"message": status.message, "type": kind, "param": None, "code": status.grpc.name.lower()}
    }


def _reason(done: Done) -> str:
    """OpenAI has no word for a cancelled reply. "length" at least says that it was cut short."""
    return "length" if done.reason == "cancelled" else done.reason


def _usage(done: Done) -> Json:
    return {
        "prompt_tokens": done.prompt_tokens,
        "completion_tokens": done.completion_tokens,
        "total_tokens": done.prompt_tokens + done.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": done.cached_tokens},
    }
