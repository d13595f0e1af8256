"""What each head reads. Training and serving call these same functions.

No signal is a coordinate of a vector, only cosines are, so the heads stay tiny and carry over from
one language, subject or encoder to another. Any change here needs a new `SIGNALS` and new weights.
"""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from longtalk_server.memory.heads import Table
from longtalk_server.memory.query import Query
from longtalk_server.memory.ranking import Candidate
from longtalk_server.memory.scene import Scene, Thread
from longtalk_server.memory.words import terms

SIGNALS = "1"
IN_SIGHT = 4
"""The gate takes so many of the newest messages to be in the prompt anyway."""

CUES = {
    name: re.compile(pattern, re.IGNORECASE)
    for name, pattern in {
        "goes_on": r"^\W*(?:and|so|but|why|then|also|(?:what|how) about)\b|^(?:那|还有|然后)|呢[？?]?$",
        "answers": r"^\W*(?:yes|yeah|yep|no|nope|not|me too|same|sure|i (?:do|am|have) ?(?:not|too|[,.!]))"
        r"|^[是对有没嗯]",
        "reacts": r"^\W*(?:oh|wow|cool|nice|great|ok(?:ay)?|thanks?|that(?: is|'s| sounds))\b"
        r"|^(?:好的|谢|哦)",
        "turns_away": r"\b(?:by the way|anyways?|another|new topic|else|favou?rite|hobb(?:y|ies)"
        r"|for (?:fun|a living))\b|另外|对了|换个|接下来|[再还]想|[完之]后",
        "of_you": r"\byour?\b|[你您]",
        "asks_you": r"\b(?:do|are|have|did|would) you\b",
        "returns": r"\b(?:about|and) you(?:rself)?\b|[.!,] you ?\?|你呢",
        "of_me": r"\b(?:i|my|we|our)\b|我",
        "past": r"\b(?:did|was|were|had|has)\b|[过了]|来着",
        "open": r"\b(?:what|which|when|where|who|how|why)\b|什么|哪|多少|几|谁",
    }.items()
}
_ONE_PERSON = re.compile(r"\b(?:he|him|his|she|her)\b|[他她](?![家们])", re.IGNORECASE)
_SEVERAL = re.compile(r"\b(?:they|them|their|these|those|ones)\b|[它他她]们|[那这]些", re.IGNORECASE)
_BEFORE = {
    "topic": re.compile(
        r"(?:\b(?:about|of|is|are|was|on|for) (?:the |an? )?|(?:知道|了解|关于|[听看去说]过|推荐|[对叫])《?)$"
    ),
    "object": re.compile(r"(?:\b(?:the|an?|my|to) |[是去个]《?)$"),
    "owned": re.compile(r"(?:\b(?:its|his|her|their|this|that) |['’]s |[的这那][个家部首]?)$"),
    "clause": re.compile(r"(?:^|[.,!?:] |[，。！？\n])《?$"),
}
_AFTER = {
    "subject": re.compile(r"》?(?: (?:is|are|was|has|have|can)\b|['’]s|[是的这]|[吧啊]|就|也|不错|很)"),
    "closing": re.compile(r"》?[吗呢]?[?？]"),
    "one_of_many": re.compile(r"》?(?:[、,]| and | or |等)"),
}
_OFFER = re.compile(
    r"(?:\b(?:suggest|recommend|try|use|using|apply|consider|with|(?:method|approach) is) (?:the |an? )?"
    r"|建议|推荐|试试|[采使]?用|方法是)$",
    re.IGNORECASE,
)
_METHOD_NOUNS = frozenset(
    terms("method approach technique option algorithm idea 方法 方案 算法 办法 做法 技术")
)
_KIND_NOUNS = {
    "citation": frozenset(terms("paper reference article citation study 论文 文献 文章")),
    "quantity": frozenset(terms("value number figure amount 数值 数字 取值")),
}
STAND_INS = _METHOD_NOUNS.union(*_KIND_NOUNS.values())
"""Nouns that stand for an entity and say nothing of it."""


def _table(rows: int, columns: Mapping[str, ArrayLike]) -> Table:
    """A single value fills its column."""
    table = np.empty((rows, len(columns)), np.float32)
    for at, column in enumerate(columns.values()):
        table[:, at] = column
    return table


