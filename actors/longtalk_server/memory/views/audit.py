"""Checks a session's memory against its own messages."""

import random
from dataclasses import dataclass

from longtalk_server.domain.events import Message, body
from longtalk_server.memory.journal.grounding import supports
from longtalk_server.memory.journal.lines import Line
from longtalk_server.memory.session import SessionMemory
from longtalk_server.memory.views.tiers import list_tiers, search_memory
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
class Audit:
    sampled: tuple[int, ...]
    """The user's messages that were checked."""
    summary_lines: int
    """How many lines had their sources at hand to be checked against."""
    unsupported: tuple[Line, ...]
    missed_slots: tuple[Missed, ...]
    """Statements of an exact value that no slot, thread or triple holds. They are still in the archive."""
    recall_hits: int
    recall_misses: tuple[int, ...]
    """Messages that a search for a few of their own words did not find in its first ten."""


def audit(memory: SessionMemory, samples: int = 20, seed: int = 0) -> Audit:
    """The same memory, count and seed give the same report."""
    history, rng = memory.history, random.Random(seed)
    eligible = [message for message in history if message.role == "user" and not is_small_talk(body(message))]
    sampled = sorted(rng.sample(eligible, min(samples, len(eligible))), key=lambda message: message.seq)
    cited = [(line, [history.get(seq) for seq in line.sources]) for line in list_tiers(memory).summary]
    checked = [(line, [body(m) for m in sources if m]) for line, sources in cited if all(sources)]
    misses = tuple(message.seq for message in sampled if not _is_found(memory, message, rng))
    return Audit(
        sampled=tuple(message.seq for message in sampled),
        summary_lines=len(checked),
        unsupported=tuple(line for line, sources in checked if not _is_supported(line, sources)),
        missed_slots=tuple(missed for message in sampled for missed in _missed(memory, message)),
        recall_hits=len(sampled) - len(misses),
        recall_misses=misses,
    )


def _is_supported(line: Line, sources: list[str]) -> bool:
    if line.kind == "summary":
        return supports(sources, line.text)
    return line.text.removesuffix(" […]") in sources[0][line.span.start : line.span.end]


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
    return any(message.seq in hit.passage.sources for hit in search_memory(memory, probe, None, PROBE_DEPTH))
