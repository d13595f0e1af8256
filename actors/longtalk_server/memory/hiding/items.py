"""Resolves a call to forget an item of the profile. What else may say the same is only offered."""

from collections.abc import Mapping, Sequence
from heapq import nlargest

from longtalk_server.domain.hides import Place
from longtalk_server.domain.readings import Statement
from longtalk_server.memory.facts.linking import topic_of
from longtalk_server.memory.facts.profile import Entry
from longtalk_server.memory.hiding.options import BY_TOPIC, BY_WORDS, MOST_SENTENCE_CHARS
from longtalk_server.memory.hiding.past import Naming, Past
from longtalk_server.memory.hiding.resolving import with_echoes
from longtalk_server.text.terms import content_words, squeeze


def item_places(thread: str, entries: Sequence[Entry], keys: Mapping[str, str], past: Past) -> set[Place]:
    """Returns the item's sentences, the same sentences wherever their speaker said them, and their echoes.

    `keys` gives the name that `past` has for each session.
    """
    own = [each.statement for each in entries if each.thread == thread]
    texts = {(said.speaker, squeeze(said.text)) for said in own if said.surely("fact", "rule")}
    others = (each.statement for each in entries)
    said = [*own, *(each for each in others if (each.speaker, squeeze(each.text)) in texts)]
    return with_echoes({Place(keys[each.session], each.span) for each in said}, past, _wording(own))


def similar_items(thread: str, entries: Sequence[Entry], named: Naming) -> list[str]:
    own = [each.statement for each in entries if each.thread == thread]
    words = frozenset[str]().union(*(content_words(each.text) for each in own))
    others = [e for e in entries if e.thread != thread and len(e.statement.text) <= MOST_SENTENCE_CHARS]
    shared = {each.id: len(words & content_words(each.statement.text)) for each in others}
    options = nlargest(
        BY_WORDS, (each for each in others if shared[each.id]), key=lambda each: shared[each.id]
    )
    if own and own[-1].topic:
        topic, placed = topic_of(own[-1]), (each for each in others if each.statement.topic)
        options += nlargest(BY_TOPIC, placed, key=lambda each: float(topic_of(each.statement) @ topic))
    verdicts = named(_wording(own), [each.statement.text for each in options]) if options else []
    return list(dict.fromkeys(each.thread for each, ranges in zip(options, verdicts, strict=True) if ranges))


def _wording(said: Sequence[Statement]) -> str:
    fullest = max((each.text for each in said), key=lambda text: len(content_words(text)), default="")
    return f"Forget that {fullest[:MOST_SENTENCE_CHARS]}"
