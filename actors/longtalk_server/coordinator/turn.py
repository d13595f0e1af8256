"""One turn. Read `Turn._take` first: it is the whole of it, top to bottom.

A turn is a task of its own and not part of any RPC. So it outlives a dropped connection, a retry
can join it, and its reply is stored however it ends.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import TypeVar

import msgspec

from longtalk_server.contracts.coordinator import PROMPT_CUT, Ask, Finished, Started
from longtalk_server.contracts.decode import (
    Done,
    Gap,
    Generation,
    Reasoning,
    Sampling,
    SharedBy,
    Text,
    context_of,
)
from longtalk_server.coordinator.actor import SessionActor
from longtalk_server.coordinator.replying import (
    as_sent,
    check_count,
    history_tokens,
    lacks,
    model_of,
    sharing_in,
    with_images,
)
from longtalk_server.coordinator.retrieval import Retrieval, SessionSource
from longtalk_server.coordinator.streaming.feed import Feed
from longtalk_server.coordinator.streaming.rounds import Rounds
from longtalk_server.domain.events import MessageStatus
from longtalk_server.errors import ConflictError, ContextOverflowError, ErasedError, UnavailableError
from longtalk_server.memory.building import build_prompt
from longtalk_server.memory.prompt.budget import apportioned
from longtalk_server.memory.prompt.snapshot import Prompt
from longtalk_server.store.derived import Provenance
from longtalk_server.store.requests import Answered, BusyError, Lease, Request
from longtalk_server.text.cues import may_ask_to_hide

log = logging.getLogger(__name__)

T = TypeVar("T")

HEARTBEAT_S = 1.0
_STOP_S = 3.0
_BUSY_POLL_S = 0.1


async def when_free(
    actor: SessionActor, write: Callable[[], T], wanted: Callable[[], bool] = lambda: True
) -> T:
    """Repeats a write for as long as another replica's turn holds the session."""
    while True:
        try:
            return await actor.services.threads.run(actor.scope.tenant, write)
        except BusyError:
            if not wanted():
                raise
            await asyncio.sleep(_BUSY_POLL_S)


