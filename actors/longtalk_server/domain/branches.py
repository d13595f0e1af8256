"""The shape of a session's tree of messages, known from its unbranched runs alone."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Run:
    """Messages that each follow the one before. No other message has a seq between `first` and `last`."""

    first: int
    last: int
    parent: int | None


@dataclass(frozen=True, slots=True)
class Tree:
    runs: Sequence[Run]
    """The runs in the order of their seqs."""

    def run_of(self, seq: int) -> Run:
        return self.runs[bisect_right(self.runs, seq, key=lambda run: run.first) - 1]

    def forks(self, parent: int | None) -> list[int]:
        """Returns the children of that message that begin a run. For None, those are the roots."""
        return [run.first for run in self.runs if run.parent == parent]

    def newest_below(self, seq: int) -> int:
        """Returns the newest message on any path through that one."""
        own = self.run_of(seq)
        reached, newest = {own}, own.last
        for run in self.runs:
            if run.parent is not None and run.parent >= seq and self.run_of(run.parent) in reached:
                reached.add(run)
                newest = run.last
        return newest
