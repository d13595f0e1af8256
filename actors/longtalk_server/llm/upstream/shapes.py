"""Writes a prompt's messages in OpenAI's shape, with their images."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from longtalk.messages import openai_shape
from longtalk_server.domain.chat import ChatMessage, Json
from longtalk_server.domain.images import Picture

_FROM_TOOLS = "[Images that the tools returned]"


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(image: Picture) -> Json:
    return {"type": "image_url", "image_url": {"url": image.url}}


def image_parts(message: Json) -> list[Json]:
    content = message.get("content")
    return [part for part in content if part.get("type") == "image_url"] if isinstance(content, list) else []


def shape(message: ChatMessage) -> Json:
    """Recalled images come before the text, and the message's own after it."""
    if not message.images:
        return openai_shape(message)
    quoted, own = (
        [image_part(each) for each in message.images if each.is_quoted == kind] for kind in (True, False)
    )
    text = [text_part(message.content)] if message.content else []
    return openai_shape(message) | {"content": [*quoted, *text, *own]}


def without_tools_images(messages: Iterable[Json]) -> Iterator[Json]:
    """Moves the images of tools' results to a user's message after them, where servers take images."""
    for is_result, run in groupby(messages, key=lambda message: message["role"] == "tool"):
        moved = list[Json]()
        for message in run:
            if is_result and (images := image_parts(message)):
                moved += images
                text = "\n".join(part["text"] for part in message["content"] if "text" in part)
                message = message | {"content": text or "[Image]"}
            yield message
        if moved:
            yield {"role": "user", "content": [text_part(_FROM_TOOLS), *moved]}
