"""Builds the next snapshot, whether in a pause or because a turn found no room under the current one."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from longtalk_server.domain.events import Message, as_chat, visible
from longtalk_server.domain.spans import Span, Tier
from longtalk_server.memory.agent.identifiers import identifiers
from longtalk_server.memory.agent.pairing import paired, reasoning_in_loop
from longtalk_server.memory.facts.directives import Directives
from longtalk_server.memory.focus import topics
from longtalk_server.memory.focus.topics import Exchange
from longtalk_server.memory.journal.knowledge import Knowledge
from longtalk_server.memory.journal.lines import Line
from longtalk_server.memory.prompt import window
from longtalk_server.memory.prompt.budget import Budget, Shares
from longtalk_server.memory.prompt.editions import Editor
from longtalk_server.memory.prompt.excerpts import WindowEntry, abridged
from longtalk_server.memory.prompt.lookback import recent_messages
from longtalk_server.memory.prompt.notes import Notes, NoteWriter
from longtalk_server.memory.prompt.render import system_message
from longtalk_server.memory.prompt.snapshot import Edition, PromptRequest, PromptState, Snapshot
from longtalk_server.memory.search.archive import Archive
from longtalk_server.memory.search.chunks import Chunk
from longtalk_server.memory.search.history import History

LOOK_BACK_TURNS = 40
_NOTES_SHARE = 0.6
"""The notes may take this share of the head before the window gets any."""
_LEAST_CUT_TOKENS = 16

EditionWithin = Callable[[int], Edition]
"""Returns the user's edition, in at most so many tokens."""


@dataclass(frozen=True, slots=True)
class _Layout:
    """Where the head ends."""

    recent: Sequence[Exchange]
    through: int
    room: int
    """The tokens that the tail leaves for the head."""
    is_overlong: bool = False
    """Whether the head ends in a message that is longer than the budget."""
    ends_in_result: bool = False


