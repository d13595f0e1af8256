"""The export format: a line of JSON for each event. It is permanent, and only ever gains keys."""

import json

from google.protobuf.json_format import MessageToDict

from longtalk.messages import status_name, to_openai
from longtalk.v1 import longtalk_pb2 as pb


def export_line(event: pb.Event) -> str:
    """A message has OpenAI's shape, so that other tools read it. Any other event has the contract's."""
    if not event.HasField("message"):
        return json.dumps(MessageToDict(event, preserving_proto_field_name=True), ensure_ascii=False)
    message = event.message
    line = {"id": message.id, "parent_id": message.parent_id or None, **to_openai(message)}
    line |= {"status": status_name(message), "receive_time": message.receive_time}
    if message.HasField("erased_digest"):
        line["erased_digest"] = message.erased_digest
    metadata = dict(sorted(message.metadata.items()))
    optional = {"time": message.time, "metadata": metadata, "fiction": message.fiction}
    return json.dumps(line | {key: value for key, value in optional.items() if value}, ensure_ascii=False)
