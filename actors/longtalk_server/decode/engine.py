"""Continuous batching. A step is: admit, plan, run the model, record. One thread owns all of it."""

import random
import time
from collections.abc import Callable
from dataclasses import replace

import torch

from longtalk_server.contracts.decode import Context, FinishReason, Gap, Sampling
from longtalk_server.decode.forecast import Forecaster
from longtalk_server.decode.job import DecodeJob, DecodeRequest
from longtalk_server.decode.kv.pool import CacheRequest, CacheTier, KVPool
from longtalk_server.decode.model.attention import AbandonedError, Segment
from longtalk_server.decode.model.language_model import Model
from longtalk_server.decode.reply import Reply
from longtalk_server.decode.sampling import Choice, choose
from longtalk_server.decode.scheduler import Scheduler, StepLimits
from longtalk_server.domain.chat import ToolCall
from longtalk_server.errors import InvalidError, TooLargeError
from longtalk_server.llm.template import ChatTemplate

_GAP_EVERY_TOKENS = 32
# Warming leaves room for the next turn, so that the KV is not copied while a user waits.
_NEXT_TURN_TOKENS = 1024


class Engine:
    def __init__(self, model: Model, template: ChatTemplate, pool: KVPool, limits: StepLimits) -> None:
        self._model, self._template, self.pool = model, template, pool
        self._scheduler = Scheduler(limits, self._claim, self._release)
        self.forecaster = Forecaster()
        self._max_length = min(model.max_positions, pool.budget_tokens[CacheTier.DEVICE])
        named_end = template.control_ids.get(template.named_tokens.get("eos_token", ""))
        self._end_ids = model.end_ids if named_end is None else model.end_ids | {named_end}
        self._end_index = torch.tensor([*self._end_ids], dtype=torch.long, device=model.layout.device)

    @property
    def jobs(self) -> list[DecodeJob]:
        return [*self._scheduler.running, *self._scheduler.waiting]

    def submit(self, request: DecodeRequest) -> None:
        """Queues the request. It ends earlier warming of the same KV, and carries on from there."""
        try:
            job = self._prepare(request)
        except Exception as error:
            request.emit(error)
            return
        for other in [other for other in self.jobs if other.request.owner == request.owner]:
            if not other.request.sampling:
                self._finish(other, "cancelled")
            elif not request.sampling:
                # It has to wait for that reply, and must not hold up the users' queue meanwhile.
                job.request = replace(request, background=True)
        self._scheduler.add(job)

    def drop(self, session: str, *, scrub: bool = True) -> None:
        for job in self.jobs:
            if job.request.context.session == session:
                self._finish(job, "cancelled")
        self.pool.drop(session, scrub=scrub)
        if scrub:
            self._template.forget()

    def fail(self, jobs: list[DecodeJob], error: Exception) -> None:
        for job in jobs:
            self._scheduler.remove(job)
            job.request.emit(error)

    def step(self, user_waits: Callable[[], bool] = lambda: False) -> None:
        """Runs the model once. A step of background work alone is given up as soon as `user_waits`."""
        for job in self.jobs:
            if job.request.cancelled.is_set():
                self._finish(job, "cancelled")
        self._scheduler.admit()
        if self._scheduler.waiting and not self._scheduler.running:
            # With the device to itself, only warming can fail to fit: beside its session's KV.
            self._finish(min(self._scheduler.waiting, key=lambda job: job.background), "length")
        if plan := self._scheduler.plan():
            started_s = time.perf_counter()
            try:
                self._run(plan, user_waits)
            except AbandonedError:
                return
            self._scheduler.record(plan, time.perf_counter() - started_s)
        for job in list(self._scheduler.running):
            if not job.pending:
                self._finish(job, "stop")

    def _prepare(self, request: DecodeRequest) -> DecodeJob:
        context, sampling = request.context, request.sampling
        if sampling and not (
            sampling.max_tokens > 0 and sampling.temperature >= 0 and 0 <= sampling.top_p <= 1
        ):
            raise InvalidError("max_tokens must be positive, temperature at least 0, and top_p from 0 to 1.")
        tokens = self._encode(context, sampling)
        room = self._max_length - len(tokens)
        if room < 1:
            limit = "the model" if self._max_length == self._model.max_positions else "decode.kv_device_mb"
            raise TooLargeError(
                f"The prompt has {len(tokens):,} tokens, and {limit} has room for {self._max_length:,}."
            )
        return DecodeJob(
            request,
            tokens,
            prompt_tokens=len(tokens),
            instructions=self._instructions(context),
            max_tokens=min(sampling.max_tokens, room) if sampling else 0,
            reply=Reply(self._template, sampling or Sampling(0), context.tools, tokens),
            draws=random.Random(sampling.seed if sampling else None),
        )

    def _encode(self, context: Context, sampling: Sampling | None) -> list[int]:
        template, messages = self._template, context.messages
        if context.continues:
            return [
                *template.encode(messages[:-1], context.tools),
                *template.encode_text(messages[-1].content),
            ]
        thinks = bool(sampling and sampling.thinks)
        return template.encode(messages, context.tools, open_reply=sampling is not None, thinks=thinks)

    def _instructions(self, context: Context) -> list[int]:
        first = context.messages[0]
        if context.system is not None:
            first = replace(first, content=context.system)
        if first.role != "system" or not first.content:
            return []
        return self._template.encode([first], context.tools, open_reply=False)

    def _claim(self, job: DecodeJob) -> bool:
        owner, generates = job.request.owner, job.request.sampling is not None
        least = job.prompt_tokens + job.max_tokens
        capacities = [least]
        if not generates:
            if any(other.request.owner == owner for other in self._scheduler.running):
                return False  # That job is computing most of these tokens already.
            capacities.insert(0, min(least + _NEXT_TURN_TOKENS, self._max_length))
        for capacity in capacities:
            if lease := self.pool.claim(
                CacheRequest(owner, job.tokens, capacity, generates, job.instructions)
            ):
                job.lease = lease
                if job.started_s is None:
                    job.started_s, job.cached_tokens = time.perf_counter(), len(lease.entry.tokens)
                    job.miss = lease.miss
                return True
        return False

    def _release(self, job: DecodeJob) -> None:
        if job.lease:
            self.pool.release(job.lease.entry)
            job.lease = None

    def _run(self, plan: dict[DecodeJob, int], user_waits: Callable[[], bool]) -> None:
        leases = {job: job.lease for job in plan if job.lease}
        choosing = {
            job: s for job, count in plan.items() if (s := job.request.sampling) and count == job.pending
        }
        segments = []
        for job, lease in leases.items():
            start = len(lease.entry.tokens)
            segments.append(
                Segment(lease.kv, start, job.tokens[start : start + plan[job]], int(job in choosing))
            )

        def give_up() -> bool:
            return all(job.request.cancelled.is_set() or (job.background and user_waits()) for job in plan)

        logits = self._model.forward(segments, give_up)
        for lease, segment in zip(leases.values(), segments, strict=True):
            lease.entry.tokens += segment.tokens
        if choosing:
            draws = [(sampling, job.draws.getrandbits(63)) for job, sampling in choosing.items()]
            for job, choice in zip(choosing, choose(logits, draws, self._end_index), strict=True):
                self._advance(job, choice)

    def _advance(self, job: DecodeJob, choice: Choice) -> None:
        job.first_token_s = job.first_token_s or time.perf_counter()
        job.tokens.append(choice.token)
        job.trace.add(choice.entropy, choice.end_logprob)
        ended = choice.token in self._end_ids
        for piece in () if ended else job.reply.add(choice.token):
            job.request.emit(piece)
        allowed = job.max_tokens - job.completion_tokens
        if ended or job.reply.stopped or not allowed:
            if not job.background:
                self.forecaster.learn(job.trace)
            self._finish(job, "stop" if ended or job.reply.stopped else "length")
            return
        job.tokens_left = self.forecaster.tokens_left(job.trace.rows[-1], allowed)
        if job.completion_tokens % _GAP_EVERY_TOKENS == 1 and not job.background:
            job.request.emit(Gap(job.tokens_left))

    def _finish(self, job: DecodeJob, reason: FinishReason) -> None:
        self._scheduler.remove(job)
        for output in job.reply.finish() if reason != "cancelled" else ():
            job.request.emit(output)
            if isinstance(output, ToolCall):
                reason = "tool_calls"
        job.request.emit(job.done(reason))
