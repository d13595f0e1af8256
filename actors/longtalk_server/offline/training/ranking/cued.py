"""Makes trials from a history's own words: questions by two phrases of a message, and remarks made again."""

import random
from collections.abc import Sequence
from dataclasses import replace

from longtalk_server.memory.search.requests import emptiness
from longtalk_server.offline.training.ranking.histories import Script, ScriptLine, Trial
from longtalk_server.text.entities import find_mentions
from longtalk_server.text.sentences import prose
from longtalk_server.text.terms import is_chinese, width

LINES_A_TRIAL = 16
MAX_TRIALS = 90
REPEATS = 5
MAX_REMARK_WIDTH = 120
OF_REPLIES = 0.2
"""The assistant's lines are asked for this often, beside the user's."""


def with_cued_trials(history: Script, frames: Sequence[str], rng: random.Random) -> Script:
    """A frame opens with u, a or n, for a line of the user, the assistant or a named speaker."""
    chats, trials = [list(chat) for chat in history.chats], list(history.trials)
    places = [(chat, at) for chat in chats[:-1] or chats for at in range(len(chat))]
    wanted = len(trials) + min(len(places) // LINES_A_TRIAL, MAX_TRIALS)
    for chat, at in rng.sample(places, len(places)):
        line, tag = chat[at], frozenset([f"cued {len(trials)}"])
        kind = "n" if line.name else line.role[0]
        fitting = [each[2:] for each in frames if each[0] == kind and each.isascii() != is_chinese(line.text)]
        if len(trials) == wanted or not fitting or (kind == "a" and rng.random() > OF_REPLIES):
            continue
        if phrases := _phrases(line, rng):
            chat[at] = line._replace(tags=line.tags | tag)
            text = rng.choice(fitting).format(x=phrases[0], y=phrases[1], who=line.name)
            source = "cued names" if line.name else f"cued {'zh' if is_chinese(line.text) else 'en'}"
            trials.append(Trial(text, tag, source))
    return replace(history, chats=chats, trials=[*trials, *_repeats(history, rng)])


def _repeats(history: Script, rng: random.Random) -> list[Trial]:
    """A remark that is much like an old one matches it well, and still needs nothing."""
    said = (line.text for chat in history.chats for line in chat if line.role == "user")
    remarks = [text for text in said if width(text) < MAX_REMARK_WIDTH and emptiness(text) < 0.3]
    trials = []
    for text in rng.sample(remarks, min(REPEATS, len(remarks))):
        phrases = [each.text for remark in (text, rng.choice(remarks)) for each in find_mentions(remark)]
        varied = text.replace(phrases[0], phrases[-1]) if phrases else text
        trials.append(Trial(varied, frozenset(), "repeats"))
    return trials


def _phrases(line: ScriptLine, rng: random.Random) -> list[str]:
    """Returns two phrases of a sentence that tells something and has more to it, or else none."""
    said = (line.text[start:end] for start, end in prose(line.text))
    mentions = ([each.text for each in find_mentions(text)] for text in said if emptiness(text) < 0.5)
    rich = [each for each in mentions if len(each) > 2]
    return rng.sample(rng.choice(rich), 2) if rich else []
