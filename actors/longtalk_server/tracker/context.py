"""What the reader's classifier sees of a sentence besides its words. Training and serving share this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longtalk_server.domain.vectors import Vectors

NEIGHBOURS = 5
FLAGS = 7


class Sentence(NamedTuple):
    text: str
    by_user: bool
    opens_message: bool
    opens_line: bool


def surroundings(sentences: Sequence[Sentence]) -> tuple[Vectors, Vectors]:
    """Returns the weights that mix each sentence's neighbours, and its flags.

    The weights are [NEIGHBOURS, sentences, sentences]. They pick the previous sentence, the message's
    first, the next, the mean of the message's others, and the last sentence of the message before.
    """
    count = len(sentences)
    mix, flags = np.zeros((NEIGHBOURS, count, count), np.float32), np.zeros((count, FLAGS), np.float32)
    starts = [at for at, sentence in enumerate(sentences) if sentence.opens_message or not at]
    for start, end in zip(starts, [*starts[1:], count], strict=True):
        for at in range(start, end):
            mix[0, at, at - 1] = mix[1, at, start] = at > start
            mix[2, at, min(at + 1, count - 1)] = at + 1 < end
            mix[3, at, start:end] = (np.arange(start, end) != at) / max(end - start - 1, 1)
            answers = start > 0 and sentences[start - 1].by_user != sentences[at].by_user
            mix[4, at, start - 1] = answers
            introduced = [earlier.text.endswith((":", "：")) for earlier in sentences[start:at]]
            new_line = at > start and sentences[at].opens_line
            flags[at] = (
                sentences[at].by_user,
                at == start,
                at + 1 == end,
                new_line,
                answers,
                any(introduced[-1:]),
                any(introduced),
            )
    return mix, flags
