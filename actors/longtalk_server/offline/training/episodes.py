"""Reads the reader's labelled data. data/reader/README.md gives the format."""

import csv
import json
import random
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from longtalk_server.domain.readings import Act
from longtalk_server.errors import InvalidError
from longtalk_server.offline.training.corpora import read_corpora
from longtalk_server.text.sentences import prose, sentences
from longtalk_server.text.terms import terms, width
from longtalk_server.tracker.context import Sentence

PERSONA_CHATS = 110
PERSONA_SENTENCES = 12
MAX_TALK_WIDTH = 160
_CONTENT = re.compile(r'"content": (".*")')
_LINE = re.compile(
    r"(?P<mark>[ua+/]) (?P<act>[a-z]+)(?P<importance>[123])?(?::(?P<thread>[a-z]))? (?P<text>.+)"
)


@dataclass(frozen=True, slots=True)
class LabelledSentence:
    sentence: Sentence
    act: Act | None
    """None if the act is unknown, so that the sentence serves only as context."""
    importance: int = 0
    thread: str = ""


LabelledChat = list[LabelledSentence]


def read_episodes(folder: Path) -> list[LabelledChat]:
    episodes = []
    for file in sorted(folder.glob("*.txt")):
        for block in file.read_text(encoding="utf-8").strip().split("\n\n"):
            episode, by_user = LabelledChat(), True
            for line in block.strip().split("\n"):
                if not (found := _LINE.fullmatch(line)):
                    raise InvalidError(f"{file} has a line that is not a labelled sentence: {line!r}")
                by_user = {"u": True, "a": False}.get(mark := found["mark"], by_user)
                sentence = Sentence(found["text"], by_user, mark in "ua", mark != "+")
                labels = int(found["importance"] or 0), found["thread"] or ""
                episode.append(LabelledSentence(sentence, cast(Act, found["act"]), *labels))
            episodes.append(episode)
    if not episodes:
        raise InvalidError(f"{folder} cannot be read: it holds no labelled sentences.")
    return episodes


def persona_episodes(file: Path) -> Iterator[LabelledChat]:
    """Yields stretches of Synthetic-Persona-Chat, labelled by what each speaker's persona says.

    A sentence that restates a line of the persona is a fact. One in which the speaker says nothing of
    themselves is a question or chat. The rest stay unlabelled.
    """
    rng = random.Random(0)
    for persona, _, chat in rng.sample(persona_rows(file), PERSONA_CHATS):
        facts, episode = [set(terms(line)) for line in persona.splitlines()], LabelledChat()
        for speaker, _, text in (line.partition(": ") for line in chat.splitlines()):
            for start, end in sentences(text):
                sentence = Sentence(text[start:end], speaker == "User 1", not start, not start)
                act = _persona_act(sentence, facts)
                episode.append(LabelledSentence(sentence, act, importance=int(act == "fact")))
        first = rng.randrange(max(len(episode) - PERSONA_SENTENCES, 1))
        if stretch := episode[first : first + PERSONA_SENTENCES]:
            yield stretch


def ordinary_talk(data: Path) -> list[str]:
    """Returns sentences of public chats, about as many from each source. Hardly any is about memory."""
    sources, rng = (
        [[line.text for dialogue in read_corpora(data) for line in dialogue.lines]],
        random.Random(0),
    )
    for file in (data / "train/realmem.tar.gz", data / "train/lifebench.tar.gz"):
        try:
            with tarfile.open(file) as archive:
                texts = [held.read().decode() for held in map(archive.extractfile, archive) if held]
        except OSError as error:
            raise InvalidError(f"{file} cannot be read: {error.strerror}.") from error
        messages = [json.loads(content) for text in texts for content in _CONTENT.findall(text)]
        sources.append([message for message in messages if len(message) < 600])
    chats = (row[2] for row in persona_rows(data / "train/persona/valid.csv"))
    sources.append([line.partition(": ")[2] for chat in chats for line in chat.splitlines()])
    found = ([text[start:end] for text in each for start, end in prose(text)] for each in sources)
    short = ([text for text in each if width(text) < MAX_TALK_WIDTH] for each in found)
    return [text for each in short for text in rng.choices(each, k=20_000)]


def persona_rows(file: Path) -> list[list[str]]:
    try:
        return list(csv.reader(file.read_text(encoding="utf-8").splitlines(keepends=True)))[1:]
    except OSError as error:
        raise InvalidError(f"{file} cannot be read: {error.strerror}.") from error


def _persona_act(sentence: Sentence, facts: list[set[str]]) -> Act | None:
    if not sentence.by_user:
        return "chat"
    if sentence.text.endswith("?"):
        return "ask"
    if not re.search(r"\b(?:I|[Mm]y|[Ww]e)\b", sentence.text):
        return "chat"
    words = set(terms(sentence.text))
    return "fact" if any(len(words & fact) >= max(2, 0.6 * len(fact)) for fact in facts) else None