class Turn:
    def __init__(self, actor: SessionActor, request: Request, ask: Ask, sampling: Sampling) -> None:
        self.request = request
        self.feed = Feed()
        self.sharing: SharedBy | None = None
        """Set once the turn has a prompt that uses the memory of its user."""
        self._actor = actor
        self._store = actor.services.store
        self._decoder = actor.services.decoder
        self._ask = ask
        self._sampling = sampling
        self._stop = asyncio.Event()
        self._abandoned = False
        self._report_gap: Callable[[Gap], None]
        self._provenance: Provenance | None = None
        self._rounds = Rounds(actor.services.counter.count)
        self._prompt_tokens = 0
        self._began = self._lap_began = time.perf_counter()
        self._timings_ms: dict[str, float] = {}

    def cancel(self) -> None:
        self._stop.set()

    async def run(self) -> None:
        try:
            async with self._actor.turn_lock:
                with self._actor.services.gaps.hold(self._actor.scope) as self._report_gap:
                    await self._take()
        except Exception as error:
            self.feed.fail(error)
            self._log(logging.WARNING, "A turn failed.", error=type(error).__name__)

    async def _take(self) -> None:
        actor, ask, retrieval = self._actor, self._ask, Retrieval(self._actor)

        # 1. Store the caller's messages, while the tracker reads the last of them.
        if ask.drafts and ask.drafts[-1].role == "user":
            retrieval.start_tracking(ask.drafts[-1].text)
        lease = await when_free(
            actor,
            lambda: self._store.requests.begin(self.request, ask.drafts, ask.parent_id, aside=ask.aside),
            wanted=lambda: self.feed.readers > 0,
        )
        if isinstance(lease, Answered):
            return await self._repeat(lease)
        self.feed.publish(Started(self.request.id, lease.reply_id, lease.parent_id))
        self._lap("store")

        heartbeat = asyncio.create_task(self._keep(lease))
        try:
            # 2. Build the prompt and stream the reply. If the model asks for what was cut, do it again.
            if ask.client_is_full:
                await actor.make_way_for_client()
            done = None
            while done is None:
                generated, prompt = await self._answer_in_room(lease, retrieval)
                done = await self._rounds.end(generated, retrieval.recall)
            self._note_rounds(prompt)
            hide_ids = await self._hides_asked(lease, retrieval)
        except Exception:
            await self._finish(lease, "failed", None)
            raise
        finally:
            heartbeat.cancel()

        # 3. Store the reply, and only then say that it is finished.
        timings_ms = {**self._timings_ms, "total": self._elapsed_ms()}
        finished = Finished(
            lease.reply_id,
            done,
            prompt.snapshot.version,
            timings_ms,
            tuple(dict.fromkeys(retrieval.degraded)),
            prompt.snapshot.pins_left_out,
            hide_ids,
            history_tokens(prompt, generated),
            self._rounds.unreported(prompt, generated),
        )
        status: MessageStatus = "cancelled" if done.reason in ("cancelled", "aborted") else "complete"
        await self._finish(lease, status, None if self._abandoned and status != "complete" else finished)
        self.feed.publish(finished)
        return self._log(
            logging.INFO, "A turn finished.", **asdict(done), degraded=retrieval.degraded, ms=timings_ms
        )

    async def _answer_in_room(self, lease: Lease, retrieval: Retrieval) -> tuple[Done, Prompt]:
        """If an upstream finds the prompt too long, a shorter one is tried."""
        try:
            return await self._answer(lease, retrieval)
        except ContextOverflowError as overflow:
            if self._rounds.has_begun:
                raise
            await self._actor.shrink(overflow.smaller_budget(self._prompt_tokens))
            return await self._answer(lease, retrieval)

    async def _answer(self, lease: Lease, retrieval: Retrieval) -> tuple[Done, Prompt]:
        """What lands after the prompt is built cannot touch the reply."""
        ask, services = self._ask, self._actor.services
        source = SessionSource(
            retrieval, ask, lease.parent, True, lambda: self._lap("track"), self._rounds.past
        )
        prompt = await build_prompt(source)
        instructions = self._rounds.begin(prompt, ask.instructions)
        self._provenance = Provenance(
            ask.instructions.lasting, prompt.trace, bool(prompt.lenders), retrieval.epoch
        )
        self._prompt_tokens, self._actor.last_sizes = prompt.tokens, (prompt.tokens, prompt.budget_tokens)
        self._lap("recall")
        version, tenant = prompt.snapshot.version, self._actor.scope.tenant
        messages = await with_images(services, tenant, prompt.messages, self._ask)
        self.sharing = sharing_in(retrieval.session, self._ask.across_sessions)
        context = context_of(ask.upstream, tenant, lease.key, instructions, messages, version, self.sharing)
        room = prompt.budget_tokens - prompt.tokens
        sampling = await as_sent(services, self._ask, context, self._sampling, room)
        done = await self._decode(Generation(lease.reply_id, context, sampling, nudges=prompt.nudges))
        retrieval.degraded += lacks(self._ask, prompt) + (noticed := check_count(services, context, done))
        if PROMPT_CUT in noticed:
            # Context lengths are powers of two, and a cut prompt has more than half of that.
            await self._actor.shrink((1 << (done.prompt_tokens - 1).bit_length()) * 3 // 4)
        elif ask.upstream and done.prompt_tokens:
            trace = replace(prompt.trace, tokens=apportioned(prompt.trace.tokens, done.prompt_tokens))
            self._provenance = replace(self._provenance, trace=trace)
        return done, prompt

    def _note_rounds(self, prompt: Prompt) -> None:
        """A round that came with the reply's own calls was in no prompt yet, but the next one needs it."""
        if self._provenance and (shared := tuple(each for each in self._rounds.past if each.is_shared)):
            trace = replace(self._provenance.trace, rounds=prompt.trace.rounds + shared)
            self._provenance = replace(self._provenance, trace=trace)

    async def _hides_asked(self, lease: Lease, retrieval: Retrieval) -> tuple[str, ...]:
        if not (self._ask.drafts and may_ask_to_hide(self._ask.drafts[-1].text)):
            return ()
        return tuple(await asyncio.to_thread(self._store.hides.asked_by, retrieval.holder, lease.parent_id))

    async def _decode(self, generation: Generation) -> Done:
        """Streams into the feed until decode is done, or is stopped."""
        relay = asyncio.create_task(self._relay(generation))
        stopping = asyncio.create_task(self._pass_on_stop(generation))
        try:
            await asyncio.wait([relay, stopping], return_when=asyncio.FIRST_COMPLETED)
            return relay.result() if relay.done() else Done("cancelled", 0, 0, 0)
        finally:
            relay.cancel()
            stopping.cancel()

    async def _relay(self, generation: Generation) -> Done:
        done = None
        async for output in self._decoder.generate(generation):
            match output:
                case Done():
                    done = output
                case Gap():
                    self._report_gap(output)
                case _:
                    if "first_token" not in self._timings_ms:
                        self._timings_ms["first_token"] = self._elapsed_ms()
                    for piece in self._rounds.shown(output):
                        self.feed.publish(piece)
        # A late job for an erasure may drop the session's KV, and with it a reply that nobody stopped.
        if done is None or (done.reason == "cancelled" and not self._stop.is_set()):
            raise UnavailableError("The model's stream ended early.")
        return done

    async def _pass_on_stop(self, generation: Generation) -> None:
        """Repeats the cancel, which may overtake its generation. Returns if decode does not react."""
        await self._stop.wait()
        context = generation.context
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_STOP_S):
                while True:
                    await self._decoder.cancel(context.session, generation.id, user=context.user)
                    await asyncio.sleep(_BUSY_POLL_S)

    async def _keep(self, lease: Lease) -> None:
        """Renews the lease, and so learns of a cancel or an erasure that another replica took."""
        unread_s = 0.0
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            unread_s = 0 if self.feed.readers else unread_s + HEARTBEAT_S
            if unread_s >= self._actor.services.settings.coordinator.rejoin_s and not self._stop.is_set():
                self._abandoned = True
                self._stop.set()
            with contextlib.suppress(Exception):  # The lease outlasts a store that is briefly away.
                if await asyncio.to_thread(self._store.requests.renew, lease) != "running":
                    self._stop.set()

    async def _finish(self, lease: Lease, status: MessageStatus, outcome: Finished | None) -> None:
        reply = self._rounds.reply(self._ask.instructions.prefill, status)
        services = self._actor.services
        used = outcome.used(model_of(services, self._ask)) if outcome else None
        finish = partial(self._store.requests.finish, lease, reply, self._provenance, outcome, used)
        try:
            await services.threads.run(self._actor.scope.tenant, finish)
        except (ConflictError, ErasedError):
            # An erasure may have dropped the session's KV before this turn made more.
            await asyncio.wait_for(self._decoder.drop(lease.key), _STOP_S)
            raise

    async def _repeat(self, answered: Answered) -> None:
        log = self._store.raw_log
        reply = (await asyncio.to_thread(log.messages_at, answered.key, [answered.reply]))[answered.reply]
        parent_ids = await asyncio.to_thread(log.ids, answered.key, [reply.parent or 0])
        self.feed.publish(Started(self.request.id, reply.id, *parent_ids.values()))
        if reply.reasoning:
            self.feed.publish(Reasoning(reply.reasoning))
        if text := reply.text.removeprefix(self._ask.instructions.prefill):
            self.feed.publish(Text(text))
        for call in reply.tool_calls:
            self.feed.publish(call)
        self.feed.publish(msgspec.json.decode(answered.outcome, type=Finished))

    def _log(self, level: int, message: str, **fields: object) -> None:
        log.log(
            level,
            message,
            extra={"fields": {**asdict(self.request.scope), "request_id": self.request.id, **fields}},
        )

    def _lap(self, stage: str) -> None:
        began, self._lap_began = self._lap_began, time.perf_counter()
        self._timings_ms.setdefault(stage, round(1000 * (self._lap_began - began), 2))

    def _elapsed_ms(self) -> float:
        return round(1000 * (time.perf_counter() - self._began), 2)
