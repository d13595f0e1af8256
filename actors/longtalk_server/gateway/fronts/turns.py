"""Runs a front's request as a turn, on the same code as gRPC."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from uuid import uuid4

from fastapi import Request as HttpRequest

from longtalk_server.contracts.coordinator import Ask, Finished, TurnEvent
from longtalk_server.domain.events import Draft
from longtalk_server.errors import InvalidError
from longtalk_server.gateway.fronts.clients import Caller, caller_of
from longtalk_server.gateway.fronts.completion import Completion
from longtalk_server.gateway.fronts.hashed import canonical
from longtalk_server.gateway.fronts.sharing import as_shared
from longtalk_server.gateway.fronts.transcripts import Matched, Transcripts
from longtalk_server.gateway.rpc.service import Service
from longtalk_server.gateway.web.headers import across_sessions, named, switch, timezone
from longtalk_server.runtime.worker import detached
from longtalk_server.store import Store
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


def placement_of(
    store: Store, tenant: str, headers: Mapping[str, str], asked: Completion
) -> Placement | None:
    """Blocks. Returns the place that the headers name, or None for a request outside any session."""
    caller, appends = caller_of(headers), switch(headers, APPEND)
    if appends and not caller.session_id:
        raise InvalidError(f"{APPEND} needs an X-Session-Id.")
    scope = Scope(tenant, user_of(headers, asked.user_id), caller.session_id)
    if not caller.session_id or _is_side_request(store, scope, caller, asked):
        return None
    return Placement(scope, 0 if appends else None)


def _is_side_request(store: Store, scope: Scope, caller: Caller, asked: Completion) -> bool:
    """An agent that does not say what a request is for shows it: only its turns have tools."""
    if caller.purpose != "untold" or asked.ask.instructions.tools:
        return caller.purpose == "side"
    if caller.has_tools_always:
        return True
    session = store.sessions.find(scope)
    last = session and session.head is not None and store.derived.provenance(session.key, session.head)
    return bool(last and last.instructions.tools) and all(each.role == "user" for each in asked.ask.drafts)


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
        self, tenant: str, received: HttpRequest, asked: Completion, place: Placement | None
    ) -> AsyncGenerator[TurnEvent, None]:
        """Yields the turn's events. Closing the stream cancels a turn that has no idempotency key."""
        headers, settings = received.headers, received.state.settings
        service, private = self._service, switch(headers, "X-Longtalk-Private")
        user_id = place.scope.user_id if place else user_of(headers, asked.user_id)
        caller = caller_of(headers)
        is_side = caller.purpose == "side" or (caller.is_agent and place is None)
        across = not (is_side or private or asked.is_private) and across_sessions(headers, user_id, settings)
        ask = replace(asked.ask, across_sessions=across, upstream=settings.destination)
        sampling = as_shared(asked.sampling) if received.state.shares_key else asked.sampling
        if place is None:
            ask = await service.threads.run(tenant, ask.in_zone, timezone(headers, settings))
            turn = service.coordinator.complete(_routing_scope(tenant, user_id, ask), ask, sampling)
            async with aclosing(service.counted(tenant, turn, headers, ask)) as events:
                async for event in events:
                    yield event
            return
        scope, request_id = place.scope, named(headers, "Idempotency-Key")
        # Only a key that can come again needs the whole history in its fingerprint.
        # What was read from the body follows the tenant's settings, which may change before a retry.
        body = asked if settings is service.settings else received.state.body
        request = Request.of(scope, request_id, body) if request_id else Request.of(scope, uuid4().hex)
        ask = await service.threads.run(tenant, self._new_in, ask, place, headers)
        finished = False
        try:
            turn = service.coordinator.chat(request, ask, sampling)
            async with aclosing(
                service.counted(tenant, turn, headers, ask, scope.session_id, request)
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

    async def record(self, headers: Mapping[str, str], history: Sequence[Draft], place: Placement) -> str:
        """Stores what is new in the history, without a reply. Returns the id of its last message."""
        if not history:
            return ""
        service, request = self._service, Request.of(place.scope, uuid4().hex)
        ask = await service.threads.run(place.scope.tenant, self._new_in, Ask(tuple(history)), place, headers)
        if not ask.drafts:
            return ask.parent_id or ""
        return (await service.coordinator.append(request, ask.drafts, ask.parent_id)).ids[-1]

    def _new_in(self, ask: Ask, place: Placement, headers: Mapping[str, str]) -> Ask:
        """Blocks. Heeds the headers that bear on what is stored."""
        zone = timezone(headers, self._service.tenants.of(place.scope.tenant))
        if (private := switch(headers, "X-Longtalk-Private")) is not None:
            self._service.store.profiles.set_private(place.scope, private)
        return self._placed(ask, place, caller_of(headers)).in_zone(zone)

    def _placed(self, ask: Ask, place: Placement, caller: Caller) -> Ask:
        """Returns the request with only the messages that are new, and their parent."""
        history, session = ask.drafts, self._service.store.sessions.find(place.scope)
        if place.known is None:
            new, parent_id, is_full = (
                self._transcripts.match(session, history, caller) if session else Matched(history)
            )
            ask = replace(
                ask, drafts=tuple(new), parent_id=parent_id, client_is_full=is_full and bool(parent_id)
            )
            return replace(ask, aside=len(history) == 1 and not (caller.is_agent and parent_id))
        if (
            session
            and place.parent_id is None
            and (unanswered := self._transcripts.retried(session, history))
        ):
            return replace(ask, drafts=(), parent_id=unanswered)
        return replace(ask, drafts=history[place.known :], parent_id=place.parent_id)
