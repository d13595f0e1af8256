"""Gives the model as many threads as there are cores that other programs leave free.

Threads wait for each other at every operation, so one that shares its core holds up all the rest.
Of two cores with one busy, a single thread decodes about three times as fast as two.
"""

import contextlib
import os
import time
from pathlib import Path

import psutil  # type: ignore[import-untyped, unused-ignore]

MOST_THREADS = 16  # Memory bandwidth runs out before this.
_WINDOW_S = 0.5
_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class ThreadBudget:
    def __init__(self, fixed: int) -> None:
        """`fixed` is the number of threads to use, or 0 to follow the number of free cores."""
        self._fixed = fixed
        everything = range(os.cpu_count() or 1)
        self._cores = set(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else everything)
        self._most = min(psutil.cpu_count(logical=False) or 1, len(self._cores), _quota_cores())
        self._since_s, self._others_s = time.monotonic(), self._read_others_s()
        self._threads = fixed or self._most

    def threads(self) -> int:
        now_s = time.monotonic()
        if self._fixed or now_s - self._since_s < _WINDOW_S:
            return self._threads
        others_s = self._read_others_s()
        free = len(self._cores) - (others_s - self._others_s) / (now_s - self._since_s)
        self._since_s, self._others_s = now_s, others_s
        self._threads = max(1, min(round(free), self._most))
        return self._threads

    def _read_others_s(self) -> float:
        """CPU time that other processes have used on these cores. Niced ones give way, and do not count."""
        cores = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in self._cores]
        return float(sum(times.user + times.system for times in cores)) - time.process_time()


def _quota_cores() -> int:
    """Returns a container's CPU limit in cores, which its affinity mask does not show."""
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, _CGROUP_QUOTA.read_text().split())
        return max(1, min(quota // period, MOST_THREADS))
    return MOST_THREADS