def _message(scene: Scene) -> dict[str, float]:
    """How far the new message stands by itself."""
    now = scene.now
    return {
        "words": math.log1p(len(now.words)),
        "entities": math.log1p(len(now.mentions)),
        "names": bool(now.kinds - {"term"}),
        "asks": now.asks,
        "small_talk": now.small_talk,
        "pronoun": now.has_pronoun,
        "points": now.points,
        "noun": bool(now.noun),
        "ordinal": bool(now.place),
        "best_cosine": float(scene.cosines.max(initial=0)),
        "best_overlap": float(scene.overlaps.max(initial=0)),
    }


def _cues(scene: Scene) -> dict[str, float]:
    return {name: bool(cue.search(scene.now.text)) for name, cue in CUES.items()}


def turn_signals(scene: Scene) -> Table:
    """A row for each earlier message, of which there must be one."""
    earlier, count = scene.earlier, len(scene.earlier)
    backs = np.arange(1, count + 1)
    between = scene.vectors @ scene.vectors.T
    said: set[str] = set()
    introduced = []
    for remark in reversed(earlier):
        introduced.append(remark.words - said)
        said |= remark.words
    lately = scene.now.words.union(*(remark.words for remark in earlier[:2]))
    columns: dict[str, ArrayLike] = {
        # The heads mix these into a time decay of their own.
        **{f"decay_{scale}": np.exp(-backs / scale) for scale in (1, 2, 4, 8, 16)},
        "opens": backs == count if count < 24 else False,
        "cosine": scene.cosines,
        "below_best": scene.cosines.max() - scene.cosines,
        "has_vector": between.diagonal(),
        "like_newest": between[0] * (backs > 1),
        "central": between.mean(axis=1),
        "coherence": between.diagonal(1).mean() if count > 1 else 0.5,
        "overlap": scene.overlaps,
        "brought_in": [min(scene.worth(new & lately), 2) for new in reversed(introduced)],
        "novelty": [len(new) / (len(r.words) + 1) for new, r in zip(introduced[::-1], earlier, strict=True)],
        "by_user": [remark.by_user for remark in earlier],
        "alternating": any(not remark.by_user for remark in earlier),
        "it_asks": [remark.asks for remark in earlier],
        "all_ask": sum(remark.asks for remark in earlier) / count,
        "it_leans": [remark.leans for remark in earlier],
        "it_is_small_talk": [remark.small_talk for remark in earlier],
        "its_words": [math.log1p(len(remark.words)) for remark in earlier],
        "it_names": [bool(remark.kinds - {"term"}) for remark in earlier],
        "it_lists": [remark.lists for remark in earlier],
        "settled_since": np.log1p(scene.settled_since),
    }
    return _table(count, columns | _message(scene))


def referent_signals(scene: Scene) -> Table:
    """A row for "nothing", then one for each of the scene's threads, of which there must be one."""
    newest_list = min((thread.listed[1] for thread in scene.threads if thread.listed), default=None)
    rows = [_thread(scene, thread, newest_list) for thread in scene.threads]
    own = np.array([[0] * len(rows[0]), *(list(row.values()) for row in rows)], np.float32)
    shared = {
        "nothing": np.arange(len(own)) == 0,
        "one_person": bool(_ONE_PERSON.search(scene.now.text)),
        "several": bool(_SEVERAL.search(scene.now.text)),
        "own_worth": math.log1p(max((scene.worth(m.terms) for m in scene.now.mentions), default=0)),
        **_message(scene),
        **_cues(scene),
    }
    return np.hstack([own, _table(len(own), shared)])


