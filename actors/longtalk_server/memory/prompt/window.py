"""Chooses the turns that a new snapshot holds, and how much room each of them gets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from longtalk_server.memory.focus.topics import Exchange
from longtalk_server.memory.prompt.budget import Shares
from longtalk_server.memory.prompt.excerpts import Measure, WindowEntry
from longtalk_server.memory.prompt.trail import Trail, TrailCaps

NEWEST_TURNS = 2
"""This many of the newest turns stay in the window, ahead of any older turn however active."""
MIN_ACTIVITY = 0.25
"""The activity that an old turn needs to stay in the window, even where there is room for it."""
MIN_EXCERPT_TOKENS = 48
SEAM_TOKENS = 8
"""Tokens for the template's marks around the notes."""


@dataclass(frozen=True, slots=True)
class WindowCaps:
    """The limits on a window. Each cap in tokens is for a more pressing need than the one before."""

    turns: int
    usual: int
    newest_turn: int
    steps: int
    """The window may grow to this for the calls and remarks of the newest tool loops."""
    fresh_results: int
    """It may grow to this for results that end the prompt. It is zero if something else ends the prompt."""
    last_step: int
    """It may grow to this, at the cost of the notes, rather than leave out one of those results."""

    @classmethod
    def of(
        cls, shares: Shares, steadiness: float, head_tokens: int, notes_tokens: int, *, ends_in_result: bool
    ) -> Self:
        """Returns the caps for a head of that size, whose notes take at most `notes_tokens`."""
        beside_notes = head_tokens - notes_tokens - SEAM_TOKENS
        return cls(
            turns=shares.window_turns(steadiness),
            usual=min(shares.window(steadiness), beside_notes),
            newest_turn=min(shares.window(2.0), beside_notes),
            steps=beside_notes,
            fresh_results=max(shares.room - notes_tokens - SEAM_TOKENS, 1) if ends_in_result else 0,
            last_step=shares.room,
        )


def choose(
    turns: Sequence[Exchange], activity: Sequence[float], measure: Measure, caps: WindowCaps
) -> list[WindowEntry]:
    """Keeps the newest turn in any case, and then the most active while they fit."""
    if not turns:
        return []
    *others, newest = (Trail(turn, measure) for turn in turns)
    entries = newest.whole(caps.newest_turn)
    if not newest.has_tools:
        entries = entries or newest.fit(TrailCaps(0, caps.newest_turn))
        room = max(caps.usual - _tokens(entries), 0)
        return [*_earlier(others, activity, caps.turns, room, caps.steps - _tokens(entries) - room), *entries]
    # The turns that led up to a tool loop say what it is for, so they come before its old results.
    free = caps.steps - newest.brief_tokens
    room = max(min(caps.usual // 3, free), caps.usual - _tokens(entries) if entries else 0)
    earlier = _earlier(others, activity, caps.turns, room, free - room)
    taken, fresh_cap = _tokens(earlier), 0
    if entries and taken + _tokens(entries) <= caps.steps:
        return [*earlier, *entries]
    if caps.fresh_results:
        fresh_cap = max(caps.fresh_results - taken, min(newest.least_tokens, caps.last_step - taken))
    return [*earlier, *newest.fit(TrailCaps(caps.newest_turn - taken, caps.steps - taken, fresh_cap))]


def _earlier(
    trails: Sequence[Trail], activity: Sequence[float], max_turns: int, room: int, spare: int
) -> list[WindowEntry]:
    """Returns what the window holds of the turns before the newest, in the order of the log.

    The last of them that used tools may go past the room by `spare` tokens, so as to lose no step.
    """
    chosen, places = list[WindowEntry](), max_turns - 1
    first_new, first_recent = len(trails) + 1 - NEWEST_TURNS, len(trails) + 1 - max_turns
    last_loop = next((trail for trail in reversed(trails) if trail.has_tools), None)
    for at in sorted(range(len(trails)), key=lambda at: (at < first_new, -activity[at])):
        trail = trails[at]
        reach = room + (max(spare, 0) if trail is last_loop else 0)
        if not places or reach <= 0 or (at < first_recent and activity[at] < MIN_ACTIVITY):
            continue
        entries = trail.whole(room * 2 // 3 if at >= first_new else room)
        if not entries and trail.has_tools and (trail is last_loop or trail.brief_tokens <= room):
            steps_cap = min(max(trail.brief_tokens, room if trail is last_loop else room // 2), reach)
            if steps_cap >= min(trail.brief_tokens, 4 * MIN_EXCERPT_TOKENS):
                entries = trail.fit(TrailCaps(room // 2 if at >= first_new else 0, steps_cap))
        elif not entries and at >= first_new and room >= 4 * MIN_EXCERPT_TOKENS:
            entries = trail.fit(TrailCaps(0, room // 2))
        chosen += entries
        room, places = room - _tokens(entries), places - bool(entries)
    return sorted(chosen, key=lambda entry: entry.seq)


def _tokens(entries: Sequence[WindowEntry]) -> int:
    return sum(entry.tokens for entry in entries)
