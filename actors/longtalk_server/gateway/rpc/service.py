"""The contract's calls, one method each, apart from any transport.

What needs a session's memory, or its order of turns, goes to its coordinator. The rest goes
straight to the store, with which a coordinator catches up before every turn.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import cached_property

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.coordinator import Ask, Coordinating, Erased, Finished, TurnEvent
from longtalk_server.contracts.decode import Sampling
from longtalk_server.domain.events import Draft, Part, in_zone
from longtalk_server.errors import InvalidError, UnauthenticatedError, UnavailableError
from longtalk_server.gateway.forms import in_form
from longtalk_server.gateway.pauses import with_pauses
from longtalk_server.gateway.rpc import inbound, inspection, listing, outbound, watching
from longtalk_server.gateway.rpc.access import Access
from longtalk_server.gateway.rpc.hides import hiding
from longtalk_server.gateway.rpc.limits import Limiter
from longtalk_server.gateway.rpc.metrics import Metrics
from longtalk_server.gateway.rpc.status import ErrorStatus, status_of
from longtalk_server.gateway.rpc.tracing import TurnSpans, genai_attributes
from longtalk_server.gateway.rpc.usage import Quotas, usage_of
from longtalk_server.gateway.rpc.users import UserCalls
from longtalk_server.memory.facts.filling import SlotFiller
from longtalk_server.memory.facts.ledger import RULE, SENTENCE
from longtalk_server.runtime.fairness import Lanes
from longtalk_server.runtime.ontology import load_concepts
from longtalk_server.runtime.tenants import Tenants
from longtalk_server.runtime.worker import detached
from longtalk_server.settings import Settings
from longtalk_server.store import Store
from longtalk_server.store.requests import Request
from longtalk_server.store.sessions import Scope
from longtalk_server.text.concepts import Concepts

CONTRACT = pb.DESCRIPTOR.services_by_name["Longtalk"]
_READY_S = 5.0
_PIN_COUNT_S = 5.0


class Service(UserCalls):
    def __init__(self, settings: Settings, store: Store, coordinator: Coordinating) -> None:
        self.settings = settings
        """The server's. A request goes by its tenant's."""
        self.tenants = Tenants(settings, store.tenants, settings, lambda own: own)
        self.store = store
        self.access = Access(store.keys, needs_keys=settings.needs_keys)
        self.limits = Limiter(lambda tenant: self.tenants.of(tenant).limits.of(tenant))
        self.quotas = Quotas(store.usage)
        self.metrics = Metrics(store)
        self.threads = Lanes(4)
        self.spans = TurnSpans.to(settings.tracing.endpoint)
        self.coordinator = coordinator
        self.is_stopping: Callable[[], bool] = lambda: False
        self._publishing = set[asyncio.Task[None]]()

    @cached_property
    def _concepts(self) -> Concepts:
        return load_concepts(self.settings.memory.ontologies)

    async def is_ready(self) -> bool:
        try:
            await asyncio.wait_for(self.coordinator.ready(), _READY_S)
        except Exception:
            return False
        return True

    async def counted(
        self,
        tenant: str,
        turn: AsyncGenerator[TurnEvent, None],
        headers: Mapping[str, str],
        ask: Ask,
        session_id: str = "",
        request: Request | None = None,
    ) -> AsyncGenerator[TurnEvent, None]:
        """Counts the turn against the tenant's limits, and in the metrics when it ends."""
        if spent := await self.quotas.spent(tenant, self.limits.of(tenant)):
            is_repeat = await asyncio.to_thread(self.store.requests.was_taken, request) if request else False
            if not is_repeat:
                raise spent.refusal()
        about = genai_attributes(self.tenants.of(tenant), ask.instructions.model, session_id)
        with self.spans.turn(tenant, headers, about) as record, self.limits.turn(tenant):
            async with aclosing(turn):
                async for event in turn:
                    if isinstance(event, Finished):
                        self.quotas.note(tenant, event.used("").tokens)
                        self.metrics.observe(event)
                        record(event)
                    yield event

    def counted_failure(self, error: Exception) -> ErrorStatus:
        status = status_of(error)
        self.metrics.errors.labels(status.grpc.name).inc()
        return status

    async def chat(
        self, tenant: str, request: pb.ChatRequest, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[pb.ChatResponse]:
        settings = self.tenants.of(tenant)
        ask = await self._ask(tenant, request, settings)
        sampling = inbound.sampling(request.sampling, settings)
        once = self._repeatable(tenant, request, ask, sampling, settings)
        if request.tool_choice or request.response_format:
            ask, sampling = await self.threads.run(tenant, in_form, request, ask, sampling, settings)
        ask = replace(_in_zone(ask, request.options, settings), upstream=settings.destination)
        answer = self.coordinator.side_chat if request.side else self.coordinator.chat
        stored = None if request.side else once
        turn = self.counted(
            tenant, answer(once, ask, sampling), headers or {}, ask, request.session_id, stored
        )
        async with aclosing(with_pauses(turn) if request.keep_alive else turn) as events:
            async for event in events:
                if response := pb.ChatResponse() if event is None else outbound.turn_event(event):
                    yield response

    def _repeatable(
        self, tenant: str, request: pb.ChatRequest, ask: Ask, sampling: Sampling, read_under: Settings
    ) -> Request:
        """It is read under the server's settings, so that a retry outlasts a change of the tenant's."""
        if read_under is not self.settings:
            ask = inbound.shaped(ask.drafts, ask.parent_id, request, self.settings)
            sampling = inbound.sampling(request.sampling, self.settings)
        besides = filter(None, [request.options.model, request.tool_choice, request.response_format])
        return inbound.repeatable(tenant, request, ask, sampling, *besides)

    async def _ask(
        self, tenant: str, request: pb.ChatRequest | pb.BuildContextRequest, settings: Settings
    ) -> Ask:
        """Messages may hold images, which take time to check."""
        if request.messages:
            return await self.threads.run(tenant, inbound.ask, request, settings)
        return inbound.ask(request, settings)

    async def cancel(self, tenant: str, request: pb.CancelRequest) -> pb.CancelResponse:
        request_id = inbound.identifier("request_id", request.request_id)
        return pb.CancelResponse(
            cancelled=await self.coordinator.cancel(inbound.scope(tenant, request), request_id)
        )

    async def prepare(self, tenant: str, request: pb.PrepareRequest) -> pb.PrepareResponse:
        draft = Draft(role="user", parts=(Part("text", request.draft),))
        settings = self.tenants.of(tenant)
        ask = inbound.shaped((draft,) if request.draft.strip() else (), None, request, settings)
        await self.coordinator.prepare(
            inbound.scope(tenant, request), _in_zone(ask, request.options, settings)
        )
        return pb.PrepareResponse()

    async def append(self, tenant: str, request: pb.AppendRequest) -> pb.AppendResponse:
        def read() -> tuple[Request, tuple[Draft, ...], str | None]:
            drafts, parent_id = inbound.drafts(request.messages), inbound.parent_id(request)
            once = hiding(inbound.repeatable(tenant, request, drafts, parent_id), request.hidden, len(drafts))
            return once, in_zone(drafts, inbound.timezone(request, self.tenants.of(tenant))), parent_id

        receipt = await self.coordinator.append(*await self.threads.run(tenant, read))
        return pb.AppendResponse(message_ids=receipt.ids, repeated=receipt.repeated)

    async def build_context(self, tenant: str, request: pb.BuildContextRequest) -> pb.BuildContextResponse:
        settings = self.tenants.of(tenant)
        scope, ask = inbound.scope(tenant, request), await self._ask(tenant, request, settings)
        built = await self.coordinator.build_context(scope, _in_zone(ask, request.options, settings))
        return pb.BuildContextResponse(
            messages=map(outbound.prompt_message, built.messages),
            prompt_tokens=built.tokens,
            snapshot_version=built.snapshot,
            degraded=built.degraded,
        )

    async def search(self, tenant: str, request: pb.SearchRequest) -> pb.SearchResponse:
        query = inbound.search(
            request, across=inbound.across_sessions(request, request.user_id, self.tenants.of(tenant))
        )
        found, degraded = await self.coordinator.search(inbound.scope(tenant, request), query)
        return pb.SearchResponse(hits=map(outbound.hit, found), degraded=degraded)

    async def list_sessions(self, tenant: str, request: pb.ListSessionsRequest) -> pb.ListSessionsResponse:
        return await asyncio.to_thread(listing.sessions, self.store, tenant, request)

    async def list_messages(self, tenant: str, request: pb.ListMessagesRequest) -> pb.ListMessagesResponse:
        return await asyncio.to_thread(listing.messages, self.store, tenant, request)

    async def list_turns(self, tenant: str, request: pb.ListTurnsRequest) -> pb.ListTurnsResponse:
        return await asyncio.to_thread(listing.turns, self.store, tenant, request)

    async def list_events(self, tenant: str, request: pb.ListEventsRequest) -> pb.ListEventsResponse:
        return await asyncio.to_thread(listing.events, self.store, tenant, request)

    async def get_memory(self, tenant: str, request: pb.GetMemoryRequest) -> pb.GetMemoryResponse:
        scope = inbound.scope(tenant, request)
        return await asyncio.to_thread(
            inspection.memory, self.store, scope, await self.coordinator.tiers(scope)
        )

    async def get_brief(self, tenant: str, request: pb.GetBriefRequest) -> pb.GetBriefResponse:
        scope = inbound.scope(tenant, request)
        return await asyncio.to_thread(
            inspection.brief, self.store, scope, await self.coordinator.brief(scope)
        )

    async def explain(self, tenant: str, request: pb.ExplainRequest) -> pb.ExplainResponse:
        return await asyncio.to_thread(
            inspection.explain, self.store, tenant, request, sees=self.tenants.of(tenant).sees
        )

    async def audit(self, tenant: str, request: pb.AuditRequest) -> pb.AuditResponse:
        scope, samples = (
            inbound.scope(tenant, request),
            inbound.count("samples", request.samples, default=20, most=200),
        )
        report = await self.coordinator.audit(scope, samples, request.seed, inbound.period(request))
        return await asyncio.to_thread(inspection.audit, self.store, scope, report)

    async def move_head(self, tenant: str, request: pb.MoveHeadRequest) -> pb.MoveHeadResponse:
        message_id = inbound.identifier("message_id", request.message_id, required=True)
        once = inbound.repeatable(tenant, request, message_id)
        await asyncio.to_thread(self.store.requests.move_head, once, message_id)
        self._publish_soon(once.scope)
        return pb.MoveHeadResponse()

    async def pin(self, tenant: str, request: pb.PinRequest) -> pb.PinResponse:
        message_id = inbound.identifier("message_id", request.message_id)
        text = "" if message_id else inbound.text("text", request.text, inbound.MAX_NOTE_CHARS)
        once = hiding(inbound.repeatable(tenant, request, text, message_id), request.hidden)
        receipt = await asyncio.to_thread(self.store.requests.pin, once, text, message_id)
        response = pb.PinResponse(pin_id=receipt.ids[0])
        # The pin is stored, so a coordinator that is down, slow or older must not fail the call.
        with suppress(Exception):
            async with asyncio.timeout(_PIN_COUNT_S):
                response.pins_left_out = len(await self.coordinator.omitted_pins(once.scope))
        return response

    async def unpin(self, tenant: str, request: pb.UnpinRequest) -> pb.UnpinResponse:
        pin_id = inbound.identifier("pin_id", request.pin_id, required=True)
        await asyncio.to_thread(
            self.store.requests.unpin, inbound.repeatable(tenant, request, pin_id), pin_id
        )
        return pb.UnpinResponse()

    async def set_slot(self, tenant: str, request: pb.SetSlotRequest) -> pb.SetSlotResponse:
        entity = inbound.identifier("entity", request.entity.strip())
        attribute = request.attribute.strip()
        if entity in (RULE, SENTENCE):
            inbound.text("attribute", attribute, inbound.MAX_NOTE_CHARS)
        else:
            inbound.identifier("attribute", attribute, required=True)
        is_set = request.HasField("value")
        value = inbound.text("value", request.value, inbound.MAX_NOTE_CHARS) if is_set else None
        schema = self.tenants.of(tenant).memory.slots
        if value and schema and not request.restored:
            await asyncio.to_thread(
                lambda: SlotFiller(schema, self._concepts).check_fits(entity, attribute, value)
            )
        slot = entity, attribute, value
        once = hiding(inbound.repeatable(tenant, request, *slot), request.hidden)
        receipt = await asyncio.to_thread(self.store.requests.correct, once, *slot)
        publishing = self._publish_soon(inbound.scope(tenant, request))
        if any(spec.scope == "user" for spec in schema):
            await asyncio.shield(publishing)  # The user's next session must have the value.
        return pb.SetSlotResponse(event_id=receipt.ids[0])

    def _publish_soon(self, scope: Scope) -> asyncio.Task[None]:
        """The write has queued a job. This only spares watchers the wait for it, so it may fail."""

        async def ask() -> None:
            with suppress(Exception):
                await asyncio.wait_for(self.coordinator.publish(scope), _READY_S)

        self._publishing.add(task := detached(ask()))
        task.add_done_callback(self._publishing.discard)
        return task

    async def watch(
        self, tenant: str, request: pb.WatchRequest, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[pb.WatchResponse]:
        async def check() -> None:
            self.check_running()
            if (
                headers is not None
                and await self.access.tenant(headers.get("authorization", ""), "Watch") != tenant
            ):
                raise UnauthenticatedError("The API key no longer stands for this tenant.")

        with self.limits.watch(tenant):
            async for response in watching.watch(self.store, tenant, request, check):
                yield response

    def check_running(self) -> None:
        """A gateway stops only when its calls have ended, so a long stream must give way."""
        if self.is_stopping():
            raise UnavailableError("The gateway is stopping. Call again, to reach another.")

    async def erase(self, tenant: str, request: pb.EraseRequest) -> pb.EraseResponse:
        receipt = outbound.receipt(await self._erased(tenant, request))
        receipt.upstream_may_retain = bool(self.tenants.of(tenant).upstream)
        return receipt

    async def _erased(self, tenant: str, request: pb.EraseRequest) -> Erased:
        match request.target:
            case pb.ERASE_TARGET_MESSAGE if not (request.notes and request.session_id):
                event_id = inbound.identifier("message_id", request.message_id, required=True)
                scope = (
                    inbound.notes_of(tenant, request.user_id)
                    if request.notes
                    else inbound.scope(tenant, request)
                )
                return await self.coordinator.erase(scope, event_id)
            case pb.ERASE_TARGET_SESSION if not (request.message_id or request.notes):
                return await self.coordinator.erase(inbound.scope(tenant, request), None)
            case pb.ERASE_TARGET_USER if not (request.session_id or request.message_id or request.notes):
                return await self.coordinator.erase_user(inbound.notes_of(tenant, request.user_id))
        raise InvalidError("target must say what to erase, and no id may name something narrower.")

    async def reindex(self, tenant: str, request: pb.ReindexRequest) -> pb.ReindexResponse:
        return pb.ReindexResponse(sessions=await asyncio.to_thread(self.store.jobs.reindex, tenant))

    async def get_usage(self, tenant: str, request: pb.GetUsageRequest) -> pb.GetUsageResponse:
        return await asyncio.to_thread(usage_of, self.store.usage, tenant, request, self.limits.of(tenant))


def _in_zone(ask: Ask, options: pb.PromptOptions, settings: Settings) -> Ask:
    return ask.in_zone(inbound.timezone(options, settings))
