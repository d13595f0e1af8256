"""A user's days, with a reader that is told its answers, so that the journal's logic needs no model."""

import re
import zlib
from datetime import timedelta

from longtalk_server.domain.readings import Reading, Statement
from longtalk_server.domain.spans import Span
from longtalk_server.memory.playback import Playback, PlayedUser
from longtalk_server.memory.policy import MemoryConfig, Policy
from longtalk_server.text.sentences import prose
from memory.talk import CONCEPTS, NOON, Counter, said

_MARKED = re.compile(r"<([a-z_ ]+)> ")
_ACTS = "rule fact value revise goal result end agree offer task ask chat paste"


class ToldReader:
    """A sentence does what the mark before it says, as in "<fact passing> I have flu.", or is idle."""

    def __init__(self):
        self._marks = {}

    def unmarked(self, text):
        for marks, following in zip(*[iter(_MARKED.split(text)[1:])] * 2, strict=True):
            start, end = next(prose(following))
            self._marks[following[start:end]] = marks.split()
        return _MARKED.sub("", text)

    def read(self, messages):
        return [self._read(message) for _, message in messages]

    def named(self, request, sentences):
        return [[] for _ in sentences]

    def _read(self, message):
        spans = [Span(message.seq, *bounds) for bounds in prose(message.text)]
        marks = {span: self._marks.get(message.text[span.start : span.end], []) for span in spans}
        wanted = [span for span in spans if message.role == "user" or "offer" in marks[span]]
        statements = tuple(_statement(message, span, marks[span]) for span in wanted)
        commitments = tuple(span for span in spans if "commits" in marks[span])
        refusals = tuple(span for span in spans if "declines" in marks[span])
        return Reading(message.seq, message.parent, statements, commitments=commitments, refusals=refusals)


def _statement(message, span, marks):
    text = message.text[span.start : span.end]
    act = next((each for each in marks if each in _ACTS.split()), "ask" if "?" in text else "chat")
    return Statement(
        span=span,
        text=text,
        speaker=message.role,
        by_user=message.role == "user",
        when=message.when,
        act=act,
        confidence=1,
        importance=3 if "harm" in marks else 2,
        topic=bytes(127 * (at == zlib.crc32(text.encode()) % 128) for at in range(128)),
        about="self",
        intent="secret" if "secret" in marks else "",
        tells=float(bool(marks) and act not in ("agree", "ask", "paste")),
        leans=act == "agree",
        term=next((each for each in marks if each in ("passing", "yearly", "job")), ""),
    )


class Diary:
    """Day 0 is Monday, 6 May 2024. Each day is a session of its own, unless one is named."""

    def __init__(self, budget=4000, zoned=True, **policy):
        self._config = MemoryConfig(Policy(**policy), Counter(), budget, CONCEPTS)
        self._reader, self._user, self._zoned = ToldReader(), PlayedUser(), zoned

    def session(self, name):
        name = str(name)
        known = self._user.sessions.get(name)
        return known or Playback(self._config, None, self._reader, session=name, user=self._user)

    def say(self, day, text, reply="OK.", session=None):
        """Plays a turn, and returns its prompt."""
        played = self.session(day if session is None else session)
        played.append(self._message(played, day, "user", text))
        prompt = played.reply(self._message(played, day, "assistant", reply))
        played.pause()
        return prompt

    def add(self, day, role, text, **fields):
        played = self.session(day)
        played.append(self._message(played, day, role, text, **fields))

    def ask(self, day, text="Hello.", session="new"):
        played = self.session(session)
        return played.prompt([self._message(played, day, "user", text)])

    def head(self, day):
        return self.ask(day).snapshot.profile.text

    def _message(self, played, day, role, text, **fields):
        seq, when = len(played.log), NOON + timedelta(day, seconds=len(played.log))
        draft = said(self._reader.unmarked(text), role, time=when if self._zoned else None, **fields)
        return draft.placed(seq, played.memory.leaf, when, f"m{seq}")


def written(prompt):
    return "".join(f"<{message.role}>\n{message.content}\n" for message in prompt.messages)
