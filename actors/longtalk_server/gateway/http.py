"""The HTTP routes."""

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from longtalk_server.gateway.service import Service


def build_http(service: Service) -> FastAPI:
    app = FastAPI(title="Longtalk", openapi_url=None)

    @app.get("/healthz")
    async def healthz() -> Response:
        return (
            PlainTextResponse("ok\n") if await service.is_ready() else PlainTextResponse("not ready\n", 503)
        )

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(service.metrics.render(), media_type=CONTENT_TYPE_LATEST)

    return app
