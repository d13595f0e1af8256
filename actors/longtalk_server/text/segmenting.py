"""Chinese words, as jieba's dictionary divides them.

Chinese has no spaces, so a pattern can match inside a word: 都 ("all") is also half of 成都 (Chengdu).
Patterns over Chinese therefore ask this module where the words are.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

HAN = "\u3400-\u9fff\u3040-\u30ff"
HAN_RUN = re.compile(f"[{HAN}]+")

_CONTENT_TAGS = frozenset("abijlnstvz")
"""The first letters of jieba's tags for nouns, verbs, adjectives, idioms, places and times."""


class Word(NamedTuple):
    text: str
    start: int
    end: int
    is_content: bool


def chinese_words(text: str) -> Iterator[Word]:
    """Yields the text's Chinese words in order. A word that the dictionary lacks comes as its characters."""
    for run in HAN_RUN.finditer(text):
        import rjieba  # Its dictionary takes 30 MB, which most of the server's processes never need.

        start = run.start()
        # Guessing at unknown words would divide the same term differently in different sentences.
        for word, tag in rjieba.tag(run[0], hmm=False):
            yield Word(word, start, start + len(word), tag[0] in _CONTENT_TAGS)
            start += len(word)


def word_across(text: str, position: int) -> Word | None:
    """Returns the Chinese word that a cut at this position would divide, if there is one."""
    if not position or not HAN_RUN.fullmatch(text[position - 1 : position + 1]):
        return None
    offset = max(position - 16, 0)
    for word in chinese_words(text[offset : position + 16]):
        if word.start < position - offset < word.end:
            return word._replace(start=word.start + offset, end=word.end + offset)
    return None


def blank_words(pattern: re.Pattern[str], text: str, blank: str = " ") -> str:
    """Overwrites the pattern's matches with `blank`, except where they are only part of a content word."""
    blanked = pattern.sub(lambda found: blank * len(found[0]), text)
    if blanked == text or not HAN_RUN.search(text):
        return blanked
    characters = list(blanked)
    for word in chinese_words(text):
        if word.is_content and blanked[word.start : word.end].strip(blank):
            characters[word.start : word.end] = word.text
    return "".join(characters)
