"""Checks a session's memory against its own messages."""

import random
from dataclasses import dataclass, replace
from datetime import datetime

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.times import ALL_TIME, TimeRange
from longtalk_server.memory.journal.lines import Line
from longtalk_server.memory.session import SessionMemory
from longtalk_server.memory.views.checks import QUOTED_CHARS, SourceCheck, check_fact, check_line
from longtalk_server.memory.views.tiers import list_tiers
from longtalk_server.text.quantities import QUANTITY, is_exact
from longtalk_server.text.sentences import is_question, prose
from longtalk_server.text.terms import is_small_talk, squeeze, terms

PROBE_WORDS = 4
PROBE_DEPTH = 10


@dataclass(frozen=True, slots=True)
class Missed:
    seq: int
    text: str


@dataclass(frozen=True, slots=True)
class SampledTurn:
    seq: int
    when: datetime
    text: str
    reply_seq: int = -1
    reply: str = ""


@dataclass(frozen=True, slots=True)
class Audit:
    turns: tuple[SampledTurn, ...]
    """The user's messages that were checked."""
    summary_lines: int
    """How many lines had their sources at hand to be checked against."""
    unsupported: tuple[Line, ...]
    missed_slots: tuple[Missed, ...]
    """Statements of an exact value that no slot, thread or triple holds. They are still in the archive."""
    recall_hits: int
    recall_misses: tuple[int, ...]
    """Messages that a search for a few of their own words did not find in its first ten."""
    checks: tuple[SourceCheck, ...]


def audit(memory: SessionMemory, samples: int = 20, seed: int = 0, period: TimeRange = ALL_TIME) -> Audit:
    """The same memory, count, seed and period give the same report."""
    rng, tiers = random.Random(seed), list_tiers(memory)
    shown = {each.seq for each in memory.history if each.when in period and _may_show(memory, each)}
    asked = (each for each in memory.history if each.role == "user" and each.seq in shown)
    eligible = [message for message in asked if not is_small_talk(body(message))]
    sampled = sorted(rng.sample(eligible, min(samples, len(eligible))), key=lambda message: message.seq)
    turns = tuple(_turn(memory, message) for message in sampled)
    misses = tuple(message.seq for message in sampled if not _is_found(memory, message, rng))
    summary = [(line, check) for line in tiers.summary if (check := check_line(memory, line))]

    of_turns = {seq for turn in turns for seq in (turn.seq, turn.reply_seq)}
    held = (slot.current for slot in (*tiers.slots, *tiers.constraints))
    facts = (fact for fact in held if fact.kind in ("slot", "constraint") and fact.value)
    slots = (check_fact(memory, fact) for fact in facts if fact.span.seq in shown)
    lines = (check_line(memory, line) for line in memory.lines if shown.issuperset(line.sources))
    listed = (each for each in lines if each and (each.doubt or not of_turns.isdisjoint(each.sources)))
    return Audit(
        turns=turns,
        summary_lines=len(summary),
        unsupported=tuple(line for line, check in summary if check.doubt),
        missed_slots=tuple(missed for message in sampled for missed in _missed(memory, message)),
        recall_hits=len(sampled) - len(misses),
        recall_misses=misses,
        checks=(*filter(None, slots), *listed),
    )


def _may_show(memory: SessionMemory, message: Message) -> bool:
    """A person reads the report, and has no need of secrets or of what was said off the record."""
    said = memory.threads.between(message.seq - 1, message.seq)
    return not any(each.realm in ("secret", "off_record") for each in said)


def _turn(memory: SessionMemory, message: Message) -> SampledTurn:
    turn, last = SampledTurn(message.seq, message.when, message.text[:QUOTED_CHARS]), message
    while (after := memory.history.following(last.seq)) and after.role != "user":
        last = after
    if last.role == "assistant" and _may_show(memory, last):
        return replace(turn, reply_seq=last.seq, reply=last.text[:QUOTED_CHARS])
    return turn


def _missed(memory: SessionMemory, message: Message) -> list[Missed]:
    held = [squeeze(fact.value) for fact in memory.ledger.stated_in(message.seq)]
    held += (
        squeeze(said.text) for said in memory.threads.between(message.seq - 1, message.seq) if said.lasts
    )
    said = (message.text[start:end] for start, end in prose(message.text))
    exact = (sentence for sentence in said if is_exact(sentence) and not is_question(sentence))
    missed = (text for text in exact if not any(value in squeeze(text) for value in held))
    return [Missed(message.seq, text) for text in missed][:3]


def _is_found(memory: SessionMemory, message: Message, rng: random.Random) -> bool:
    """Probes as a user would who remembers the subject, and not the figures."""
    text = QUANTITY.sub(" ", message.text[:400])
    words = [word for word in text.split() if terms(word)] or [message.text[:400]]
    probe = " ".join(
        word[:8] if not word.isascii() else word for word in rng.sample(words, min(PROBE_WORDS, len(words)))
    )
    retriever = memory.retriever(None)
    found = retriever.search(retriever.query(probe, memory.today), None, limit=PROBE_DEPTH)
    return any(message.seq in each.passage.sources for each in found)
