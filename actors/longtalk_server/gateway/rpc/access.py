"""Who is calling. The tenant comes from the API key, and never from a field of the request."""

import asyncio
import base64
import math
import time
from contextlib import suppress

from longtalk_server.errors import UnauthenticatedError
from longtalk_server.store.keys import Key, Keys, hash_of

DEFAULT_TENANT = "default"
REFRESH_S = 2.0
"""A new or a revoked key takes effect within this time."""


class Access:
    """Until the store has its first key, a server that needs none serves everyone as the default tenant."""

    def __init__(self, keys: Keys, *, needs_keys: bool) -> None:
        self._needs_keys = needs_keys
        self._keys = keys
        self._by_hash: dict[str, Key] = {}
        self._read_at = -math.inf

    @property
    def is_open(self) -> bool:
        return not (self._by_hash or self._needs_keys)

    async def tenant(self, authorization: str) -> str:
        if time.monotonic() - self._read_at > REFRESH_S:
            self._by_hash = {key.hash: key for key in await asyncio.to_thread(self._keys.all)}
            self._read_at = time.monotonic()
        if self.is_open:
            return DEFAULT_TENANT
        key = self._by_hash.get(hash_of(_secret(authorization)))
        if key is None or key.revoked:
            raise UnauthenticatedError("A valid API key is required, as `authorization: Bearer KEY`.")
        return key.tenant


def _secret(authorization: str) -> str:
    """A browser sends the key by Basic authentication, in whichever of its two boxes the user typed it."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            name, _, password = base64.b64decode(credentials).decode().partition(":")
            return (password or name).strip()
    return credentials.strip()
