"""What counts as an image. The server checks each one, and an import does so before it stores anything."""

import io
import threading

from longtalk.errors import InvalidRequestError

MAX_IMAGE_BYTES = 20 << 20
MAX_PIXELS = 50_000_000
MAX_IMAGES = 100

_FORMATS = "PNG", "JPEG", "GIF", "WEBP"
_decoding = threading.Lock()
"""One image is decoded at a time, which caps the memory that checks take."""


def checked_size(data: bytes) -> tuple[int, int]:
    """Returns the width and height. Raises InvalidRequestError with words that can follow "the image"."""
    from PIL import Image  # Most commands never need it.

    if len(data) > MAX_IMAGE_BYTES:
        raise InvalidRequestError(f"has {len(data):,} bytes; the limit is {MAX_IMAGE_BYTES:,}")
    try:
        with _decoding, Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (64, 64))  # A JPEG is then decoded at an eighth of its size.
            image.load()
    except Image.DecompressionBombError:
        raise InvalidRequestError(f"has over {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise InvalidRequestError("is damaged, or is no PNG, JPEG, GIF or WebP") from None
    return width, height
