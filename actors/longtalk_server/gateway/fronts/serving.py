"""Sends a turn as an HTTP response, whole or as server-sent events, in any front's shapes."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from fastapi import Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.requests import ClientDisconnect

from longtalk_server.contracts.coordinator import Finished, Started, TurnEvent
from longtalk_server.contracts.decode import Unread
from longtalk_server.domain.chat import Json
from longtalk_server.gateway.fronts.clients import caller_of
from longtalk_server.gateway.fronts.completion import Completion
from longtalk_server.gateway.fronts.fields import read_object
from longtalk_server.gateway.fronts.sharing import refuse_stored
from longtalk_server.gateway.fronts.turns import Turns, placement_of
from longtalk_server.gateway.pauses import with_pauses
from longtalk_server.gateway.rpc.service import Service
from longtalk_server.gateway.rpc.status import ErrorStatus
from longtalk_server.gateway.web.body import json_body

T = TypeVar("T")


class ReplyWriter(Protocol):
    """Writes one reply in a front's shapes."""

    def take(self, event: TurnEvent) -> Iterator[Json]:
        """Takes in the turn's next event, and yields the stream's events for it."""

    def keep_alive(self) -> Iterator[Json]:
        """Yields the API's own event for a pause, if it has one. Some clients' timers ignore a comment."""

    def whole(self) -> Json:
        """Returns the reply, once the turn has finished."""

    def failure(self, status: ErrorStatus) -> Iterator[Json]:
        """Yields the events that end a stream which has failed."""


@dataclass(frozen=True, slots=True)
class Front:
    """What the routes of every front work with."""

    service: Service
    turns: Turns
    tenant_of: Callable[[Request], Awaitable[str]]

    async def fields_of(self, request: Request, tenant: str) -> Json:
        request.state.body = content = await json_body(request, self.service.limits.of(tenant))
        fields = await self.service.threads.run(tenant, read_object, content or b"{}")
        if request.state.shares_key:
            await self.service.threads.run(tenant, refuse_stored, fields)
        return fields

    async def turn(self, request: Request, tenant: str, asked: Completion) -> AsyncGenerator[TurnEvent, None]:
        """Returns the turn, in the session that the headers name."""
        service, headers = self.service, request.headers
        place = await service.threads.run(tenant, placement_of, service.store, tenant, headers, asked)
        if place and caller_of(headers).purpose == "compaction":  # The last step's results come only in this.
            await self.turns.record(headers, asked.ask.drafts[:-1], place)
            place = None
        return self.turns.run(tenant, request, asked, place)

    async def respond(
        self,
        request: Request,
        turn: AsyncGenerator[TurnEvent, None],
        writer: ReplyWriter,
        *,
        stream: bool,
        terminator: str = "",
    ) -> Response:
        # A stream's status waits for its first token or pause, so that a failure before that gets a true one.
        events = with_pauses(turn) if stream else turn
        opening = await _while_connected(request, _opening(events, to_the_end=not stream))
        if not stream:
            for event in filter(None, opening):
                list(writer.take(event))
            degraded = opening[-1].degraded if isinstance(opening[-1], Finished) else ()
            return JSONResponse(
                writer.whole(), headers={"X-Longtalk-Degraded": ", ".join(degraded)} if degraded else None
            )

        def written(event: TurnEvent | None) -> str:
            if event is None:
                return "".join(map(_sse, writer.keep_alive())) or ": keep-alive\n\n"
            return "".join(map(_sse, writer.take(event)))

        async def lines() -> AsyncIterator[str]:
            async with aclosing(events):
                try:
                    yield "".join(map(written, opening))
                    async for event in events:
                        yield written(event)
                    yield terminator
                except Exception as error:
                    yield "".join(map(_sse, writer.failure(self.service.counted_failure(error))))

        return StreamingResponse(lines(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


def openai_error(status: ErrorStatus) -> Json:
    kind = "invalid_request_error" if status.http < 500 else "server_error"
    code = status.code or status.grpc.name.lower()
    return {"error": {"message": status.message, "type": kind, "param": status.param or None, "code": code}}


def _sse(fields: Json) -> str:
    """An event that has a type is named by it, as the Responses and Messages APIs do."""
    name = f"event: {fields['type']}\n" if "type" in fields and "choices" not in fields else ""
    return f"{name}data: {json.dumps(fields)}\n\n"


async def _opening(events: AsyncIterator[TurnEvent | None], *, to_the_end: bool) -> list[TurnEvent | None]:
    taken = []
    async for event in events:
        taken.append(event)
        if not (to_the_end or isinstance(event, Started | Unread)):
            break
    return taken


async def _while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancels the work if the client goes away. The body must have been read."""
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
