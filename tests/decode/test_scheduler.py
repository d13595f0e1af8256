"""The scheduler, simulated with a model whose step takes 50 ms and 5 ms a token."""

from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longtalk_server.decode.scheduler import Scheduler, StepLimits


@dataclass(eq=False)
class Job:
    pending: int
    reply_tokens: int = 0
    background: bool = False
    size: int = 1
    tokens_left: int | None = None
    tenant: str = ""


class Simulation:
    def __init__(self, policy="gap", max_batch=4, memory=100):
        self.limits = StepLimits(max_batch, 256, policy)
        self.scheduler = Scheduler(self.limits, self.claim, self.release)
        self.free, self.now_s, self.finished = memory, 0.0, []

    def claim(self, job):
        fits = job.size <= self.free
        self.free -= job.size * fits
        return fits

    def release(self, job):
        self.free += job.size

    def add(self, *jobs):
        for job in jobs:
            self.scheduler.add(job)
        return jobs

    def step(self):
        self.scheduler.admit()
        plan = self.scheduler.plan()
        seconds = 0.05 + 0.005 * sum(plan.values())
        for job, count in plan.items():
            assert 0 < count <= job.pending
            job.pending -= count
            if not job.pending and job.reply_tokens > 1:
                job.pending, job.reply_tokens = 1, job.reply_tokens - 1
                job.tokens_left = job.reply_tokens
            if not job.pending:
                self.scheduler.remove(job)
                self.finished.append(job)
        self.scheduler.record(plan, seconds)
        self.now_s += seconds
        return plan


jobs = st.builds(Job, st.integers(1, 900), st.integers(0, 40), st.booleans(), st.integers(1, 10))


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(jobs, st.integers(0, 5)), max_size=12), st.sampled_from(["gap", "idle", "unthrottled"])
)
def test_all_work_ends_within_the_limits_and_no_stream_skips_a_step(arrivals, policy):
    world = Simulation(policy, memory=12)
    scheduler = world.scheduler

    def step():
        had_work = bool(scheduler.running or scheduler.waiting)
        streams = [job for job in scheduler.running if job.tokens_left and not job.background]
        plan = world.step()
        assert bool(plan) == had_work
        assert all(plan[job] == 1 for job in streams)
        assert len(plan) <= 4
        live_tokens = sum(count for job, count in plan.items() if not job.background)
        assert live_tokens <= (32 + 4 if streams else 256)

    for job, pause in arrivals:
        world.add(job)
        for _ in range(pause):
            step()
    while len(world.finished) < len(arrivals):
        step()
    assert world.free == 12


def test_a_short_turn_does_not_wait_for_a_long_prompt():
    world = Simulation()
    _, short = world.add(Job(6000), Job(20))
    world.step()
    assert world.finished == [short]


@pytest.mark.parametrize(
    ("policy", "slowdown", "progress"),
    [("gap", (1.03, 1.1), True), ("idle", (1, 1), False), ("unthrottled", (5, 9), True)],
)
def test_what_each_policy_costs_a_reply(policy, slowdown, progress):
    world = Simulation(policy)
    reply, work = world.add(Job(1, 400), Job(10**6, background=True))
    while reply not in world.finished:
        world.step()
    assert slowdown[0] <= round(world.now_s / (400 * 0.055), 6) <= slowdown[1]
    assert (work.pending < 10**6) == progress


def test_a_first_token_and_a_reply_about_to_end_carry_no_background_work():
    world = Simulation()
    reply, _ = world.add(Job(300, 15), Job(1000, background=True))
    while reply not in world.finished:
        assert list(world.step()) == [reply]


@pytest.mark.parametrize("memory", [100, 2], ids=["no free place", "no free memory"])
def test_background_work_ends_under_a_load_that_never_lets_up(memory):
    world = Simulation(memory=memory)
    [work] = world.add(Job(100, background=True, size=2))
    while work not in world.finished:
        while len(world.scheduler.waiting) < 6:
            world.add(Job(30, 5))
        world.step()
        assert world.now_s < 300


def test_a_tenants_one_job_does_not_wait_for_anothers_queue():
    world = Simulation(max_batch=2)
    world.add(*(Job(10, 5, tenant="busy") for _ in range(20)))
    world.step()
    (lone,) = world.add(Job(10, 5, tenant="quiet"))
    while lone not in world.finished:
        world.step()
    assert len(world.finished) <= 4