def _thread(scene: Scene, thread: Thread, newest_list: int | None) -> dict[str, float]:
    now, mention, earlier = scene.now, thread.mention, scene.earlier
    remark, newest, oldest = earlier[thread.said_at], thread.held_at[0], thread.held_at[-1]
    item, listed_at = thread.listed or (mention, None)
    wanted = item.among if now.place < 0 else now.place
    before = remark.text[max(0, mention.start - 20) : mention.start]
    after = remark.text[mention.start + len(mention.text) :][:16]
    offered = bool(_OFFER.search(before))
    beside = f"{before}{mention.text}{after}".casefold()
    return {
        "activity": math.log1p(thread.activity),
        "uses": math.log(len(thread.held_at)),
        "user_uses": math.log1p(sum(earlier[at].by_user for at in thread.held_at)),
        "age": math.log1p(newest),
        "in_newest": newest == 0,
        "first_age": math.log1p(oldest),
        "opens": oldest == len(earlier) - 1 < 23,
        "settled_since": math.log1p(scene.settled_since[newest]),
        "names_since": math.log1p(scene.names_since[newest]),
        "by_user": remark.by_user,
        "asked": remark.asks,
        "beside_pronoun": remark.leans,
        "brought_in_leaning": earlier[oldest].leans,
        "rivals": math.log(len(remark.mentions)),
        "comes_first": mention is remark.mentions[0],
        "comes_last": mention is remark.mentions[-1],
        "offset": math.log1p(mention.start),
        "length": math.log(len(mention.terms)),
        "rarity": scene.worth(mention.terms) / len(mention.terms),
        "chinese": not mention.text.isascii(),
        **{kind: mention.kind == kind for kind in ("citation", "identifier", "quantity", "name")},
        "listed": bool(item.place),
        "place_named": bool(wanted) and item.place == wanted and listed_at == newest_list,
        "kind_named": bool(now.noun & _KIND_NOUNS.get(mention.kind, frozenset())),
        "offered": offered,
        "offer_named": offered and bool(now.noun & _METHOD_NOUNS),
        "answers": any(earlier[at + 1].asks for at in thread.held_at if at + 1 < len(earlier)),
        "questions_since": math.log1p(sum(remark.asks for remark in earlier[:newest])),
        "noun_within": bool(now.noun & mention.terms),
        "noun_beside": any(noun in beside for noun in now.noun),
        "repeated": len(mention.terms & now.words) / len(mention.terms),
        "repeated_whole": mention.terms <= now.words,
        "cosine": max(scene.cosines[at] for at in thread.held_at),
        "on_topic": max(scene.lately[at] for at in thread.held_at),
        "taken_up": sum(earlier[at - 1].leans for at in thread.held_at if at) / len(thread.held_at),
        "both_sides": len({earlier[at].by_user for at in thread.held_at}) > 1,
        "part_uses": math.log1p(max(scene.uses[term] for term in mention.terms)),
        "plural": mention.text.endswith("s"),
        "capital": mention.text[0].isupper(),
        "foreign_name": "·" in mention.text,
        **{name: bool(pattern.search(before)) for name, pattern in _BEFORE.items()},
        **{name: bool(pattern.match(after)) for name, pattern in _AFTER.items()},
    }


def shift_signals(scene: Scene) -> Table:
    """One row. There must be an earlier message."""
    now, last = scene.now, scene.earlier[0]
    cosines, overlaps = np.pad(scene.cosines, (0, 3)), np.pad(scene.overlaps, (0, 3))
    recent = frozenset[str]().union(*(remark.words for remark in scene.earlier[:4]))
    columns = {
        **{f"cosine_{at}": cosines[at] for at in range(3)},
        **{f"overlap_{at}": overlaps[at] for at in range(2)},
        "near_cosine": cosines[:4].max(),
        "has_vector": scene.vectors[0].any(),
        "last_step": scene.vectors[0] @ scene.vectors[1] if len(scene.earlier) > 1 else 0,
        "new_words": math.log1p(scene.worth(now.words - recent)),
        "new_share": len(now.words - recent) / (len(now.words) + 1),
        "depth": math.log(min(len(scene.earlier), 12)),
        "last_asks": last.asks or "?" in last.text[-120:],
        "last_words": math.log1p(len(last.words)),
        "last_is_small_talk": last.small_talk,
        "last_of_you": bool(CUES["of_you"].search(last.text)),
        "last_reacts": bool(CUES["reacts"].search(last.text)),
        "chinese": not now.text.isascii(),
    }
    return _table(1, columns | _message(scene) | _cues(scene))


def gate_signals(scene: Scene, query: Query, candidates: Sequence[Candidate]) -> Table:
    """One row: how the message asks, and how well the past answers it, in sight and out of it."""
    in_sight = {remark.seq for remark in scene.earlier[:IN_SIGHT]}
    older = [c for c in candidates if c.passage.session or c.passage.span.seq not in in_sight][:5]
    columns: dict[str, float] = {
        name: max((c.features.get(name, 0) for c in older), default=0)
        for name in ("keywords", "meaning", "message", "exchange", "phrase")
    }
    columns |= {
        "near_cosine": scene.cosines[:IN_SIGHT].max(initial=0),
        "near_overlap": scene.overlaps[:IN_SIGHT].max(initial=0),
        "query_asks": query.asks,
        "statements": min(query.statements, 3),
        "looks_back": query.looks_back,
        "delegates": query.delegates,
        "names_speaker": bool(query.speakers),
        "about_assistant": query.about_assistant,
    }
    own = {name: value for name, value in _message(scene).items() if not name.startswith("best_")}
    return _table(1, columns | own | _cues(scene))
