"""Fits one turn into the window, however many steps it took.

An agent can run a tool again, but it cannot work out again what it did and why. So a turn gives way in
this order: old results, from the oldest; then long arguments and long remarks; and last, whole steps.
The results that the model is about to read for the first time are *fresh*, and get all the room that is left.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from longtalk_server.domain.events import Message, as_chat
from longtalk_server.memory.agent.pairing import pair, quote_stray, split_steps
from longtalk_server.memory.prompt.excerpts import Excerpter, Measure, WindowEntry

OMITTED_STEPS = "\n[… steps omitted …]"
_SHORT_RESULT_TOKENS = 128
"""Every old result may have this much, before the newest of them are restored in full."""

TrailStep = Sequence[Excerpter]


@dataclass(frozen=True, slots=True)
class TrailCaps:
    """How many tokens a turn may reach by showing more of each kind of text."""

    old_results: int
    steps: int
    """This cap is for the user's message, the calls and the remarks."""
    fresh_results: int = 0
    """This cap is zero unless the turn ends the prompt."""


class Trail:
    """The steps of one turn. Nothing is measured until a size is asked for."""

    def __init__(self, turn: Sequence[Message], measure: Measure) -> None:
        self._turn, self._measure = turn, measure
        self.has_tools = any(message.tool_calls or message.role == "tool" for message in turn)

    @cached_property
    def _steps(self) -> list[TrailStep]:
        return [_excerpters(step, self._measure) for step in split_steps(self._turn)]

    @property
    def brief_tokens(self) -> int:
        """The room in which no step is left out."""
        return sum(map(_brief_tokens, self._steps))

    @property
    def least_tokens(self) -> int:
        """The room that the turn's opening and its last step cannot do without."""
        return sum(map(_least_tokens, self._ends()))

    def whole(self, room: int) -> list[WindowEntry]:
        """Returns all of the messages unchanged if they fit, or else none."""
        entries = []
        for each in _flat(self._steps):
            entries.append(each.whole)
            if (room := room - each.whole.tokens) < 0:
                return []
        return entries

    def fit(self, caps: TrailCaps) -> list[WindowEntry]:
        """Returns the turn, shortened as far as need be. It is empty if not even the opening fits."""
        fresh = [each for each in self._steps[-1] if each.chat.role == "tool"] if caps.fresh_results else []
        most = caps.fresh_results if fresh else caps.steps
        # Fresh results may claim half of the room before the earlier steps get any.
        claimed = min(sum(each.whole.tokens - each.least.tokens for each in fresh), most // 2)
        steps_cap = min(caps.steps, most - claimed)
        steps = self._kept(steps_cap, most)
        forms = _Forms(_flat(steps))
        if forms.tokens > most:
            return []
        fresh = [each for each in fresh if each in forms.entries]
        said = [each for each in forms.entries if each.chat.role != "tool"]
        old = [each for each in forms.entries if each.chat.role == "tool" and each not in fresh]
        if fresh or sum(map(_brief_tokens, steps)) <= steps_cap:
            forms.make_brief(reversed(said), most)
            forms.make_brief(old, most)
        forms.share(said, steps_cap)
        forms.share(fresh, most)
        old_cap = min(caps.old_results, most)
        forms.share(old, old_cap, each_tokens=_SHORT_RESULT_TOKENS)
        for each in reversed(old):
            forms.share([each], old_cap)
        return list(forms.entries.values())

    def _ends(self) -> list[TrailStep]:
        """Returns the opening and the last step, with a mark if there are steps between them."""
        return self._steps if len(self._steps) <= 2 else [_marked(self._steps[0]), self._steps[-1]]

    def _kept(self, cap: int, most: int) -> list[TrailStep]:
        """Returns the opening, the last step if it can fit at all, and the newest others within the cap."""
        if len(self._steps) == 1 or self.brief_tokens <= cap:
            return self._steps
        opening, *between, last = self._steps
        if self.least_tokens > most:
            kept = [_marked(opening)]
        elif not between:
            return self._steps
        else:
            kept = [_marked(opening), last]
        free = cap - sum(map(_brief_tokens, kept))
        for step in reversed(between):
            if (tokens := _brief_tokens(step)) <= free:
                kept.insert(1, step)
                free -= tokens
            elif tokens <= cap // 2:  # One huge step does not take all the older ones with it.
                break
        return kept


class _Forms:
    """Holds the form that each message has so far. Each begins as its least, and only grows."""

    def __init__(self, messages: Iterable[Excerpter]) -> None:
        self.entries = {each: each.least for each in messages}
        self.tokens = sum(entry.tokens for entry in self.entries.values())

    def make_brief(self, messages: Iterable[Excerpter], cap: int) -> None:
        for each in messages:
            self._grow(each, each.brief, cap)

    def share(self, messages: Sequence[Excerpter], cap: int, each_tokens: int | None = None) -> None:
        """Shares out the room up to the cap: short messages become whole, and long ones grow equally."""
        waiting = sorted(messages, key=lambda each: each.whole.tokens - self.entries[each].tokens)
        for at, each in enumerate(waiting):
            room = self.entries[each].tokens + (cap - self.tokens) // (len(waiting) - at)
            if (room := min(room, each_tokens or room)) > self.entries[each].tokens:
                self._grow(each, each.within(room), cap)

    def _grow(self, each: Excerpter, entry: WindowEntry, cap: int) -> None:
        if 0 <= (added := entry.tokens - self.entries[each].tokens) <= cap - self.tokens:
            self.entries[each] = entry
            self.tokens += added


def _excerpters(step: Sequence[Message], measure: Measure) -> TrailStep:
    """Each message is measured as it will be rendered, and a call pays for the results that it lacks."""
    pairing = pair([as_chat(message) for message in step])
    owed = sum(map(measure, pairing.missing))

    def measure_at(at: int) -> Measure:
        if at in pairing.strays:
            return lambda chat: measure(quote_stray(chat))
        return lambda chat: measure(chat) + (owed if at == 0 else 0)

    return [Excerpter(step[at], chat, measure_at(at)) for at, chat in enumerate(pairing.messages)]


def _marked(opening: TrailStep) -> TrailStep:
    first, *results = opening
    return (
        opening
        if first.chat.content.endswith(OMITTED_STEPS)
        else [replace(first, ending=OMITTED_STEPS), *results]
    )


def _flat(steps: Iterable[TrailStep]) -> Iterable[Excerpter]:
    return (each for step in steps for each in step)


def _brief_tokens(step: TrailStep) -> int:
    return sum(each.brief.tokens for each in step)


def _least_tokens(step: TrailStep) -> int:
    return sum(each.least.tokens for each in step)
