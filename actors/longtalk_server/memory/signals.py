"""What each head reads. Training and serving call these same functions.

No signal is a coordinate of a vector, only cosines are, so the heads stay tiny and carry over from
one language, subject or encoder to another. Any change here needs a new `SIGNALS` and new weights.
"""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from longtalk_server.memory.entities import Mention
from longtalk_server.memory.heads import Table
from longtalk_server.memory.query import Query
from longtalk_server.memory.ranking import Candidate
from longtalk_server.memory.scene import Remark, Scene
from longtalk_server.memory.words import terms, width

SIGNALS = "2"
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
_ASKING = {
    **{name: CUES[name] for name in ("of_you", "past", "open")},
    "here": re.compile(r"\b(?:it|this|these|there)\b|[它这此]", re.IGNORECASE),
    "wants": re.compile(r"\b(?:want|like|looking for|find)\b|想[找去吃住]|打算|准备|找", re.IGNORECASE),
    "yes_or_no": re.compile(r"[吗么吧不][?？]?$|^(?:do|are|is|can|would)\b", re.IGNORECASE),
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
    r"(?:\b(?:suggest|recommend|try|use|using|apply|consider|with"
    r"|(?:method|approach|option|way|fix) is) (?:the |an? )?"
    r"|建议|推荐|试试|[采使]?用|方法是|考虑)$",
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
    table = np.empty((len(columns), rows), np.float32)
    for at, column in enumerate(columns.values()):
        table[at] = column
    return table.T


def _beside(table: Table, values: Mapping[str, float]) -> Table:
    """Adds columns that are the same in every row."""
    wider = np.empty((len(table), table.shape[1] + len(values)), np.float32)
    wider[:, : table.shape[1]], wider[:, table.shape[1] :] = table, list(values.values())
    return wider


def _row(values: Mapping[str, float]) -> Table:
    return np.array([list(values.values())], np.float32)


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


def _cues(remark: Remark) -> dict[str, float]:
    return {name: bool(cue.search(remark.text)) for name, cue in CUES.items()}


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
    return _beside(_table(count, columns), _message(scene))


def referent_signals(scene: Scene) -> Table:
    """A row for "nothing", then one for each of the scene's threads, of which there must be one."""
    said = [(scene.earlier[thread.said_at], thread.mention) for thread in scene.threads]
    wordings = np.array([remark.once(_wording, mention) for remark, mention in said])
    threads = np.hstack([wordings, _table(len(said), _uses(scene) | _fit(scene))])
    own = np.zeros((1 + len(said), threads.shape[1] + 1), np.float32)
    own[1:, :-1], own[0, -1] = threads, 1
    shared = {
        "one_person": bool(_ONE_PERSON.search(scene.now.text)),
        "several": bool(_SEVERAL.search(scene.now.text)),
        "own_worth": math.log1p(max((scene.worth(m.terms) for m in scene.now.mentions), default=0)),
        **_message(scene),
        **scene.now.once(_cues),
    }
    return _beside(own, shared)


def _wording(remark: Remark, mention: Mention) -> Table:
    """How an entity was last said."""
    before, after = remark.around(mention)
    signals = {
        "by_user": remark.by_user,
        "asked": remark.asks,
        "beside_pronoun": remark.leans,
        "rivals": math.log(len(remark.mentions)),
        "comes_first": mention is remark.mentions[0],
        "comes_last": mention is remark.mentions[-1],
        "offset": math.log1p(mention.start),
        "length": math.log(len(mention.terms)),
        "width": math.log(width(mention.text)),
        "chinese": not mention.text.isascii(),
        **{kind: mention.kind == kind for kind in ("citation", "identifier", "quantity", "name")},
        "offered": _is_offered(remark, mention),
        "plural": mention.text.endswith("s"),
        "capital": mention.text[0].isupper(),
        "foreign_name": "·" in mention.text,
        **{name: bool(pattern.search(before)) for name, pattern in _BEFORE.items()},
        **{name: bool(pattern.match(after)) for name, pattern in _AFTER.items()},
    }
    return np.array(list(signals.values()), np.float32)


def _is_offered(remark: Remark, mention: Mention) -> bool:
    return bool(_OFFER.search(remark.around(mention)[0]))


def _surroundings(remark: Remark, mention: Mention) -> str:
    return mention.text.join(remark.around(mention)).casefold()


def _uses(scene: Scene) -> dict[str, ArrayLike]:
    """Where each entity has come up."""
    threads, count, held = scene.threads, len(scene.earlier), scene.held  # [threads, earlier]
    traits = [(r.by_user, r.asks, r.leans, r.asks_how) for r in scene.earlier]
    by_user, asks, leans, asks_how = np.array(traits, np.float32).T
    # An answer to "how" names a method, in words that the question did not have.
    method = (held[:, :-1] @ asks_how[1:] > 0) & (held @ asks_how == 0)
    newest, oldest = held.argmax(axis=1), count - 1 - held[:, ::-1].argmax(axis=1)
    uses, user_uses = held.sum(axis=1), held @ by_user
    return {
        "activity": np.log1p(scene.activity),
        "uses": np.log(uses),
        "user_uses": np.log1p(user_uses),
        "both_sides": (user_uses > 0) & (user_uses < uses),
        "age": np.log1p(newest),
        "in_newest": newest == 0,
        "first_age": np.log1p(oldest),
        "opens": (oldest == count - 1) & (count < 24),
        "settled_since": np.log1p(scene.settled_since)[newest],
        "names_since": np.log1p(scene.names_since)[newest],
        "questions_since": np.log1p(asks.cumsum() - asks)[newest],
        "brought_in_leaning": leans[oldest],
        "answers": held[:, :-1] @ asks[1:] > 0,
        "answers_how": method,
        "method_named": method * bool(scene.now.noun & _METHOD_NOUNS),
        "taken_up": held[:, 1:] @ leans[:-1] / uses,
        "cosine": np.where(held, scene.cosines, -1).max(axis=1),
        "on_topic": np.where(held, scene.lately, -1).max(axis=1),
        "rarity": [scene.worth(t.mention.terms) / len(t.mention.terms) for t in threads],
        "part_uses": np.log1p([max(map(scene.uses.__getitem__, t.mention.terms)) for t in threads]),
        "listed": [thread.listed is not None for thread in threads],
    }


def _fit(scene: Scene) -> dict[str, ArrayLike]:
    """How well each entity suits the words of the new message."""
    now, threads = scene.now, scene.threads
    said = [(scene.earlier[thread.said_at], thread.mention) for thread in threads]
    newest_list = min((thread.listed[1] for thread in threads if thread.listed), default=None)
    kinds = {kind for kind, nouns in _KIND_NOUNS.items() if now.noun & nouns}
    repeated = np.array([len(mention.terms & now.words) / len(mention.terms) for _, mention in said])

    def is_the_place(item: Mention, at: int) -> bool:
        return at == newest_list and item.place == (item.among if now.place < 0 else now.place)

    return {
        "place_named": [t.listed is not None and is_the_place(*t.listed) for t in threads],
        "kind_named": [mention.kind in kinds for _, mention in said],
        "offer_named": bool(now.noun & _METHOD_NOUNS) and [r.once(_is_offered, m) for r, m in said],
        "noun_within": [not now.noun.isdisjoint(mention.terms) for _, mention in said],
        "noun_beside": bool(now.noun)
        and [any(map(r.once(_surroundings, m).__contains__, now.noun)) for r, m in said],
        "repeated": repeated,
        "repeated_whole": repeated == 1,
    }


def shift_signals(scene: Scene) -> Table:
    """One row. There must be an earlier message."""
    now, last = scene.now, scene.earlier[0]
    cosines, overlaps = np.append(scene.cosines, (0, 0, 0)), np.append(scene.overlaps, 0)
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
    return _row(columns | _message(scene) | scene.now.once(_cues))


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
        "asks_of_own": query.asks_of_own,
        "question_words": math.log1p(len(terms(query.question))),
        **{f"question_{name}": bool(cue.search(query.question)) for name, cue in _ASKING.items()},
    }
    own = {name: value for name, value in _message(scene).items() if not name.startswith("best_")}
    return _row(columns | own | scene.now.once(_cues))
