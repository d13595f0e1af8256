"""Tells a request from a remark by its wording, with or without a question mark."""

import math
import re
from itertools import pairwise

from longtalk_server.memory.search.fitted import CUE_WEIGHTS
from longtalk_server.text.sentences import is_question, sentences
from longtalk_server.text.terms import HAN, is_small_talk, width

_TOKEN = re.compile(rf"[{HAN}]|[^\W{HAN}]+")
_EDGE_CHARS = 120
"""A request shows at the start of a sentence or at its end."""
_PLAIN_WIDTH = 60
"""A request takes about this much. A longer one tells something besides."""


def cues(sentence: str) -> list[str]:
    """Returns the sentence's words and pairs of words, and how it opens and closes. "" is in every one."""
    if len(sentence) > 2 * _EDGE_CHARS:
        sentence = f"{sentence[:_EDGE_CHARS]} {sentence[-_EDGE_CHARS:]}"
    tokens = _TOKEN.findall(sentence.lower())
    found = ["", *tokens, *map(" ".join, pairwise(["^", *tokens, "$"]))]
    found += [f"^ _ {second}" for second in tokens[1:2]]
    if is_question(sentence):
        found.append("?")
    return list(dict.fromkeys(found))


def request_chance(sentence: str) -> float:
    """The probability that the sentence asks a question or sets a task."""
    if sentence.endswith(("?", "？")):
        return 1.0
    logit = sum(CUE_WEIGHTS.get(cue, 0) for cue in cues(sentence))
    return (1 + math.tanh(logit / 2)) / 2


def emptiness(text: str, *, by_user: bool = True) -> float:
    """The share of the text that only asks or chats. From anyone but the user, an order is advice."""

    def empty_width(sentence: str) -> float:
        if is_small_talk(sentence):
            return width(sentence)
        asks = request_chance(sentence) if by_user else float(sentence.endswith(("?", "？")))
        return asks * min(width(sentence), _PLAIN_WIDTH)

    said = [text[start:end] for start, end in sentences(text)]
    return sum(map(empty_width, said)) / max(sum(map(width, said)), 1)
