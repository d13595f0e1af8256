"""Images and documents that came with a message. They are read from the export, and never fetched."""

import base64
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from longtalk._images import checked_size
from longtalk.errors import InvalidRequestError
from longtalk.transfer import marks
from longtalk.transfer.sources import READ_ERRORS, Source

_IMAGE_STARTS = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_IMAGE_NAME = re.compile(r"\.(png|jpe?g|gif|webp|heic|avif|bmp|tiff?)\Z", re.IGNORECASE)
_DATA_URL = re.compile(r"data:([^,]{0,200});base64,")


class LeftOutError(Exception):
    """Says why an attachment cannot be part of its message."""


@dataclass(frozen=True, slots=True)
class Attachment:
    name: str
    is_image: bool
    size: int = 0
    read: Callable[[], bytes] | None = None
    """None if the export lacks the content."""

    @classmethod
    def of_text(cls, name: str, text: str | None) -> Self:
        """The text that the app extracted, if the export has it."""
        if not text:
            return cls(name, bool(_IMAGE_NAME.search(name)))
        data = text.encode(errors="replace")
        return cls(name, False, len(data), lambda: data)

    @classmethod
    def of_url(cls, url: str, name: str = "", *, is_image: bool = True) -> Self:
        """Only a `data:` URL holds its content."""
        if not (header := _DATA_URL.match(url)):
            return cls(name or url.partition("?")[0].rpartition("/")[2], is_image)
        size = (len(url) - header.end()) * 3 // 4
        return cls(name or header[1], is_image, size, lambda: base64.b64decode(url[header.end() :]))

    @classmethod
    def of_upload(
        cls, uploads: Mapping[str, Source], key: str, name: str = "", *, is_image: bool = False
    ) -> Self:
        """A file beside the conversations. Its extension there may differ from the one in `key`."""
        name = name or key
        is_image = is_image or bool(_IMAGE_NAME.search(name))
        if source := uploads.get(key) or uploads.get(key.rpartition(".")[0]):
            return cls(name, is_image, source.size, partial(_read, source))
        return cls(name, is_image)

    def mark(self) -> dict[str, Any]:
        return {"type": "text", "text": marks.missing(self.name, is_image=self.is_image)}

    def part(self, text_room: int, image_room: int) -> tuple[dict[str, Any], int]:
        """Returns a part in OpenAI's shape, with its size. The rooms are in bytes. Raises LeftOutError."""
        if self.read is None:
            raise LeftOutError("the export holds no image or text for it")
        too_large = LeftOutError("it would put its message over the size limit")
        if self.size > max(text_room, image_room):
            raise too_large
        try:
            data = self.read()
        except (ValueError, *READ_ERRORS):
            raise LeftOutError("it is damaged") from None
        part: dict[str, Any]
        if kind := next((kind for kind, start in _IMAGE_STARTS.items() if start.match(data)), None):
            try:
                checked_size(data)
            except InvalidRequestError as error:
                raise LeftOutError(f"it {error}") from None
            value, room = f"data:{kind};base64,{base64.b64encode(data).decode()}", image_room
            part = {"type": "image_url", "image_url": {"url": value}}
        elif self.is_image:
            raise LeftOutError("it is not a PNG, JPEG, GIF or WebP")
        else:
            value, room = marks.attached(self.name, _text(data)), text_room
            part = {"type": "text", "text": value}
        if (size := len(value.encode())) > room:
            raise too_large
        return part, size


def _read(source: Source) -> bytes:
    with source.open() as file:
        return file.read(source.size)


def _text(data: bytes) -> str:
    if data.startswith(b"%PDF"):
        raise LeftOutError("the export does not hold the text of this PDF")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise LeftOutError("it is neither an image nor UTF-8 text") from None
