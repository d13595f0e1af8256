"""The features that each head reads. Training and serving call these same functions.

No feature is a coordinate of a vector, only cosines are, so the heads stay tiny and carry over from
one language, subject or encoder to another. Any change here needs a new `FEATURES_VERSION` and new weights.
"""

import math
import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from longtalk_server.memory.focus.discourse import Discourse, Utterance
from longtalk_server.memory.focus.heads import Features
from longtalk_server.text.entities import Mention
from longtalk_server.text.terms import terms, width

FEATURES_VERSION = "2"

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


def _table(rows: int, columns: Mapping[str, ArrayLike]) -> Features:
    """A single value fills its column."""
    table = np.empty((len(columns), rows), np.float32)
    for at, column in enumerate(columns.values()):
        table[at] = column
    return table.T


def _beside(table: Features, values: Mapping[str, float]) -> Features:
    """Adds columns that are the same in every row."""
    wider = np.empty((len(table), table.shape[1] + len(values)), np.float32)
    wider[:, : table.shape[1]], wider[:, table.shape[1] :] = table, list(values.values())
    return wider


def _row(values: Mapping[str, float]) -> Features:
    return np.array([list(values.values())], np.float32)


def _message(context: Discourse) -> dict[str, float]:
    """How far the new message stands by itself."""
    now = context.now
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
        "best_cosine": float(context.cosines.max(initial=0)),
        "best_overlap": float(context.overlaps.max(initial=0)),
    }


def _cues(utterance: Utterance) -> dict[str, float]:
    return {name: bool(cue.search(utterance.text)) for name, cue in CUES.items()}


def turn_features(context: Discourse) -> Features:
    """Returns a row for each earlier message. There must be at least one."""
    earlier, count = context.earlier, len(context.earlier)
    backs = np.arange(1, count + 1)
    between = context.vectors @ context.vectors.T
    said: set[str] = set()
    introduced = []
    for utterance in reversed(earlier):
        introduced.append(utterance.words - said)
        said |= utterance.words
    lately = context.now.words.union(*(utterance.words for utterance in earlier[:2]))
    columns: dict[str, ArrayLike] = {
        # The heads mix these into a time decay of their own.
        **{f"decay_{scale}": np.exp(-backs / scale) for scale in (1, 2, 4, 8, 16)},
        "opens": backs == count if count < 24 else False,
        "cosine": context.cosines,
        "below_best": context.cosines.max() - context.cosines,
        "has_vector": between.diagonal(),
        "like_newest": between[0] * (backs > 1),
        "central": between.mean(axis=1),
        "coherence": between.diagonal(1).mean() if count > 1 else 0.5,
        "overlap": context.overlaps,
        "brought_in": [min(context.worth(new & lately), 2) for new in reversed(introduced)],
        "novelty": [len(new) / (len(r.words) + 1) for new, r in zip(introduced[::-1], earlier, strict=True)],
        "by_user": [utterance.by_user for utterance in earlier],
        "alternating": any(not utterance.by_user for utterance in earlier),
        "it_asks": [utterance.asks for utterance in earlier],
        "all_ask": sum(utterance.asks for utterance in earlier) / count,
        "it_leans": [utterance.is_anaphoric for utterance in earlier],
        "it_is_small_talk": [utterance.small_talk for utterance in earlier],
        "its_words": [math.log1p(len(utterance.words)) for utterance in earlier],
        "it_names": [bool(utterance.kinds - {"term"}) for utterance in earlier],
        "it_lists": [utterance.lists for utterance in earlier],
        "settled_since": np.log1p(context.settled_since),
    }
    return _beside(_table(count, columns), _message(context))


def referent_features(context: Discourse) -> Features:
    """Returns a row for "no referent", then one for each antecedent. There must be at least one."""
    said = [(context.earlier[antecedent.said_at], antecedent.mention) for antecedent in context.antecedents]
    wordings = np.array([utterance.once(_wording, mention) for utterance, mention in said])
    antecedents = np.hstack([wordings, _table(len(said), _uses(context) | _fit(context))])
    own = np.zeros((1 + len(said), antecedents.shape[1] + 1), np.float32)
    own[1:, :-1], own[0, -1] = antecedents, 1
    shared = {
        "one_person": bool(_ONE_PERSON.search(context.now.text)),
        "several": bool(_SEVERAL.search(context.now.text)),
        "own_worth": math.log1p(max((context.worth(m.terms) for m in context.now.mentions), default=0)),
        **_message(context),
        **context.now.once(_cues),
    }
    return _beside(own, shared)


def _wording(utterance: Utterance, mention: Mention) -> Features:
    """How an entity was last said."""
    before, after = utterance.around(mention)
    values = {
        "by_user": utterance.by_user,
        "asked": utterance.asks,
        "beside_pronoun": utterance.is_anaphoric,
        "rivals": math.log(len(utterance.mentions)),
        "comes_first": mention is utterance.mentions[0],
        "comes_last": mention is utterance.mentions[-1],
        "offset": math.log1p(mention.start),
        "length": math.log(len(mention.terms)),
        "width": math.log(width(mention.text)),
        "chinese": not mention.text.isascii(),
        **{kind: mention.kind == kind for kind in ("citation", "identifier", "quantity", "name")},
        "offered": _is_offered(utterance, mention),
        "plural": mention.text.endswith("s"),
        "capital": mention.text[0].isupper(),
        "foreign_name": "·" in mention.text,
        **{name: bool(pattern.search(before)) for name, pattern in _BEFORE.items()},
        **{name: bool(pattern.match(after)) for name, pattern in _AFTER.items()},
    }
    return np.array(list(values.values()), np.float32)


