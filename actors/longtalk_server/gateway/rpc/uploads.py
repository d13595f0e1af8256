"""Checks an image that a request brings, and gives it the name under which it is stored."""

import base64
import re
import threading

from cachetools import LRUCache, cached

from longtalk._images import checked_size
from longtalk.errors import InvalidRequestError
from longtalk_server.domain.images import STORED, hash_of_image
from longtalk_server.errors import InvalidError, TooLargeError

MAX_URL_CHARS = 8_192

_HEADER = re.compile(r"data:image/[\w.+-]{1,32}(?:;[\w.=-]{1,32}){0,2};base64,", re.ASCII)


def name_of(url: str, place: str) -> str:
    """Returns the name for a `data:` URL. Any other URL stays as it is, and is never fetched."""
    if url.startswith(STORED):
        raise InvalidError(f"{place} has an image URL of the scheme that Longtalk keeps for itself.")
    if url[:5].lower() != "data:":
        if len(url) > MAX_URL_CHARS:
            raise TooLargeError(f"{place} has an image URL of over {MAX_URL_CHARS:,} characters.")
        return url
    if not (header := _HEADER.match(url)):
        raise InvalidError(f"{place} has a URL that does not begin like an image's: data:image/png;base64,")
    try:
        return _checked(hash_of_image(url), url[header.end() :])
    except InvalidRequestError as error:
        raise InvalidError(f"An image of {place} {error}.") from None
    except ValueError:
        raise InvalidError(f"An image of {place} is not valid base64.") from None


@cached(LRUCache(10_000), key=lambda digest, _: digest, lock=threading.Lock())
def _checked(digest: str, data: str) -> str:
    """The result is kept, since a client may send its images again with every turn."""
    width, height = checked_size(base64.b64decode(data))
    return f"{STORED}{digest}:{width}x{height}"
