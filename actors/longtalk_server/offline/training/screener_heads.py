"""The screener's heads in torch, and what they are to learn from a batch of lessons."""

import random
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, dropout, normalize
from torch.nn.utils.rnn import pad_sequence

from longtalk_server.domain.readings import FORGETTING
from longtalk_server.offline.training.lessons import Lesson, is_named
from longtalk_server.tracker.requests import ROLES
from longtalk_server.tracker.screener import LABELS, PEOPLE

CUES = 192
AGREEMENTS = 48
PAIR_UNITS = 64
_UNKNOWN = -100
_MARKED = re.compile(r"<<(.*?)>>|\(\((.*?)\)\)|((?:(?!<<|\(\().)+|.)", re.DOTALL)


class TypedLessons(NamedTuple):
    lessons: Sequence[Lesson]
    ids: Tensor
    """A row for each lesson, padded with -1."""
    roles: Tensor
    """One for each token, end to end."""

    @classmethod
    def of(cls, lessons: Sequence[Lesson], tokenizer: Tokenizer, rng: random.Random) -> Self:
        texts = [typed(lesson.text, rng) for lesson in lessons]
        tokens = [tokenizer.encode(text) for text, _ in texts]
        ids = pad_sequence([torch.tensor(each.ids) for each in tokens], batch_first=True, padding_value=-1)
        roles = [
            own[end - 1] if end and lesson.label in FORGETTING else _UNKNOWN
            for lesson, (_, own), encoded in zip(lessons, texts, tokens, strict=True)
            for _, end in encoded.offsets
        ]
        return cls(lessons, ids, torch.tensor(roles))


class ScreenerHeads(nn.Module):
    """tracker/screener.py computes the same from the saved weights."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cues, self.role = nn.Linear(width, CUES), nn.Linear(CUES, len(ROLES))
        self.intent, self.about = nn.Linear(width + CUES, len(LABELS)), nn.Linear(width + CUES, len(PEOPLE))
        self.foreign, self.gate = nn.Linear(width + CUES, 1), nn.Linear(width, 1)
        self.asked, self.told = nn.Linear(width, AGREEMENTS), nn.Linear(width, AGREEMENTS)
        self.pair, self.kind = nn.Linear(6 + AGREEMENTS, PAIR_UNITS), nn.Linear(width, PAIR_UNITS)
        self.named = nn.Linear(PAIR_UNITS, 1)

    def loss(self, batch: TypedLessons, states: Tensor) -> Tensor:
        """`states` is [lessons, tokens, width], with zeros for padding."""
        lessons, ids, roles = batch
        return _sentence_loss(self, lessons, states, ids >= 0, roles) + _naming_loss(
            self, lessons, ids, states
        )

    def names(self, ids: Tensor, states: Tensor, mask: Tensor, asking: Tensor, telling: Tensor) -> Tensor:
        """Returns a logit for each request in `asking` and each sentence in `telling`."""
        longest = int(mask[asking].sum(1).max())
        requests, absent, units = states[asking, :longest], ~mask[asking, :longest], normalize(states, dim=2)
        gist = states[telling].sum(1) / mask[telling].sum(1, keepdim=True)
        asked = units[asking, :longest]
        cosines = torch.einsum("rtw,suw->rstu", asked, units[telling])
        likeness = torch.stack(
            [
                torch.einsum("rtw,sw->rst", asked, normalize(gist)),
                cosines.max(3).values,
                (ids[asking, None, :longest, None] == ids[None, telling, None]).any(3),
            ],
            dim=3,
        )
        gates = self.gate(requests)[..., 0].masked_fill(absent, -1e4).softmax(1)
        overall = torch.einsum("rt,rstf->rsf", gates, likeness)[:, :, None].expand_as(likeness)
        agreement = self.asked(requests)[:, None] * self.told(gist)[None, :, None]
        hidden = self.pair(torch.cat([4 * likeness, 4 * overall, agreement], 3)) + self.kind(gist)[:, None]
        logits: Tensor = self.named(hidden.relu())[..., 0] + 10 * (likeness[..., 0] - 0.7)
        return logits.masked_fill(absent[:, None], -1e4).max(2).values


def _sentence_loss(
    model: ScreenerHeads, lessons: Sequence[Lesson], states: Tensor, mask: Tensor, roles: Tensor
) -> Tensor:
    cues = model.cues(states).relu() * mask[..., None]
    whole = dropout(torch.cat([states.sum(1) / mask.sum(1, keepdim=True), cues.max(1).values], 1), 0.1)
    labels = torch.tensor([LABELS.index(at.label) if at.label in LABELS else _UNKNOWN for at in lessons])
    foreign = torch.tensor([float(lesson.label == "foreign") for lesson in lessons])
    right = torch.tensor([[not at.about or person in at.about for person in PEOPLE] for at in lessons])
    loss: Tensor = (
        3 * cross_entropy(model.intent(whole), labels, label_smoothing=0.01)
        + binary_cross_entropy_with_logits(model.foreign(whole)[:, 0], foreign)
        - model.about(whole).log_softmax(1).masked_fill(~right, -1e4).logsumexp(1).mean()
        + cross_entropy(model.role(cues[mask]), roles, label_smoothing=0.02)
    )
    return loss


def _naming_loss(model: ScreenerHeads, lessons: Sequence[Lesson], ids: Tensor, states: Tensor) -> Tensor:
    asking = [
        at for at, each in enumerate(lessons) if each.asks or (each.source and each.text != each.source)
    ]
    telling = [at for at, each in enumerate(lessons) if each.is_candidate and at not in asking]
    verdicts = [[is_named(lessons[row], lessons[column]) for column in telling] for row in asking]
    known = torch.tensor([[verdict is not None for verdict in row] for row in verdicts])
    named = torch.tensor([[float(bool(verdict)) for verdict in row] for row in verdicts])
    logits = model.names(ids, states, ids >= 0, torch.tensor(asking), torch.tensor(telling))
    return binary_cross_entropy_with_logits(logits[known], named[known], reduction="sum") / (4 * len(asking))


def typed(marked: str, rng: random.Random) -> tuple[str, list[int]]:
    """Returns the text as someone might type it, and the role of each character."""
    pieces = [
        (found[found.lastindex or 0], (found.lastindex or 0) % 3)
        for found in _MARKED.finditer(marked.strip())
    ]
    letters = [(letter, role) for piece, role in pieces for letter in piece]
    style, last = rng.random(), letters[-1]
    if style < 0.55:
        letters[0] = letters[0][0].upper()[0], letters[0][1]
        letters += [("." if marked.isascii() else "。", last[1])] * (last[0].isalnum() and style < 0.47)
    elif style < 0.8:
        dropped = "'?,." if style < 0.62 else "'"
        letters = [(letter.lower()[0], role) for letter, role in letters if letter not in dropped] or letters
    if rng.random() < 0.05 and len(letters) > 20:
        del letters[rng.randrange(len(letters))]
    return "".join(letter for letter, _ in letters), [role for _, role in letters]
