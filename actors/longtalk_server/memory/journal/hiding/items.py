"""Resolves a call to forget an item of the profile. What else may say the same is only offered."""

from collections.abc import Mapping, Sequence
from heapq import nlargest

from longtalk_server.domain.hides import Place
from longtalk_server.domain.readings import Statement
from longtalk_server.memory.journal.hiding.options import MOST_SENTENCE_CHARS
from longtalk_server.memory.journal.hiding.past import Naming, Past
from longtalk_server.memory.journal.hiding.resolving import with_echoes
from longtalk_server.memory.journal.linking import topic_of
from longtalk_server.memory.journal.profile import Entry
from longtalk_server.text.terms import content_words, squeeze

_CLOSEST = 8
"""An item that says the same is among so many by its words, or by its topic."""


def certain_part(thread: str, entries: Sequence[Entry], named: Naming) -> list[Entry]:
    """Returns the sentence that the profile shows for the thread, and those that surely go with it.

    A link is a guess. So an earlier sentence must also share a word with the shown one, be named by it, or
    have been corrected by a caller.
    """
    members = sorted((each for each in entries if each.thread == thread), key=lambda each: each.order)
    if len(claims := [each for each in members if each.statement.act != "agree"]) < 2:
        return members
    shown, corrected = claims[-1].statement, {each.target for each in members}
    words = content_words(shown.text)
    others = [e for e in claims[:-1] if not (e.id in corrected or words & content_words(e.statement.text))]
    texts = [each.statement.text[:MOST_SENTENCE_CHARS] for each in others]
    verdicts = named(_wording([shown]), texts) if others else []
    spared = {each.id for each, ranges in zip(others, verdicts, strict=True) if not ranges}
    return [each for each in members if each.id not in spared]


def item_places(
    item: Sequence[Entry], entries: Sequence[Entry], keys: Mapping[str, str], past: Past
) -> set[Place]:
    """Returns the item's sentences, the same sentences wherever their speaker said them, and their echoes.

    `keys` gives the name that `past` has for each session.
    """
    own = [each.statement for each in item]
    texts = {(said.speaker, squeeze(said.text)) for said in own if said.surely("fact", "rule")}
    others = (each.statement for each in entries)
    said = [*own, *(each for each in others if (each.speaker, squeeze(each.text)) in texts)]
    return with_echoes({Place(keys[each.session], each.span) for each in said}, past, _wording(own))


def similar_items(item: Sequence[Entry], entries: Sequence[Entry], named: Naming) -> list[str]:
    """What is left of the item's own thread comes first."""
    own, threads, taken = [each.statement for each in item], {e.thread for e in item}, {e.id for e in item}
    left = [each.id for each in entries if each.thread in threads and each.id not in taken]
    words = frozenset[str]().union(*(content_words(each.text) for each in own))
    others = [e for e in entries if e.thread not in threads and len(e.statement.text) <= MOST_SENTENCE_CHARS]
    shared = {each.id: len(words & content_words(each.statement.text)) for each in others}
    options = nlargest(
        _CLOSEST, (each for each in others if shared[each.id]), key=lambda each: shared[each.id]
    )
    if own and own[-1].topic:
        topic, placed = topic_of(own[-1]), (each for each in others if each.statement.topic)
        options += nlargest(_CLOSEST, placed, key=lambda each: float(topic_of(each.statement) @ topic))
    options = list({each.id: each for each in options}.values())
    verdicts = named(_wording(own), [each.statement.text for each in options]) if options else []
    alike = (each.thread for each, ranges in zip(options, verdicts, strict=True) if ranges)
    return list(dict.fromkeys([*left, *alike]))


def _wording(said: Sequence[Statement]) -> str:
    fullest = max((each.text for each in said), key=lambda text: len(content_words(text)), default="")
    return f"Forget that {fullest[:MOST_SENTENCE_CHARS]}"