@dataclass(frozen=True, slots=True)
class Freezer:
    """Reads the session's state, and changes none of it."""

    budget: Budget
    history: History
    archive: Archive
    knowledge: Knowledge
    directives: Directives
    state: PromptState
    without: Collection[Tier]
    needed_first: Callable[[Message, str], list[Chunk]]
    """Orders a long message's chunks, given the user's message before it."""

    def freeze(
        self, request: PromptRequest, journal: Sequence[Line], editor: Editor, edition: EditionWithin
    ) -> Snapshot:
        """Returns a snapshot that fits the budget with its tail, provided that the instructions alone do."""
        budget, previous, instructions = self.budget, self.state.snapshot, request.instructions
        whole = budget.shares(instructions)
        layout = self._lay_out(request, whole.room)
        # A long message squeezes recall first, then the head.
        profile = edition(
            min(whole.journal, layout.room // 4 if layout.is_overlong else layout.room * 2 // 3)
        )
        shares, room = whole.beside(profile.tokens), layout.room - profile.tokens
        head_room = min(
            shares.snapshot + request.widen * shares.next_message, max(room - shares.recall, room * 2 // 3)
        )
        through = layout.through
        pins = [pin for pin in self.directives.pins.values() if pin.message is None or pin.message <= through]
        ids = identifiers([message for turn in layout.recent for message in turn])
        writer = NoteWriter(pins, ids, journal, editor, self.without, shares)

        def notes_beside(shown: Sequence[Span], cap_tokens: int) -> Notes:
            def in_view(span: Span) -> bool:
                return span.seq > through or any(other.covers(span) for other in shown)

            return writer.write(in_view, cap_tokens)

        # The notes depend on what the window shows, so the window is sized against their upper bound.
        most_notes = int(head_room * _NOTES_SHARE)
        notes_tokens = budget.counter.count(notes_beside((), most_notes).text)
        entries, caps = self._window(layout, shares, head_room, notes_tokens, room, widen=request.widen)
        shown = tuple(span for entry in entries for span in entry.shown)
        window_tokens = sum(entry.tokens for entry in entries)
        cap_tokens = (
            head_room - window_tokens - window.SEAM_TOKENS if window_tokens <= caps.steps else most_notes
        )
        while True:
            notes = notes_beside(shown, cap_tokens)
            system = system_message(instructions.system, profile.text, notes.text)
            added = budget.size(instructions, system) - (budget.tokens - whole.room)
            if not (notes.text or profile.text) or added + window_tokens <= layout.room:
                break
            profile = profile if notes.text else Edition()
            cap_tokens -= max(added + window_tokens - layout.room, _LEAST_CUT_TOKENS)
        summary = (line.text for line in notes.quoted if line.tier == "summary")
        summary_tokens = budget.counter.count("\n".join(summary))
        return Snapshot(
            version=previous.version + 1,
            through=through,
            notes=notes.text,
            window=tuple(entry.chat for entry in entries),
            sources=tuple(entry.seq for entry in entries),
            shown=shown,
            slot_sources=tuple(sorted(notes.slot_sources | notes.sources("slots"))),
            summary_sources=tuple(sorted(notes.sources("summary"))),
            directed=self.directives.last,
            tokens={
                "slots": added - summary_tokens - profile.tokens,
                "summary": summary_tokens,
                "window": window_tokens,
            },
            overflow=notes.overflow,
            focus=self.state.levels,
            read=self.knowledge.threads.through,
            profile=profile,
            omitted_pins=tuple(pin.seq for pin in pins if pin.seq not in notes.pins),
            noted=tuple(line.span for line in notes.quoted),
            expires=editor.expiry(notes.quoted),
        )

    def _lay_out(self, request: PromptRequest, room: int) -> _Layout:
        """A turn that still awaits its reply stays in the tail if it can, so that it may be given recall."""
        budget, previous = self.budget, self.state.snapshot
        messages = recent_messages(self.history, previous, request.pending)
        recent = topics.turns(reasoning_in_loop(visible(messages)))[-LOOK_BACK_TURNS:]
        through = messages[-1].seq if messages else previous.through
        ends_in_result = bool(recent) and recent[-1][-1].role == "tool"
        if not (recent and _is_open(recent[-1])):
            return _Layout(recent, through, room, ends_in_result=ends_in_result)
        opening, *steps = recent[-1]
        tokens = sum(map(budget.measure, paired([as_chat(message) for message in recent[-1]])))
        if opening.seq > previous.through and tokens <= (room // 3 if steps else room):
            return _Layout(recent[:-1], -1 if opening.parent is None else opening.parent, room - tokens)
        return _Layout(recent, through, room, budget.measure(as_chat(opening)) > room, ends_in_result)

    def _window(
        self, layout: _Layout, shares: Shares, head_room: int, notes_tokens: int, room: int, *, widen: bool
    ) -> tuple[list[WindowEntry], window.WindowCaps]:
        recent, traces = layout.recent, self.state.traces.values()
        steadiness = 2.0 if widen else topics.steadiness(recent, self.archive.keywords, self.state.shifts)
        recalled = {each.span.seq for trace in traces for each in trace.recalled[:2] if not each.session}
        turns = [
            *self._older_turns({*self.state.snapshot.sources, *recalled}, recent, layout.through),
            *recent,
        ]
        caps = window.WindowCaps.of(
            shares, steadiness, head_room, notes_tokens, ends_in_result=layout.ends_in_result
        )
        activity = self._activity(turns, recalled)
        if layout.is_overlong:
            return self._around_long(turns, activity, caps, room - notes_tokens - window.SEAM_TOKENS), caps
        return window.choose(turns, activity, self.budget.measure, caps), caps

    def _around_long(
        self, turns: Sequence[Exchange], activity: Sequence[float], caps: window.WindowCaps, room: int
    ) -> list[WindowEntry]:
        """A message that is longer than the budget gets the room that its tool loop or a few turns leave."""
        *earlier, (message, *steps) = turns
        if steps:
            chosen = window.choose(turns, activity, self.budget.measure, caps)
            entries = [each for each in chosen if each.seq != message.seq]
            room -= (room - sum(each.tokens for each in chosen)) // 3  # For the next steps.
        else:
            caps = replace(caps, usual=room // 5, newest_turn=room // 5, steps=room // 5)
            entries = window.choose(earlier, activity[:-1], self.budget.measure, caps)
        wanted = self.needed_first(message, earlier[-1][0].text if earlier else "")
        entries.append(abridged(message, wanted, self.budget, room - sum(each.tokens for each in entries)))
        return sorted(entries, key=lambda each: each.seq)

    def _older_turns(self, seqs: Collection[int], recent: Sequence[Exchange], through: int) -> list[Exchange]:
        """The plain exchanges, from before the recent turns, that those messages belong to."""
        history, found = self.history, {}
        for message in filter(None, map(history.get, seqs)):
            opening = (
                message if message.role == "user" or message.parent is None else history.get(message.parent)
            )
            if opening and opening.role == "user" and opening.seq < (recent[0][0].seq if recent else through):
                reply = message if message is not opening else history.following(opening.seq)
                if (
                    reply
                    and reply.role == "assistant"
                    and not reply.tool_calls
                    and len(visible([opening, reply])) == 2
                ):
                    found[opening.seq] = [opening, reply]
        return [found[seq] for seq in sorted(found)]

    def _activity(self, turns: Sequence[Exchange], recalled: Collection[int]) -> list[float]:
        """Scores each turn: highest if it brought in words that are still in use, and otherwise by age."""
        index, subjects = self.archive.keywords, [topics.subject(turn) for turn in turns]
        expected = next((t.regions for t in reversed(self.state.traces.values()) if t.regions), ())
        in_use = set().union(*subjects[-3:])
        unclaimed, scores = set(in_use), []
        for at, (turn, words) in enumerate(zip(turns, subjects, strict=True)):
            introduced, unclaimed = words & unclaimed, unclaimed - words
            spans = [Span(message.seq, 0, len(message.text)) for message in turn]
            is_unfit = any(map(self.knowledge.is_outdated, spans)) or not all(
                map(self.knowledge.threads.may_stand_at, spans)
            )
            scores.append(
                0.4 * topics.shared(words, in_use, index)
                + min(sum(index.rarity(word) for word in sorted(introduced)), 1.0) * (len(introduced) > 1)
                + 0.6 * 0.8 ** (len(turns) - 1 - at)
                + 0.1 * any(message.seq in recalled for message in turn)
                + 0.4 * any(message.seq in expected for message in turn)
                - 2 * is_unfit
            )
        return scores


def _is_open(turn: Exchange) -> bool:
    return turn[0].role == "user" and (turn[-1].role != "assistant" or bool(turn[-1].tool_calls))
