"""The journal: the episodes of one session, or of all the others of its user."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from longtalk_server.domain.readings import Reading
from longtalk_server.memory.journal.episodes import Episode, MessageAt, cut_episodes
from longtalk_server.memory.journal.lines import Line
from longtalk_server.memory.journal.profile import Profile
from longtalk_server.text.terms import is_small_talk

MOST_EPISODES = 2_000
"""Past this many, a session keeps the newest half, and the worthiest of the rest."""
TOKENS_AN_EPISODE = 40
"""An edition is made from one new and one worthy episode for every so many of its tokens."""
MOST_AHEAD = 16


class SessionJournal:
    def __init__(self) -> None:
        self.episodes: list[Episode] = []

    def reopen(self, seq: int) -> int:
        """Drops the episodes that a change from that message on can touch. Returns where they began."""
        kept = max(bisect_left(self.episodes, seq, key=lambda each: each.first) - 1, 0)
        first = min([seq, *(each.first for each in self.episodes[kept : kept + 1])])
        del self.episodes[kept:]
        return first

    def extend(self, readings: Iterable[Reading], message_at: MessageAt) -> None:
        self.episodes += cut_episodes(readings, message_at)
        if len(self.episodes) > MOST_EPISODES:
            older, newer = self.episodes[: MOST_EPISODES // 2], self.episodes[MOST_EPISODES // 2 :]
            worthiest = sorted(older, key=lambda each: each.worth)[len(older) // 2 :]
            self.episodes = [*sorted(worthiest, key=lambda each: each.first), *newer]

    @property
    def lines(self) -> list[Line]:
        return [line for episode in self.episodes for line in episode.lines]


@dataclass(frozen=True)
class UserJournal:
    """A bounded part of what the user's other sessions hold. It stays the same until its revision rises."""

    revision: int = 0
    episodes: Sequence[Episode] = ()
    profile: Profile = field(default_factory=Profile)
    """The threads of those episodes' lines, and the worthiest of all."""

    @cached_property
    def lines(self) -> list[Line]:
        """A standing fact is among them however old its episode is."""
        standing = (said for item, _ in self.profile.standing() for said in item.current if said.session)
        told = {line.where: line for episode in self.episodes for line in episode.lines}
        return [*told.values(), *(Line.of(s) for s in standing if (s.session, s.span) not in told)]

    @property
    def ending(self) -> list[Line]:
        """The newest episode, with its last turns. The newest line comes first."""
        ended = [each for each in self.episodes if each.ending]
        if not ended:
            return []
        last = max(ended, key=lambda each: (each.when, each.last))
        told = (line for line in last.lines if line.worth)
        lines = {
            line.span: line for line in (*last.ending, *told) if not is_small_talk(line.text) or line.needs
        }
        return [lines[span] for span in sorted(lines, reverse=True)]


def last_day_ahead(episode: Episode) -> date:
    """Returns the day after which the episode looks ahead to nothing."""
    days = (date.max if line.is_yearly else line.due or line.until for line in episode.lines)
    return max(filter(None, days), default=date.min)
