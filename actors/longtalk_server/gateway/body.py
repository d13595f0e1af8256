from fastapi import Request

from longtalk_server.errors import InvalidError, TooLargeError
from longtalk_server.gateway.inbound import MAX_REQUEST_BYTES


async def json_body(request: Request) -> bytes:
    """Refuses an oversized body without reading all of it."""
    # A page on another site cannot send this type unasked, so it cannot make a browser write here.
    if "origin" in request.headers and not request.headers.get("content-type", "").startswith(
        "application/json"
    ):
        raise InvalidError("The Content-Type must be application/json.")
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_REQUEST_BYTES:
            raise TooLargeError(f"The body is over {MAX_REQUEST_BYTES:,} bytes.")
    return bytes(body)
