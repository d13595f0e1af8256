"""Runs a front's request as a turn, on the same code as gRPC."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from uuid import uuid4

from longtalk_server.contracts.coordinator import Ask, Finished, TurnEvent
from longtalk_server.errors import InvalidError
from longtalk_server.gateway.fronts.completion import Completion
from longtalk_server.gateway.fronts.transcripts import Transcripts, canonical
from longtalk_server.gateway.rpc.headers import across_sessions, named, switch, timezone
from longtalk_server.gateway.rpc.service import Service
from longtalk_server.runtime.worker import detached
from longtalk_server.store.requests import Request
from longtalk_server.store.sessions import Scope

APPEND = "X-Longtalk-Append"
_SHORT_HISTORY = 8


@dataclass(frozen=True, slots=True)
class Placement:
    """Where in a session a request's messages go."""

    scope: Scope
    known: int | None = None
    """How many of the messages the session already holds, or None to match them against its tree."""
    parent_id: str | None = None
    """The message that the others follow, as in `Ask`."""


def user_of(headers: Mapping[str, str], in_body: str) -> str:
    return named(headers, "X-Longtalk-User") or in_body


def is_task(headers: Mapping[str, str]) -> bool:
    return bool(headers.get("x-longtalk-task"))


def placement_of(tenant: str, headers: Mapping[str, str], asked: Completion) -> Placement | None:
    """Returns the place that the headers name, or None for a request outside any session."""
    session_id, appends = named(headers, "X-Session-Id"), switch(headers, APPEND)
    if appends and not session_id:
        raise InvalidError(f"{APPEND} needs an X-Session-Id.")
    if is_task(headers) or not session_id:
        return None
    return Placement(Scope(tenant, user_of(headers, asked.user_id), session_id), 0 if appends else None)


def _routing_scope(tenant: str, user_id: str, ask: Ask) -> Scope:
    """Returns a scope to route a request without a session by. A long history keeps to one coordinator."""
    return Scope(
        tenant, user_id, canonical(ask.drafts[0]).hex() if len(ask.drafts) > _SHORT_HISTORY else uuid4().hex
    )


class Turns:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._transcripts = Transcripts(service.store)
        self._cancelling: set[asyncio.Task[bool]] = set()

    async def run(
        self, tenant: str, headers: Mapping[str, str], asked: Completion, place: Placement | None
    ) -> AsyncGenerator[TurnEvent, None]:
        """Yields the turn's events. Closing the stream cancels a turn that has no idempotency key."""
        service, private = self._service, switch(headers, "X-Longtalk-Private")
        user_id = place.scope.user_id if place else user_of(headers, asked.user_id)
        across = not (is_task(headers) or private or asked.is_private) and across_sessions(
            headers, user_id, service.settings
        )
        ask, zone = replace(asked.ask, across_sessions=across), timezone(headers, service.settings)
        if place is None:
            ask = await service.threads.run(tenant, ask.in_zone, zone)
            turn = service.coordinator.complete(_routing_scope(tenant, user_id, ask), ask, asked.sampling)
            async with aclosing(service.counted(tenant, turn, headers)) as events:
                async for event in events:
                    yield event
            return
        scope, request_id = place.scope, named(headers, "Idempotency-Key")
        if private is not None:
            await asyncio.to_thread(service.store.profiles.set_private, scope, private)
        # Only a key that can come again needs the whole history in its fingerprint.
        request = Request.of(scope, request_id, asked) if request_id else Request.of(scope, uuid4().hex)
        ask = await service.threads.run(tenant, lambda: self._placed(ask, place).in_zone(zone))
        finished = False
        try:
            turn = service.coordinator.chat(request, ask, asked.sampling)
            async with aclosing(service.counted(tenant, turn, headers)) as events:
                async for event in events:
                    finished = isinstance(event, Finished)
                    yield event
        except (GeneratorExit, asyncio.CancelledError):
            if not (finished or request_id):  # With a key, the client may come back for the reply.
                cancelling = detached(service.coordinator.cancel(scope, request.id))
                self._cancelling.add(cancelling)
                cancelling.add_done_callback(self._cancelling.discard)
            raise

    def _placed(self, ask: Ask, place: Placement) -> Ask:
        """Returns the request with only the messages that are new, and their parent."""
        history, session = ask.drafts, self._service.store.sessions.find(place.scope)
        if place.known is None:
            new, parent_id = self._transcripts.match(session, history) if session else (history, "")
            return replace(ask, drafts=tuple(new), parent_id=parent_id, aside=len(history) == 1)
        if (
            session
            and place.parent_id is None
            and (unanswered := self._transcripts.retried(session, history))
        ):
            return replace(ask, drafts=(), parent_id=unanswered)
        return replace(ask, drafts=history[place.known :], parent_id=place.parent_id)
