"""Runs a stateless client's request as a turn. The history that it sends is what the history is."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from uuid import uuid4

from longtalk_server.contracts.coordinator import Finished, TurnEvent
from longtalk_server.gateway.openai.request import Completion
from longtalk_server.gateway.openai.transcripts import Transcripts
from longtalk_server.gateway.rpc import inbound
from longtalk_server.gateway.rpc.headers import across_sessions, switch
from longtalk_server.gateway.rpc.service import Service
from longtalk_server.runtime.worker import detached
from longtalk_server.store.requests import Request
from longtalk_server.store.sessions import Scope


class Completions:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._transcripts = Transcripts(service.store)
        self._cancelling: set[asyncio.Task[bool]] = set()

    async def run(
        self, tenant: str, headers: Mapping[str, str], asked: Completion
    ) -> AsyncGenerator[TurnEvent, None]:
        """Closing the stream cancels the turn."""
        service = self._service
        session_id = inbound.identifier("X-Session-Id", headers.get("x-session-id", ""))
        is_task, private = bool(headers.get("x-longtalk-task")), switch(headers, "X-Longtalk-Private")
        across = not (is_task or private) and across_sessions(headers, asked.user_id, service.settings)
        ask = replace(asked.ask, across_sessions=across)
        if is_task or not session_id:
            turn = service.coordinator.complete(
                tenant=tenant, user_id=asked.user_id, ask=ask, sampling=asked.sampling
            )
            async for event in service.counted(tenant, turn):
                yield event
            return
        scope, history = Scope(tenant, asked.user_id, session_id), asked.ask.drafts
        if private is not None:
            await asyncio.to_thread(service.store.profiles.set_private, scope, private)
        request_id = inbound.identifier("Idempotency-Key", headers.get("idempotency-key", ""))
        # Only a key that can come again needs the whole history in its fingerprint.
        request = Request.of(scope, request_id, asked) if request_id else Request.of(scope, uuid4().hex)
        session = await asyncio.to_thread(service.store.sessions.find, scope)
        known, parent_id = 0, ""
        if session:
            known, parent_id = await asyncio.to_thread(self._transcripts.match, session, history)
        ask = replace(ask, drafts=history[known:], parent_id=parent_id, aside=len(history) == 1)
        finished = False
        try:
            async with aclosing(
                service.counted(tenant, service.coordinator.chat(request, ask, asked.sampling))
            ) as events:
                async for event in events:
                    finished = isinstance(event, Finished)
                    yield event
        except (GeneratorExit, asyncio.CancelledError):
            if not (finished or request_id):  # With a key, the client may come back for the reply.
                cancelling = detached(service.coordinator.cancel(scope, request.id))
                self._cancelling.add(cancelling)
                cancelling.add_done_callback(self._cancelling.discard)
            raise
