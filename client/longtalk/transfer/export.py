"""The export format: a line of JSON for each event. It is permanent, and only ever gains keys."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.json_format import MessageToDict

from longtalk._zones import UNKNOWN_ZONE
from longtalk.messages import status_name, to_openai
from longtalk.transfer.hides import SPANS_KEY
from longtalk.v1 import longtalk_pb2 as pb


def export_line(event: pb.Event, hidden: Sequence[Mapping[str, Any]] = ()) -> str:
    """`hidden` is what `hidden_spans` gives for the event."""
    return json.dumps(_fields(event) | ({SPANS_KEY: hidden} if hidden else {}), ensure_ascii=False)


def _fields(event: pb.Event) -> dict[str, Any]:
    """A message has OpenAI's shape, so that other tools read it. Any other event has the contract's."""
    if not event.HasField("message"):
        return MessageToDict(event, preserving_proto_field_name=True)
    message = event.message
    line = {"id": message.id, "parent_id": message.parent_id or None, **to_openai(message)}
    line |= {"status": status_name(message), "receive_time": message.receive_time}
    if message.HasField("erased_digest"):
        line["erased_digest"] = message.erased_digest
    metadata = dict(sorted(message.metadata.items()))
    optional = {"time": message.time, "timezone": message.timezone, "metadata": metadata}
    line |= {"fiction": message.fiction} if message.HasField("fiction") else {}
    return line | {key: value for key, value in optional.items() if value}


def as_first_written(line: Mapping[str, Any]) -> dict[str, Any]:
    """Returns an exported message with a `time`, since the server that imports it receives it anew."""
    if line.get("time"):
        return dict(line)
    return {**line, "time": line.get("receive_time"), "timezone": line.get("timezone") or UNKNOWN_ZONE}