def _is_offered(utterance: Utterance, mention: Mention) -> bool:
    return bool(_OFFER.search(utterance.around(mention)[0]))


def _surroundings(utterance: Utterance, mention: Mention) -> str:
    return mention.text.join(utterance.around(mention)).casefold()


def _uses(context: Discourse) -> dict[str, ArrayLike]:
    """Where each entity has come up."""
    antecedents, count, held = context.antecedents, len(context.earlier), context.held  # [threads, earlier]
    traits = [(r.by_user, r.asks, r.is_anaphoric, r.asks_how) for r in context.earlier]
    by_user, asks, is_anaphoric, asks_how = np.array(traits, np.float32).T
    # An answer to "how" names a method, in words that the question did not have.
    method = (held[:, :-1] @ asks_how[1:] > 0) & (held @ asks_how == 0)
    newest, oldest = held.argmax(axis=1), count - 1 - held[:, ::-1].argmax(axis=1)
    uses, user_uses = held.sum(axis=1), held @ by_user
    return {
        "activity": np.log1p(context.activity),
        "uses": np.log(uses),
        "user_uses": np.log1p(user_uses),
        "both_sides": (user_uses > 0) & (user_uses < uses),
        "age": np.log1p(newest),
        "in_newest": newest == 0,
        "first_age": np.log1p(oldest),
        "opens": (oldest == count - 1) & (count < 24),
        "settled_since": np.log1p(context.settled_since)[newest],
        "names_since": np.log1p(context.names_since)[newest],
        "questions_since": np.log1p(asks.cumsum() - asks)[newest],
        "brought_in_leaning": is_anaphoric[oldest],
        "answers": held[:, :-1] @ asks[1:] > 0,
        "answers_how": method,
        "method_named": method * bool(context.now.noun & _METHOD_NOUNS),
        "taken_up": held[:, 1:] @ is_anaphoric[:-1] / uses,
        "cosine": np.where(held, context.cosines, -1).max(axis=1),
        "on_topic": np.where(held, context.lately, -1).max(axis=1),
        "rarity": [context.worth(t.mention.terms) / len(t.mention.terms) for t in antecedents],
        "part_uses": np.log1p([max(map(context.uses.__getitem__, t.mention.terms)) for t in antecedents]),
        "listed": [antecedent.listed is not None for antecedent in antecedents],
    }


def _fit(context: Discourse) -> dict[str, ArrayLike]:
    """How well each entity suits the words of the new message."""
    now, antecedents = context.now, context.antecedents
    said = [(context.earlier[antecedent.said_at], antecedent.mention) for antecedent in antecedents]
    newest_list = min((antecedent.listed[1] for antecedent in antecedents if antecedent.listed), default=None)
    kinds = {kind for kind, nouns in _KIND_NOUNS.items() if now.noun & nouns}
    repeated = np.array([len(mention.terms & now.words) / len(mention.terms) for _, mention in said])

    def is_the_place(item: Mention, at: int) -> bool:
        return at == newest_list and item.place == (item.among if now.place < 0 else now.place)

    return {
        "place_named": [t.listed is not None and is_the_place(*t.listed) for t in antecedents],
        "kind_named": [mention.kind in kinds for _, mention in said],
        "offer_named": bool(now.noun & _METHOD_NOUNS) and [r.once(_is_offered, m) for r, m in said],
        "noun_within": [not now.noun.isdisjoint(mention.terms) for _, mention in said],
        "noun_beside": bool(now.noun)
        and [any(map(r.once(_surroundings, m).__contains__, now.noun)) for r, m in said],
        "repeated": repeated,
        "repeated_whole": repeated == 1,
    }


def shift_features(context: Discourse) -> Features:
    """Returns one row on how the new message follows the last. There must be an earlier message."""
    now, last = context.now, context.earlier[0]
    cosines, overlaps = np.append(context.cosines, (0, 0, 0)), np.append(context.overlaps, 0)
    recent = frozenset[str]().union(*(utterance.words for utterance in context.earlier[:4]))
    columns = {
        **{f"cosine_{at}": cosines[at] for at in range(3)},
        **{f"overlap_{at}": overlaps[at] for at in range(2)},
        "near_cosine": cosines[:4].max(),
        "has_vector": context.vectors[0].any(),
        "last_step": context.vectors[0] @ context.vectors[1] if len(context.earlier) > 1 else 0,
        "new_words": math.log1p(context.worth(now.words - recent)),
        "new_share": len(now.words - recent) / (len(now.words) + 1),
        "depth": math.log(min(len(context.earlier), 12)),
        "last_asks": last.asks or "?" in last.text[-120:],
        "last_words": math.log1p(len(last.words)),
        "last_is_small_talk": last.small_talk,
        "last_of_you": bool(CUES["of_you"].search(last.text)),
        "last_reacts": bool(CUES["reacts"].search(last.text)),
        "chinese": not now.text.isascii(),
    }
    return _row(columns | _message(context) | context.now.once(_cues))
