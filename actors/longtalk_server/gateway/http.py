"""The HTTP routes: health, metrics, the vendors' APIs, MCP and the inspector."""

import asyncio

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from longtalk_server.errors import LongtalkError, NotFoundError
from longtalk_server.gateway.fronts.chat.routes import chat_routes
from longtalk_server.gateway.fronts.messages.reply import anthropic_error
from longtalk_server.gateway.fronts.messages.routes import messages_routes
from longtalk_server.gateway.fronts.responses.conversations import conversation_routes
from longtalk_server.gateway.fronts.responses.routes import responses_routes
from longtalk_server.gateway.fronts.serving import Front, openai_error
from longtalk_server.gateway.fronts.sharing import has_servers_key
from longtalk_server.gateway.fronts.turns import Turns
from longtalk_server.gateway.inspector.pages import page_routes
from longtalk_server.gateway.inspector.routes import inspector_routes
from longtalk_server.gateway.mcp import mcp_routes
from longtalk_server.gateway.rpc.access import authorization_of, check_host
from longtalk_server.gateway.rpc.service import Service


def build_http(service: Service) -> FastAPI:
    app = FastAPI(title="Longtalk", openapi_url=None)

    async def tenant_of(request: Request) -> str:
        action = f"{request.method} {request.scope['route'].path_format}"
        tenant = await service.access.tenant(authorization_of(request.headers), action)
        if service.access.is_open:
            check_host(request.headers, service.settings)
        service.limits.admit(tenant, int(request.headers.get("content-length", 0)))
        request.state.settings = own = service.tenants.of(tenant)  # They hold for the whole request.
        request.state.shares_key = service.access.has_several_tenants and has_servers_key(
            own, service.settings
        )
        return tenant

    @app.exception_handler(Exception)
    @app.exception_handler(LongtalkError)
    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            error = NotFoundError(f"There is no route {request.method} {request.url.path[:100]}.")
        status = service.counted_failure(error)
        is_anthropic = request.url.path.startswith("/v1/messages") or "anthropic-version" in request.headers
        body = anthropic_error(status) if is_anthropic else openai_error(status)
        return JSONResponse(body, status.http, status.http_headers)

    @app.exception_handler(ClientDisconnect)
    async def let_go(request: Request, error: Exception) -> Response:
        """It is no failure of the server's, and nobody reads the status. This one is nginx's for the case."""
        return Response(status_code=499)

    @app.get("/")
    async def home() -> Response:
        return RedirectResponse("inspector/")

    @app.get("/healthz")
    async def healthz() -> Response:
        return (
            PlainTextResponse("ok\n") if await service.is_ready() else PlainTextResponse("not ready\n", 503)
        )

    @app.get("/metrics")
    async def metrics() -> Response:
        text = await asyncio.to_thread(service.metrics.render, is_ready=await service.is_ready())
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    front = Front(service, Turns(service), tenant_of)
    for routes in chat_routes, responses_routes, conversation_routes, messages_routes:
        app.include_router(routes(front))
    app.include_router(page_routes(service.store, tenant_of))
    app.include_router(inspector_routes(service, tenant_of))
    app.include_router(mcp_routes(service, tenant_of))
    return app
