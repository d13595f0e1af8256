"""What a request keeps of the API in which it came.

Inside Longtalk every request has the shape of a chat completion. One that goes on in the API in which it came
is *native*: its parameters are forwarded untranslated, and each message carries the JSON that it was made of.
"""

import msgspec

from longtalk_server.domain.chat import Json
from longtalk_server.settings.sections import Api

NATIVE = "longtalk_native"
"""Of a message: its blocks or items. Of a reply or a call: the fields that the translation lacks."""
ADDED = "longtalk_added"
"""Of a native message: the parts that memory adds to it."""
LOSSY = "longtalk_lossy"
"""Marks a message whose translation lacks something."""
IN_PLACE = "longtalk_in_place"
"""Marks a system message that holds only where it stands, and leaves the prompt with its neighbours."""
MARKERS = frozenset((NATIVE, ADDED, LOSSY, IN_PLACE))
BLOCK = "longtalk_block"
"""Of a translated chunk: a native block that is no call, and whether it is whole."""


class Origin(msgspec.Struct):
    api: Api = "chat"
    is_native: bool = False
    callees: dict[str, Json] = {}
    """For each tool's name inside Longtalk, what its calls are in the client's API."""
    headers: dict[str, str] = {}
    cache_ttl: str = ""
    """The longest life that the client's cache marks ask for."""
    has_uncounted: bool = False
    """A native request has other tokens than its translation, as with a hosted or a deferred tool."""
    shares_key: bool = False
    """Other tenants use the same key at the upstream."""


def origin_of(encoded: str) -> Origin:
    return msgspec.json.decode(encoded, type=Origin) if encoded else Origin()


def unmarked(message: Json) -> Json:
    if MARKERS.isdisjoint(message):
        return message
    return {name: value for name, value in message.items() if name not in MARKERS}
