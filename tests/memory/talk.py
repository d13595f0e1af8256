"""Drives a session's memory as the coordinator does, with a token counter that needs no model."""

import random
import re
from datetime import UTC, datetime

from longtalk_server.memory import Policy, SessionMemory, compact
from longtalk_server.memory.chat import Instructions, ToolCall
from longtalk_server.memory.log import Message, Part
from longtalk_server.ontology import load_concepts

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

    def count_frame(self, tools):
        return 3 + 20 * len(tools)


def message(seq, role, text, parent=None, **fields):
    parts = (Part("text", text),) if text else ()
    return Message(id=f"m{seq}", seq=seq, parent=parent, role=role, parts=parts, received=NOON, **fields)


class Talk:
    """Seqs are even, which leaves the odd ones for pins and corrections."""

    def __init__(self, budget=700, system="", writer=None, summariser=True, **policy):
        self.budget, self.policy, self.counter = budget, Policy(**policy), Counter()
        self.instructions, self.writer, self.summariser = Instructions(system), writer, summariser
        self.memory = SessionMemory(self.policy, self.counter, budget, CONCEPTS)
        self.log, self.traces, self.items, self.prompts = [], {}, [], []
        self.seq = -2
        self._rng = random.Random(0)

    def place(self, role, text, **fields):
        return message(self.seq + 2, role, text, self.log[-1].seq if self.log else None, **fields)

    def add(self, role, text, trace=None, **fields):
        self.log.append(self.place(role, text, **fields))
        self.seq += 2
        self.memory.append(self.log[-1], trace)
        if trace:
            self.traces[self.seq] = trace
        return self.seq

    def reply(self, text="Noted.", widen=False, **fields):
        self.prompts.append(prompt := self.memory.build(self.instructions, None, widen=widen))
        self.memory.swap(prompt.snapshot)
        return self.add("assistant", text, prompt.trace, **fields)

    def say(self, text, reply="Noted.", **fields):
        """One whole turn. Returns the seq of the user's message."""
        seq = self.add("user", text, **fields)
        self.reply(reply)
        self.rest()
        return seq

    def call(self, name, arguments, result):
        self.reply("", tool_calls=(ToolCall(f"call{self.seq}", name, arguments),))
        return self.add("tool", result, tool_call_id=self.log[-1].tool_calls[0].id)

    def rest(self):
        if self.summariser and self.memory.compaction_due() is not None:
            self.compact()
        if self.memory.swap_due(self.instructions):
            self.swap()

    def compact(self):
        digest = self.memory.digest
        new = [m for m in self.log if m.seq > digest.through]
        done = compact(digest, new, self.policy, self.counter, self.budget, CONCEPTS, self.writer)
        self.items += done.items
        self.memory.absorb(done.digest, done.items)
        return done

    def swap(self):
        self.memory.swap(self.memory.next_snapshot(self.instructions))

    def age(self, turns=40):
        """Unrelated turns, until all before them has left the window and been digested."""
        for _ in range(turns):
            self.say(self._filler(), self._filler())
        if self.summariser:
            self.compact()
        self.swap()

    def _filler(self):
        pick = self._rng.choice
        first = f"{pick(_DOINGS)} a {pick(_THINGS)} {pick(_PLACES)}"
        return f"Someone {first} and {pick(_DOINGS)} a {pick(_THINGS)}."

    def ask(self, text, **fields):
        return self.memory.build(self.instructions, None, pending=[self.place("user", text, **fields)])

    def seen(self, text="Hello."):
        """All that the model would read if the user said this next."""
        return "\n".join(m.content for m in self.ask(text).messages)

    def slots(self):
        return {slot.current.text: [old.value for old in slot.history] for slot in self.memory.tiers().slots}

    def size(self, prompt):
        return self.counter.count_frame(()) + sum(map(self.counter.count_message, prompt.messages))
