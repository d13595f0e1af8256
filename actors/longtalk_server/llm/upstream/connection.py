"""Posts to an upstream and reads its events. For each token, aiohttp takes far less time than httpx."""

import io
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx
from yarl import URL

from longtalk_server.llm.upstream.discovery import is_local, own_headers
from longtalk_server.settings.sections import RemoteSettings

_CONNECT_S = 10
_KEPT_S = 4
"""How long an idle connection is kept. Many servers close theirs after five seconds."""
_HEADER_BYTES = 1 << 16


class UpstreamConnections:
    def __init__(self, url: str, settings: RemoteSettings) -> None:
        self._url, self._proxy = URL(str(httpx.URL(url)), encoded=True), _proxy_for(url)
        self._headers = own_headers(url, settings)

    def post(
        self, route: str, body: bytes, headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        url = self._url.with_path(f"{self._url.raw_path.rstrip('/')}/{route}", encoded=True, keep_query=True)
        headers = self._headers({"content-type": "application/json", **headers})
        return self._session.post(
            url, data=io.BytesIO(body), headers=headers, proxy=self._proxy, allow_redirects=False
        )

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """It trusts the same certificates as the calls that are made with httpx."""
        trusted = httpx.create_ssl_context() if self._url.scheme == "https" else True
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trusted, keepalive_timeout=_KEPT_S),
            cookie_jar=aiohttp.CookieJar(unsafe=True),  # A balancer's cookie counts under an address too.
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_S),
            max_field_size=_HEADER_BYTES,
        )


def _proxy_for(url: str) -> str | None:
    whole, proxies = httpx.URL(url), getproxies()
    proxy = proxies.get(whole.scheme) or proxies.get("all")
    if not proxy or is_local(url) or proxy_bypass(whole.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def event_data(stream: aiohttp.StreamReader) -> AsyncIterator[str]:
    """Yields each server-sent event's data. Lines end only at a line feed, since a reply may hold U+2028."""
    rest, broken = b"", None
    while not (broken or stream.at_eof()):
        try:
            received = await stream.readany()
        except aiohttp.ClientError as error:
            # What came just before the break may finish the reply, and no public call returns it.
            received, broken = stream._read_nowait(-1), error
        *lines, rest = (rest + received).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()):
                yield data.decode(errors="replace")
    if broken:
        raise broken
