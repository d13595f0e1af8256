"""The page's files, and the contract's calls as JSON for the page to make."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from google.protobuf.json_format import MessageToDict, Parse, ParseError
from google.protobuf.message import Message
from pydantic.alias_generators import to_snake

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.errors import InvalidError, NotFoundError
from longtalk_server.gateway.rpc.body import json_body
from longtalk_server.gateway.rpc.headers import ACROSS_SESSIONS, across_sessions, switch
from longtalk_server.gateway.rpc.service import CONTRACT, Service
from longtalk_server.gateway.rpc.status import status_of

_FILES = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
_RECALLING = ("Chat", "Prepare", "BuildContext", "Search")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


def inspector_routes(service: Service, tenant_of: Callable[[Request], Awaitable[str]]) -> APIRouter:
    router = APIRouter(prefix="/inspector")

    @router.get("/{name:path}")
    async def file(name: str, request: Request) -> Response:
        await tenant_of(request)
        if not (path := _FILES.get(name or "index.html")):
            raise NotFoundError("The inspector has no such file.")
        return FileResponse(path, headers=_HEADERS)

    @router.post("/rpc/{name}")
    async def call(name: str, request: Request) -> Response:
        tenant = await tenant_of(request)
        if not (method := CONTRACT.methods_by_name.get(name)):
            raise NotFoundError("There is no such call.")
        try:
            message = Parse(
                await json_body(request, service.settings.limits.of(tenant)),
                getattr(pb, method.input_type.name)(),
            )
        except (ParseError, UnicodeError):
            raise InvalidError(f"The body is not a {method.input_type.name} as JSON.") from None
        if switch(request.headers, ACROSS_SESSIONS) is not None and name in _RECALLING:
            given = message if name == "Search" else message.options
            given.across_sessions = across_sessions(request.headers, message.user_id, service.settings)
            given.this_session_only = not given.across_sessions
        result = getattr(service, to_snake(name))(tenant, message)
        if method.server_streaming:
            return StreamingResponse(_lines(result), media_type="application/x-ndjson")
        return JSONResponse(_as_json(await result))

    return router


async def _lines(responses: AsyncIterator[Message]) -> AsyncIterator[str]:
    try:
        async for response in responses:
            yield json.dumps(_as_json(response)) + "\n"
    except Exception as error:
        yield json.dumps({"error": {"message": status_of(error).message}}) + "\n"


def _as_json(message: Message) -> dict[str, Any]:
    return MessageToDict(message, always_print_fields_with_no_presence=True)
