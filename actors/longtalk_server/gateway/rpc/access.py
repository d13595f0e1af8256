"""Who is calling, and whether they may. The tenant comes from the API key, and never from the request."""

import asyncio
import base64
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address

from longtalk._channel import is_loopback
from longtalk_server.errors import ForbiddenError, InvalidError, UnauthenticatedError
from longtalk_server.gateway.scopes import SCOPES, allows
from longtalk_server.settings import Settings
from longtalk_server.store.tenants.keys import ID_CHARS, Key, Keys, hash_of

DEFAULT_TENANT = "default"
REFRESH_S = 2.0
"""A new or a revoked key takes effect within this time."""
_CONTAINERS_HOSTS = ("host.docker.internal", "host.containers.internal")


class Access:
    """Until the store has its first key, a server that needs none serves everyone as the default tenant."""

    def __init__(self, keys: Keys, *, needs_keys: bool) -> None:
        self._needs_keys = needs_keys
        self._keys = keys
        self._by_id: dict[str, Key] = {}
        self._read_at = -math.inf
        self.has_several_tenants = False

    @property
    def is_open(self) -> bool:
        return not (self._by_id or self._needs_keys)

    async def tenant(self, authorization: str, action: str) -> str:
        """Returns the key's tenant, if the key may do the action, which is named as in `SCOPES`."""
        if time.monotonic() - self._read_at > REFRESH_S:
            self._by_id = {key.id: key for key in await asyncio.to_thread(self._keys.all)}
            self.has_several_tenants = len({k.tenant for k in self._by_id.values() if not k.revoked}) > 1
            self._read_at = time.monotonic()
        if self.is_open:
            return DEFAULT_TENANT
        secret = _secret(authorization)
        key = self._by_id.get(secret[:ID_CHARS])
        if key is None or key.revoked or key.hash != hash_of(secret, key.scope):
            raise UnauthenticatedError("A valid API key is required, as `authorization: Bearer KEY`.")
        if not allows(key.scope, action):
            needed = SCOPES.get(action, "admin")
            raise ForbiddenError(f"{action} needs a key with the scope {needed}. This one has {key.scope}.")
        return key.tenant


def authorization_of(headers: Mapping[str, str]) -> str:
    """Anthropic's clients send the key in a header of their own."""
    return headers.get("authorization") or f"Bearer {headers.get('x-api-key', '')}"


def check_host(headers: Mapping[str, str], settings: Settings) -> None:
    """Guards a server without keys. A site that points its own name here could have a browser read from it.

    A browser's GET need not carry an Origin. But a server that was opened to the network is called by names
    that it cannot know, so unless the operator lists them, only a request with an Origin is checked there.
    """
    if not (settings.host.is_loopback or settings.allowed_hosts or "origin" in headers):
        return
    name = re.sub(r":\d*$", "", headers.get("host", "localhost")).lower().removesuffix(".")
    with suppress(ValueError):
        ip_address(name.strip("[]"))  # No site can point an address elsewhere.
        return
    if not (is_loopback(name) or name in (*_CONTAINERS_HOSTS, *map(str.lower, settings.allowed_hosts))):
        raise InvalidError(
            f"Without API keys, this server does not answer to the name {name[:100]!r}. "
            "Call it as localhost, or add the name to allowed_hosts."
        )


def _secret(authorization: str) -> str:
    """A browser sends the key by Basic authentication, in whichever of its two boxes the user typed it."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            name, _, password = base64.b64decode(credentials).decode().partition(":")
            return (password or name).strip()
    return credentials.strip()
