"""A user's sessions with a reader that is told its answers, so that the logic of hiding needs no model."""

import re
import zlib
from datetime import timedelta

from longtalk_server.domain.events import body
from longtalk_server.domain.hides import masked
from longtalk_server.domain.readings import FORGETTING, Reading, Statement
from longtalk_server.domain.spans import Span
from longtalk_server.memory.playback import Playback, PlayedUser
from longtalk_server.memory.policy import MemoryConfig, Policy
from longtalk_server.text.terms import content_words
from memory.talk import CONCEPTS, NOON, Counter, said

_SENTENCE = re.compile(r"[^\s.。;][^.。;]*[.。;]?")


class ScriptedReader:
    """A sentence is a fact unless `labels` gives it an intent or an act.

    A request names the sentences that hold its last word.
    """

    def __init__(self, labels):
        self._labels = labels

    def read(self, messages):
        return [Reading(m.seq, m.parent, tuple(self._statements(m))) for _, m in messages]

    def named(self, request, sentences):
        wanted = content_words(request.split()[-1])
        return [[(0, len(each))] * bool(wanted and wanted <= content_words(each)) for each in sentences]

    def _statements(self, message):
        for found in _SENTENCE.finditer(message.text if message.role == "user" else ""):
            label = self._labels.get(found[0], "fact")
            is_act = label in ("fact", "revise", "chat", "task")
            yield Statement(
                span=Span(message.seq, *found.span()),
                text=found[0],
                speaker=message.name or "user",
                by_user=True,
                when=message.when,
                act=label if is_act else "forget" if label in (*FORGETTING, "doubtful") else "fact",
                intent="" if is_act or label == "doubtful" else label,
                confidence=1,
                importance=3,
                topic=bytes(127 * (at == zlib.crc32(found[0].encode()) % 128) for at in range(128)),
            )


class Person:
    def __init__(self, labels=None):
        self._reader, self.user, self._now = ScriptedReader(labels or {}), PlayedUser(), NOON
        self._config = MemoryConfig(Policy(), Counter(), 2000, CONCEPTS)

    def session(self, place):
        return self.user.sessions.get(place) or Playback(
            self._config, None, self._reader, session=place, user=self.user
        )

    def _placed(self, place, text, role, **fields):
        session, self._now = self.session(place), self._now + timedelta(minutes=1)
        seq = len(session.log)
        return said(text, role, **fields).placed(seq, session.memory.leaf, self._now, f"{place}/{seq}")

    def add(self, place, text, role="user", **fields):
        self.session(place).append(self._placed(place, text, role, **fields))

    def say(self, place, text, reply="OK.", **fields):
        """Returns the turn's prompt."""
        self.add(place, text, **fields)
        self.session(place).pause()
        prompt = self.session(place).reply(self._placed(place, reply, "assistant"))
        self.session(place).pause()
        return "\n".join(each.content for each in prompt.messages)

    def seen(self, place, text="Hello."):
        prompt = self.session(place).prompt([self._placed(place, text, "user")])
        return "\n".join(each.content for each in prompt.messages)

    def log(self, place, outside=False):
        """The session's messages as the masked reader gives them, with their padding squeezed."""
        logs = self.user.logs
        shown = (masked(each, logs.masks(place, each.seq), outside=outside) for each in logs.messages[place])
        return [" ".join(body(each).split()) for each in shown]
