"""The forms that a step can take in a window, and how the chosen ones are put together."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from longtalk_server.domain.chat import SEAM, ChatMessage, with_added
from longtalk_server.domain.events import Message, as_chat
from longtalk_server.domain.spans import Span
from longtalk_server.memory.agent.handles import TextHandle
from longtalk_server.memory.agent.pairing import pair, quote_stray
from longtalk_server.memory.agent.working_set import Copy
from longtalk_server.memory.prompt.budget import Budget
from longtalk_server.memory.prompt.window import folding
from longtalk_server.memory.prompt.window.excerpts import LEAST_CHARS, Excerpter, Measure, WindowEntry, shared


@dataclass(frozen=True, slots=True)
class StepForm:
    """Either messages, or lines for a note."""

    tokens: int
    entries: tuple[WindowEntry, ...] = ()
    folded: str = ""
    shown: tuple[Span, ...] = ()
    """An empty span for each message of which the lines give more than a hint."""

    @classmethod
    def of(cls, entries: Sequence[WindowEntry]) -> "StepForm":
        return cls(sum(each.tokens for each in entries), tuple(entries))


class TrailStep:
    """A message, with the results of any calls that it makes. Nothing is measured until it is asked for."""

    def __init__(self, messages: Sequence[Message], budget: Budget) -> None:
        self.messages, self.first, self._budget = messages, messages[0], budget
        self.is_talk = len(messages) == 1 and self.first.role != "tool" and not self.first.tool_calls

    @cached_property
    def whole(self) -> StepForm:
        return StepForm.of([each.whole for each in self._parts])

    @cached_property
    def line(self) -> StepForm:
        return self._folded(folding.step_line(self.messages, self.handle()))

    def handle(self, since: int | None = None) -> TextHandle | None:
        return TextHandle.of(self.first, since) if self._budget.offers_recall else None

    def within(self, room: int) -> StepForm:
        """Shortens all but the calls. If those leave too little, the form is larger than the room."""
        return StepForm.of(shared(self._parts, room))

    def holding(self, copies: Sequence[Copy]) -> StepForm:
        """Returns the step with the later edits in its copies. What a call wrote is folded, never changed."""
        is_changed = any(each.is_edit or each.edits or each.doubts for each in copies)
        if is_changed and all(each.place is None for each in copies):
            return self._folded(folding.with_written(copies, self.handle()), self.messages[:1])
        parts = [each.whole for each in self._parts]
        for copy in copies:
            if copy.place and (copy.edits or copy.doubts):
                parts[copy.place] = self._parts[copy.place].rewritten(folding.with_caveats(copy))
        return StepForm.of(parts)

    def with_results(self, room: int) -> StepForm:
        """Folds the calls, so that their results get the room."""
        chars = max(
            LEAST_CHARS, min(4 * room, max(folding.REMARK_CHARS, *(len(m.text) for m in self.messages)))
        )
        while True:
            form = self._folded(folding.with_results(self.messages, chars, self.handle()), self.messages)
            if form.tokens <= room or chars == LEAST_CHARS:
                return form
            chars = max(min(chars * room // form.tokens, chars * 9 // 10), LEAST_CHARS)

    def _folded(self, lines: str, shown: Sequence[Message] = ()) -> StepForm:
        spans = tuple(Span(each.seq, 0, 0) for each in shown)
        return StepForm(self._budget.counter.count(lines) + 1, folded=lines, shown=spans)

    @cached_property
    def _parts(self) -> list[Excerpter]:
        """Each message is measured as it will be rendered, and a call pays for the results that it lacks."""
        pairing, measure = pair([as_chat(message) for message in self.messages]), self._budget.measure
        owed = sum(map(measure, pairing.missing))

        def measure_at(at: int) -> Measure:
            if at in pairing.strays:
                return lambda chat: measure(quote_stray(chat))
            return lambda chat: measure(chat) + (owed if at == 0 else 0)

        return [
            Excerpter(self.messages[at], chat, measure_at(at), self._budget.offers_recall)
            for at, chat in enumerate(pairing.messages)
        ]


def assembled(
    steps: Sequence[TrailStep], forms: Mapping[int, StepForm], gaps: Collection[int], measure: Measure
) -> list[WindowEntry]:
    """Returns the window, with a note for each run of steps that are folded or have no form.

    `gaps` are the seqs of the steps before which messages are missing from `steps` too.
    """
    entries, run, missing_from = list[WindowEntry](), list[StepForm](), None
    for at, step in enumerate(steps):
        if missing_from is None and (at not in forms or step.first.seq in gaps):
            missing_from = steps[at - 1].messages[-1].seq + 1 if at else 0 if gaps else step.first.seq
        if missing_from is not None and (at in forms or step is steps[-1]):
            last = steps[at - 1] if at and at in forms and step.first.seq not in gaps else step
            run.append(StepForm(0, folded=folding.gap_line(last.handle(missing_from))))
            missing_from = None
        if (form := forms.get(at)) and form.folded:
            run.append(form)
        elif form:
            entries[-1:] = _around(entries[-1:], run, form.entries, measure, step.first.seq)
            run = []
    entries[-1:] = _around(entries[-1:], run, (), measure, steps[-1].first.seq)
    return entries


def _around(
    before: Sequence[WindowEntry],
    run: Sequence[StepForm],
    after: Sequence[WindowEntry],
    measure: Measure,
    seq: int,
) -> list[WindowEntry]:
    """Puts the run's note in a neighbour, since some servers refuse a user's message after a result."""
    if not run:
        return [*before, *after]
    note, shown = folding.note_of([each.folded for each in run]), [s for each in run for s in each.shown]

    def holding(host: WindowEntry, chat: ChatMessage) -> WindowEntry:
        tokens = host.tokens + measure(chat) - measure(host.chat)
        return WindowEntry(host.seq, chat, (*host.shown, *shown), tokens)

    if after and after[0].chat.role == "user":
        return [*before, holding(after[0], with_added(after[0].chat, note)), *after[1:]]
    if before and (chat := before[0].chat).role != "assistant":
        return [holding(before[0], replace(chat, content=chat.content + SEAM + note)), *after]
    alone = ChatMessage("user", note)
    return [*before, WindowEntry(seq, alone, tuple(shown), measure(alone)), *after]
