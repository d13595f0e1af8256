"""Decides what each step of the model computes. There is no tensor or clock here.

A job has tokens that are known and tokens that are computed, and a step narrows the difference.
That one idea covers prefill, cache hits and decoding, where the difference is one.

Live streams go first, then users' prompts in bounded chunks, then background work. With nothing
else to do, background work has the model. Otherwise it earns a share of the time that passes, and
spends it on small slices that ride along with decoding steps. Such a step is bound by reading the
weights, so a few more tokens cost little.
"""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from longtalk_server.contracts.decode import SHORT_FORECAST_TOKENS
from longtalk_server.settings.sections import BackgroundPolicy

# With this much unspent credit, a slice of background work runs even outside a gap.
_MOST_CREDIT_S = 0.5
# A background job that has waited through this much load is admitted, and is not preempted again.
_PATIENCE_S = 30.0


class Work(Protocol):
    """What the scheduler sees of a job."""

    @property
    def background(self) -> bool: ...

    @property
    def tenant(self) -> str: ...

    @property
    def pending(self) -> int:
        """Tokens that are known but not computed."""

    @property
    def tokens_left(self) -> int | None:
        """The forecast of a reply that is under way; None before its first token."""


W = TypeVar("W", bound=Work)


@dataclass(frozen=True, slots=True)
class StepLimits:
    max_batch: int
    chunk_tokens: int
    policy: BackgroundPolicy = "gap"
    background_share: float = 0.05


class Scheduler(Generic[W]):
    """`claim` gives a job its KV, or says that there is no room now. `release` takes it back."""

    def __init__(self, limits: StepLimits, claim: Callable[[W], bool], release: Callable[[W], None]) -> None:
        self._limits, self._claim, self._release = limits, claim, release
        self.waiting: deque[W] = deque()
        self.running: list[W] = []
        self._busy_s = 0.0
        self._overdue_at: dict[W, float] = {}
        self._credit_s = 0.0
        self._last_plain_step = (0, 0.0)  # Its tokens and seconds.

    def add(self, job: W) -> None:
        self.waiting.append(job)
        self._overdue_at[job] = self._busy_s + _PATIENCE_S

    def remove(self, job: W) -> None:
        del self._overdue_at[job]
        if job in self.running:
            self.running.remove(job)
            self._release(job)
        else:
            self.waiting.remove(job)

    def grow(self, extend: Callable[[W], bool]) -> None:
        """Gives each running job room for its next token. Where there is none, the newest has to wait."""
        for job in list(self.running):
            while job in self.running and not extend(job):
                if not self._preempt():
                    self._put_back(self.running[-1])

    def admit(self) -> None:
        """Starts waiting jobs: users' first, round-robin among tenants, and otherwise in order of arrival."""
        places, turns = Counter(job.tenant for job in self.running if not job.background), dict[W, int]()
        for job in self.waiting:
            if not job.background:
                turns[job] = places[job.tenant] = places[job.tenant] + 1
        for job in sorted(turns, key=turns.__getitem__):
            overdue = [other for other in self.waiting if other.background and self._is_overdue(other)]
            if overdue and not any(other.background for other in self.running):
                self._start(overdue[0])
            while not self._start(job):
                if not self._preempt():
                    return
        # Background jobs run one after another, so more than two would only hold memory.
        for job in list(self.waiting):
            if sum(other.background for other in self.running) < 2:
                self._start(job)

    def plan(self) -> dict[W, int]:
        """How many tokens of each running job the next step computes."""
        chunk = self._limits.chunk_tokens
        live = [job for job in self.running if not job.background and job.pending]
        plan = {job: 1 for job in live if job.tokens_left is not None and job.pending == 1}
        prompts = sorted((job for job in live if job not in plan), key=lambda job: job.pending)
        room = max(chunk // 8, 1) if plan else chunk
        for place, job in enumerate(prompts):
            # Even shares, so that a short turn never waits for the whole of a long prompt.
            plan[job] = min(job.pending, max(room // (len(prompts) - place), 1))
            room -= plan[job]

        room = self._background_room(live)
        # The shortest first: the next turn needs its tail warm sooner than it needs a new snapshot.
        for job in sorted(self.running, key=lambda job: job.pending):
            if job.background and job.pending and room > 0:
                plan[job] = min(job.pending, room)
                room -= plan[job]
        return plan

    def record(self, plan: dict[W, int], seconds: float) -> None:
        """Updates the credit of background work after a step that took `seconds`."""
        self._busy_s += seconds
        total = sum(plan.values())
        live = sum(count for job, count in plan.items() if not job.background)
        if not live:
            return
        spent_s = 0.0
        if live == total:
            self._last_plain_step = (live, seconds)
        else:
            plain_tokens, plain_s = self._last_plain_step
            extra_s = seconds - plain_s if plain_tokens == live else seconds * (1 - live / total)
            # A slice never pays for itself, even when noise makes it look free.
            spent_s = max(extra_s, 2 * self._limits.background_share * seconds)
        earned_s = self._limits.background_share * seconds
        waits = live < total or any(job.background for job in self.running)
        self._credit_s = min(self._credit_s + earned_s - spent_s, _MOST_CREDIT_S if waits else 0.0)

    def _background_room(self, live: list[W]) -> int:
        chunk, policy = self._limits.chunk_tokens, self._limits.policy
        if not live or policy == "unthrottled":
            return max(chunk // 4, 1)
        in_gap = all((job.tokens_left or 0) >= SHORT_FORECAST_TOKENS for job in live)
        if policy == "gap" and (self._credit_s >= _MOST_CREDIT_S or (in_gap and self._credit_s > 0)):
            return max(chunk // 32, 1)
        return 0

    def _start(self, job: W) -> bool:
        if len(self.running) >= self._limits.max_batch or not self._claim(job):
            return False
        self.waiting.remove(job)
        self.running.append(job)
        return True

    def _preempt(self) -> bool:
        """Puts one background job back in the queue. Its KV stays for as long as there is room."""
        for job in reversed(self.running):
            if job.background and not self._is_overdue(job):
                self._put_back(job)
                return True
        return False

    def _put_back(self, job: W) -> None:
        self.running.remove(job)
        self._release(job)
        self.waiting.appendleft(job)

    def _is_overdue(self, job: W) -> bool:
        return self._busy_s >= self._overdue_at[job]
