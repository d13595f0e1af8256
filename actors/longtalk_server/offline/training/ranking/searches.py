"""Plays histories through memory, and records what the search found for each message that is tried."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from longtalk_server.domain.events import Message
from longtalk_server.memory.focus.discourse import CONTEXT_MESSAGES
from longtalk_server.memory.focus.gate import Search
from longtalk_server.memory.focus.lookup import Lookup
from longtalk_server.memory.focus.tracking import Focus
from longtalk_server.memory.playback import Playback, PlayedUser
from longtalk_server.memory.policy import MemoryConfig
from longtalk_server.offline.training.ranking.histories import Script, ScriptLine, Trial, day_of, draft
from longtalk_server.tracker.tracker import Tracker


@dataclass(frozen=True, slots=True)
class Searched:
    trial: Trial
    search: Search
    holds: Sequence[frozenset[str]]
    """For each candidate, the needed evidence that its message holds."""
    has_vector: bool
    group: str


class _Session(Playback):
    def search(self, asking: Message, *, with_vector: bool) -> Search:
        memory = self.memory
        vector = self.encoder.track(asking.text) if self.encoder and with_vector else None
        far = self.fetch(lambda memory: memory.first_query(asking.text, asking.when), vector)
        retriever = memory.retriever(far, asking.seq)
        recent = [*memory.history.after(-1, 2 * CONTEXT_MESSAGES), asking]
        context = memory.parser.parse(recent, vector)
        focus = Focus.of(context, memory.config.heads if with_vector else None)
        return Lookup(retriever, memory.parser, None).search(recent, context, focus)


def searches(history: Script, config: MemoryConfig, tracker: Tracker) -> Iterator[Searched]:
    """Tries each message as usual, and a third of them again as when the tracker is down."""
    user = PlayedUser() if history.in_sessions else None
    played: list[tuple[ScriptLine, int]] = []

    def begin(day: int) -> _Session:
        return _Session(config, tracker, tracker.reader, summarises=False, session=f"{day:04}", user=user)

    def placed(line: ScriptLine, day: int) -> Message:
        return draft(line, day).placed(len(played), session.memory.leaf, day_of(day), str(len(played)))

    def tried(trial: Trial, day: int, name: str = "") -> Iterator[Searched]:
        session.pause()
        for with_vector in (True,) if len(trial.text) % 3 else (True, False):
            search = session.search(
                placed(ScriptLine("user", trial.text, name), day), with_vector=with_vector
            )
            seqs = (each.passage.span.seq for each in search.candidates)
            holds = [played[seq][0].tags & trial.needs if seq >= 0 else frozenset() for seq in seqs]
            yield Searched(trial, search, holds, with_vector, history.group)

    session = begin(0)
    for day, chat in enumerate(history.chats):
        for line in chat:
            if line.needs is not None:
                yield from tried(Trial(line.text, line.needs, line.source), day, line.name)
            session.append(placed(line, day))
            played.append((line, day))
        session.pause()
        session = begin(day + 1) if user else session
    for trial in history.trials:
        told = day_of(next((day for line, day in played if line.tags & trial.needs), 0))
        date = f"{told:%B} {told.day}, {told.year}" if trial.text.isascii() else f"{told.month}月{told.day}日"
        text = trial.text.replace("{day}", date).replace("{month}", f"{told:%B %Y}")
        yield from tried(trial._replace(text=text), len(history.chats))
