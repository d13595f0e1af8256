"""The HTTP routes: health, metrics, OpenAI's API, MCP and the inspector."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from contextlib import aclosing
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from longtalk_server.contracts.coordinator import TurnEvent
from longtalk_server.errors import InvalidError, LongtalkError, NotFoundError, UnavailableError
from longtalk_server.gateway.inspector.routes import inspector_routes
from longtalk_server.gateway.mcp import mcp_routes
from longtalk_server.gateway.openai.completions import Completions
from longtalk_server.gateway.openai.request import read_completion
from longtalk_server.gateway.openai.response import Responder, error_body, sse
from longtalk_server.gateway.rpc.body import json_body
from longtalk_server.gateway.rpc.service import Service
from longtalk_server.gateway.rpc.status import ErrorStatus, status_of

T = TypeVar("T")

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")


def build_http(service: Service) -> FastAPI:
    app = FastAPI(title="Longtalk", openapi_url=None)
    completions = Completions(service)

    async def tenant_of(request: Request) -> str:
        tenant = await service.access.tenant(request.headers.get("authorization", ""))
        # A site can point its own name at 127.0.0.1, and so have a browser read from a server without keys.
        if (
            service.access.is_open
            and "origin" in request.headers
            and request.url.hostname not in _LOOPBACK_NAMES
        ):
            raise InvalidError("Without API keys, a browser must call this server as localhost.")
        service.limits.admit(tenant, int(request.headers.get("content-length", 0)))
        return tenant

    def counted_status(error: Exception) -> ErrorStatus:
        status = status_of(error)
        service.metrics.errors.labels(status.grpc.name).inc()
        return status

    @app.exception_handler(Exception)
    @app.exception_handler(LongtalkError)
    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            error = NotFoundError(f"There is no route {request.method} {request.url.path[:100]}.")
        status = counted_status(error)
        challenge = {"WWW-Authenticate": 'Basic realm="Longtalk"'} if status.http == 401 else None
        return JSONResponse(error_body(status), status.http, challenge)

    @app.get("/")
    async def home() -> Response:
        return RedirectResponse("inspector/")

    @app.get("/healthz")
    async def healthz() -> Response:
        return (
            PlainTextResponse("ok\n") if await service.is_ready() else PlainTextResponse("not ready\n", 503)
        )

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(service.metrics.render(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/v1/models")
    async def models(request: Request) -> Response:
        await tenant_of(request)
        model = {"id": service.settings.model, "object": "model", "created": 0, "owned_by": "longtalk"}
        return JSONResponse({"object": "list", "data": [model]})

    @app.post("/v1/chat/completions")
    async def chat_completions(request: Request) -> Response:
        tenant = await tenant_of(request)
        asked = await asyncio.to_thread(
            read_completion, await json_body(request, service.settings.limits.of(tenant)), service.settings
        )
        events = completions.run(tenant, request.headers, asked)
        responder = Responder(asked.model, streams_usage=asked.streams_usage)
        # A stream's status goes out with its first token, so that a failure before that gets a true one.
        opening = await _while_connected(request, _take(events, 2 if asked.stream else None))
        if not asked.stream:
            return JSONResponse(responder.whole(opening))

        async def chunks() -> AsyncIterator[str]:
            async with aclosing(events):
                try:
                    yield "".join(chunk for event in opening for chunk in responder.chunks(event))
                    async for event in events:
                        yield "".join(responder.chunks(event))
                except Exception as error:
                    yield sse(error_body(counted_status(error)))

        return StreamingResponse(
            chunks(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"}
        )

    app.include_router(inspector_routes(service, tenant_of))
    app.include_router(mcp_routes(service, tenant_of))
    return app


async def _take(events: AsyncGenerator[TurnEvent, None], count: int | None) -> list[TurnEvent]:
    taken = []
    async for event in events:
        taken.append(event)
        if len(taken) == count:
            break
    return taken


async def _while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancels the work if the client goes away. The body must have been read."""
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise UnavailableError("The client went away.")
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
