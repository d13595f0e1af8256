"""Reads the model-written lives, and sets each among other talk. data/recall/README.md gives the format."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from longtalk_server.domain.readings import LASTING, Act
from longtalk_server.errors import InvalidError
from longtalk_server.offline.training.episodes import LabelledChat
from longtalk_server.offline.training.ranking.histories import (
    ROLES,
    Chat,
    Script,
    ScriptLine,
    Trial,
    needless,
)
from longtalk_server.text.terms import is_chinese

FILLER_CHATS = 3, 30
"""Each life is tried among so many other chats, once as one session and once as many."""
EPISODES = 16
EPISODE_HISTORIES = 16
STRANGERS = 3
"""So many of another life's trials are tried where nothing answers them."""
NEEDLESS = 12
"""So many messages are tried of each kind that needs nothing."""

_LINE = re.compile(r"(?P<who>\w+)(?::(?P<tags>[\w,]+))? (?P<text>.+)|\? (?P<needs>[\w,]+) (?P<asked>.+)")


def read_lines(file: Path) -> list[str]:
    try:
        return file.read_text(encoding="utf-8").splitlines()
    except OSError as error:
        raise InvalidError(f"{file} cannot be read: {error.strerror}.") from error


def read_life(file: Path) -> Script:
    chats: list[list[ScriptLine]] = [[]]
    trials, source = [], "written friends" if "friends" in file.name else f"written {file.name[:2]}"
    for row in read_lines(file):
        if not row:
            chats.append([])
        elif not (found := _LINE.fullmatch(row)):
            raise InvalidError(f"{file} has a line that is neither a message nor a trial: {row!r}")
        elif found["asked"]:
            trials.append(Trial(found["asked"], frozenset(found["needs"].split(",")), source))
        else:
            who, tags = found["who"], frozenset(re.findall(r"\w+", found["tags"] or ""))
            name = "" if who in ("u", "a") else who
            chats[-1].append(ScriptLine(ROLES[who == "a"], found["text"].replace("\\n", "\n"), name, tags))
    return Script([chat for chat in chats if chat], trials)


def lives(
    folder: Path, fillers: Mapping[str, Sequence[Chat]], idle: Mapping[str, Sequence[str]], rng: random.Random
) -> Iterator[Script]:
    """`fillers` has other talk for each source of trials, and `idle` messages that need nothing."""
    written = [read_life(file) for file in sorted((folder / "lives").glob("*.txt"))]
    for life in written:
        source = life.trials[0].source
        others = [each for other in written if other is not life for each in other.trials]
        kin = [each.text for each in others if each.source == source and "{" not in each.text]
        alike = {
            kind: [t for t in texts if is_chinese(t) == source.endswith("zh")] for kind, texts in idle.items()
        }
        names = sorted({line.name for line in life.chats[0]} - {""})
        for count in FILLER_CHATS:
            for in_sessions in False, True:
                filler = needless(rng.sample(fillers[source], count), f"{source} chat", 0.08, rng)
                # People repeat themselves, so a remark may match an old one word for word.
                filler += [[ScriptLine("user", text)] for text in rng.sample(alike["needless"], count)]
                chats = _mixed(life.chats, [_between(names, chat) for chat in filler], rng)
                trials = [
                    *life.trials,
                    *(Trial(text, frozenset(), "unanswered") for text in rng.sample(kin, STRANGERS)),
                    *(
                        Trial(text, frozenset(), kind)
                        for kind, texts in alike.items()
                        for text in rng.sample(texts, min(NEEDLESS, len(texts)))
                    ),
                ]
                yield Script(chats, trials, in_sessions)


def _between(names: Sequence[str], chat: Chat) -> Chat:
    """Gives the chat to the named speakers, if there are any."""
    return [line._replace(name=names[line.role != "user"]) for line in chat] if names else chat


def _mixed(own: Sequence[Chat], filler: Sequence[Chat], rng: random.Random) -> list[Chat]:
    """The life's chats keep their order, and its first three open the history."""
    chats = list(own)
    for chat in filler:
        chats.insert(rng.randint(3, len(chats)), chat)
    return chats


def unthreaded(episodes: Sequence[LabelledChat], *acts: Act) -> list[str]:
    """Returns the user's whole messages that do one of these things, and bear on no fact."""
    pairs = (pair for episode in episodes for pair in pairwise(episode))
    alone = (each for each, after in pairs if each.sentence.opens_message and after.sentence.opens_message)
    return [
        each.sentence.text for each in alone if each.sentence.by_user and each.act in acts and not each.thread
    ]


def errands(episodes: Sequence[LabelledChat], rng: random.Random) -> Iterator[Script]:
    """Joins the reader's episodes, in which a request bears the letter of a fact that it needs."""
    for chinese in False, True:
        alike = [each for each in episodes if is_chinese(each[0].sentence.text) == chinese]
        usable = [found for at, each in enumerate(alike) if (found := _errand(each, str(at)))[1]]
        rng.shuffle(usable)
        for start in range(0, len(usable), EPISODES)[: EPISODE_HISTORIES // 2]:
            part = usable[start : start + EPISODES]
            yield Script([chat for chat, _ in part], [each for _, trials in part for each in trials])


def _errand(episode: LabelledChat, name: str) -> tuple[Chat, list[Trial]]:
    lines: list[ScriptLine] = []
    trials = []
    for each in episode:
        said, tags = each.sentence, frozenset([name + each.thread] if each.thread else [])
        if each.act in ("task", "ask") and any(tags & line.tags for line in lines):
            trials.append(Trial(said.text, tags, "errands"))
            continue
        line = ScriptLine(
            ROLES[not said.by_user], said.text, tags=tags if each.act in LASTING else frozenset()
        )
        if lines and not said.opens_message and lines[-1].role == line.role:
            last = lines.pop()
            line = line._replace(text=f"{last.text} {line.text}", tags=last.tags | line.tags)
        lines.append(line)
    return lines, trials
