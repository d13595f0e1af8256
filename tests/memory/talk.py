"""Short conversations for memory's tests, with the real reader and a token counter that needs no model."""

import random
import re
from datetime import UTC, datetime

from longtalk_server.domain.chat import Instructions, ToolCall
from longtalk_server.domain.events import Draft, Part
from longtalk_server.memory.playback import Playback
from longtalk_server.memory.policy import MemoryConfig, Policy
from longtalk_server.memory.upkeep import plan_upkeep
from longtalk_server.memory.views.tiers import list_tiers, search_memory
from longtalk_server.runtime.ontology import load_concepts
from stack import tracker

CONCEPTS = load_concepts()
NOON = datetime(2024, 5, 6, 12, tzinfo=UTC)

_PIECE = re.compile(r"[A-Za-z]{1,8}|\S|\n")
_THINGS = [
    "heron",
    "glacier",
    "violin",
    "orchard",
    "lantern",
    "canyon",
    "teapot",
    "comet",
    "meadow",
    "harbour",
]
_DOINGS = ["sketched", "admired", "described", "visited", "photographed", "imagined", "passed"]
_PLACES = ["at dawn", "in the fog", "near the coast", "after supper", "beyond the hills", "during a storm"]


class Counter:
    def count(self, text):
        return len(_PIECE.findall(text))

    def count_message(self, message):
        calls = sum(self.count(call.name + call.arguments) + 4 for call in message.tool_calls)
        return self.count(message.content) + self.count(message.name) + calls + 5

    is_exact = True

    def count_frame(self, tools):
        return 3 + 20 * len(tools)


def message(seq, role, text, parent=None, **fields):
    return said(text, role, **fields).placed(seq, parent, NOON, f"m{seq}")


def said(text, role="user", **fields):
    return Draft(role=role, parts=(Part("text", text),) if text else (), **fields)


class Talk(Playback):
    """Seqs are even, which leaves the odd ones for pins and corrections."""

    def __init__(self, budget=700, system="", writer=None, summarises=True, embeds=False, **policy):
        config, encoder = (
            MemoryConfig(Policy(**policy), Counter(), budget, CONCEPTS),
            tracker() if embeds else None,
        )
        super().__init__(config, encoder, tracker().reader, summarises=summarises)
        self.budget, self.instructions, self.writer = budget, Instructions(system), writer
        self.traces, self.facts, self.prompts = {}, [], []
        self.seq = -2
        self._rng = random.Random(0)

    def place(self, role, text, **fields):
        return message(self.seq + 2, role, text, self.memory.leaf, **fields)

    def append(self, message, trace=None):
        super().append(message, trace)
        self.seq = message.seq
        if trace:
            self.traces[self.seq] = trace

    def add(self, role, text, **fields):
        self.append(self.place(role, text, **fields))
        return self.seq

    def answer(self, text="Noted.", widen=False, **fields):
        self.prompts.append(self.reply(self.place("assistant", text, **fields), widen=widen))

    def say(self, text, reply="Noted.", **fields):
        """One whole turn and its pause. Returns the seq of the user's message."""
        seq = self.add("user", text, **fields)
        self.answer(reply)
        self.pause()
        return seq

    def call(self, name, arguments, result, remark=""):
        self.answer(remark, tool_calls=(call := ToolCall(f"call{self.seq}", name, arguments),))
        self.pause()
        return self.add("tool", result, tool_call_id=call.id)

    def compact(self):
        self.facts += (done := super().compact()).facts
        return done

    def swap(self):
        self._swap(self.memory.next_snapshot(self.instructions))

    def age(self, turns=40):
        """Unrelated turns, until all before them has left the window and been digested."""
        for _ in range(turns):
            self.say(self._filler(), self._filler())
        if self.summarises:
            self.compact()
        self.swap()

    def _filler(self):
        pick = self._rng.choice
        first = f"{pick(_DOINGS)} a {pick(_THINGS)} {pick(_PLACES)}"
        return f"Someone {first} and {pick(_DOINGS)} a {pick(_THINGS)}."

    def ask(self, text, **fields):
        return self.prompt([self.place("user", text, **fields)])

    def seen(self, text="Hello."):
        """All that the model would read if the user said this next."""
        return "\n".join(m.content for m in self.ask(text).messages)

    def plan(self):
        return plan_upkeep(self.memory, self.instructions)

    def tiers(self):
        return list_tiers(self.memory)

    def search(self, text, vector, limit):
        return search_memory(self.memory, text, vector, limit)

    def slots(self):
        return {slot.current.text: [old.value for old in slot.history] for slot in self.tiers().slots}

    def size(self, prompt):
        return Counter().count_frame(()) + sum(map(Counter().count_message, prompt.messages))
