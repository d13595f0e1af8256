"""Fine-tunes the screener: its updates to the encoder with its heads, and then the heads alone.

The second step reads the int8 encoder that serves, so the heads allow for its rounding. It takes minutes
where the first takes hours, and is enough to teach new wording.
"""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain
from pathlib import Path

import numpy as np
import torch
from rich.progress import track
from safetensors.torch import load, save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, scaled_dot_product_attention

from longtalk_server.offline.training.reader import load_tokenizer
from longtalk_server.offline.training.screener_heads import ScreenerHeads, TypedLessons, typed
from longtalk_server.offline.training.syllabus import Syllabus
from longtalk_server.tracker.models.packed import PackedEncoder
from longtalk_server.tracker.models.reader_network import FROZEN_LAYERS, adaptable_encoder
from longtalk_server.tracker.phrases import PHRASES, latin_words, phrases
from longtalk_server.tracker.screener import LABELS

STEPS = 1600
UPDATES_RATE, HEADS_RATE = 2e-3, 4e-3
REFIT_BATCHES, REFIT_EPOCHS, REFIT_RATE = 200, 3, 1e-3
KEPT_PHRASES = 0.75
SEEN_WORD = 4
"""How often a word must have been drawn to count as English."""


class TrainableScreener(ScreenerHeads):
    def __init__(self) -> None:
        encoder = adaptable_encoder().encoder
        super().__init__(encoder.config.hidden_size)
        self.encoder = encoder
        for weight in self.encoder.encoder.parameters():
            if not weight.requires_grad and weight.dim() > 1:
                weight.data = weight.data.bfloat16()  # Autocast would otherwise convert it at every step.

    def states(self, ids: Tensor, mask: Tensor) -> Tensor:
        """From [texts, tokens] to [texts, tokens, width]. Only attention sees the padding."""
        heads, places = self.encoder.config.num_attention_heads, mask.flatten().nonzero()[:, 0]

        def padded(rows: Tensor) -> Tensor:
            return (
                rows.new_zeros(mask.numel(), rows.shape[1]).index_copy(0, places, rows).view(*mask.shape, -1)
            )

        states = self.encoder.embeddings(ids)[mask]
        with torch.autocast("cpu", torch.bfloat16):
            for at, layer in enumerate(self.encoder.encoder.layer):
                states, own = dropout(states, 0.1) if at == FROZEN_LAYERS else states, layer.attention.self
                query, key, value = (
                    padded(part(states).float()).view(*mask.shape, heads, -1).transpose(1, 2)
                    for part in (own.query, own.key, own.value)
                )
                with torch.autocast("cpu", enabled=False):  # Small products are slower in bfloat16.
                    attended = scaled_dot_product_attention(query, key, value, mask[:, None, None])
                attended = attended.transpose(1, 2).reshape(mask.numel(), -1).index_select(0, places)
                states = layer.attention.output(attended, states)
                states = layer.output(layer.intermediate(states), states)
        return padded(states.float())


def train_screener(syllabus: Syllabus, out: Path, steps: int = STEPS) -> None:
    torch.manual_seed(0)
    rng, model, tokenizer = random.Random(0), TrainableScreener(), load_tokenizer()
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    updates, heads = (
        [w for name, w in trained.items() if name.startswith("encoder.") == own] for own in (True, False)
    )
    batches = (TypedLessons.of(syllabus.batch(), tokenizer, rng) for _ in range(steps))
    losses = (model.loss(each, _in_groups(model, each.ids, each.ids >= 0)) for each in batches)
    descend([(updates, UPDATES_RATE), (heads, HEADS_RATE)], losses, steps)
    saved = {name: weight.detach().half() for name, weight in trained.items()}
    save_file(saved | _wording_weights(syllabus, 2 * steps, rng), out)


def refit_heads(
    syllabus: Syllabus, encoder: PackedEncoder, start: Path, out: Path, batches: int = REFIT_BATCHES
) -> None:
    """`encoder` is the one that was converted from the weights in `start`."""
    torch.manual_seed(0)
    rng, tokenizer, saved = random.Random(0), load_tokenizer(), load(start.read_bytes())
    heads = ScreenerHeads(saved["cues.weight"].shape[1])
    heads.load_state_dict({name: saved[name] for name in heads.state_dict()})
    drawn = (TypedLessons.of(syllabus.batch(), tokenizer, rng) for _ in track(range(batches), "Encoding"))
    encoded = [(each, _served_states(encoder, each.ids)) for each in drawn]

    def losses() -> Iterator[Tensor]:
        for _ in range(REFIT_EPOCHS):
            for batch, rows in rng.sample(encoded, batches):
                states = torch.zeros(*batch.ids.shape, rows.shape[1])
                states[batch.ids >= 0] = rows.float()
                yield heads.loss(batch, states)

    descend([([*heads.parameters()], REFIT_RATE)], losses(), REFIT_EPOCHS * batches)
    saved |= {name: weight.half() for name, weight in heads.state_dict().items()}
    save_file(saved | _wording_weights(syllabus, 2 * STEPS * batches // REFIT_BATCHES, rng), out)


def _served_states(encoder: PackedEncoder, ids: Tensor) -> Tensor:
    """Returns the states of all tokens, end to end."""
    return torch.from_numpy(np.concatenate(encoder.states([row[row >= 0].tolist() for row in ids]))).half()


def descend(groups: list[tuple[list[nn.Parameter], float]], losses: Iterable[Tensor], steps: int) -> None:
    """Each group of weights has a learning rate."""
    optimiser = torch.optim.AdamW([{"params": each} for each, _ in groups], fused=True)
    rates = [rate for _, rate in groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rates, steps, pct_start=0.06, anneal_strategy="linear", cycle_momentum=False
    )
    for loss in track(losses, "Training", steps):
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(chain.from_iterable(each for each, _ in groups), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()


def _wording_weights(syllabus: Syllabus, steps: int, rng: random.Random) -> dict[str, Tensor]:
    """Fits the linear model over phrases, apart from the network so that the two make different mistakes."""
    bag = nn.EmbeddingBag.from_pretrained(torch.zeros(PHRASES, len(LABELS)), freeze=False, mode="sum")
    optimiser, english = torch.optim.Adagrad(bag.parameters(), lr=0.1), Counter[int]()
    for _ in track(range(steps), "Counting"):
        lessons = [lesson for lesson in syllabus.batch() if lesson.label in LABELS]
        texts = [typed(lesson.text, rng)[0] for lesson in lessons]
        english.update(word for text in texts if text.isascii() for word in latin_words(text))
        kept = [[each for each in phrases(text) if rng.random() < KEPT_PHRASES] for text in texts]
        logits = bag(torch.tensor([*chain(*kept)]), torch.tensor([0, *accumulate(map(len, kept[:-1]))]))
        labels = torch.tensor([LABELS.index(lesson.label) for lesson in lessons])
        optimiser.zero_grad()
        cross_entropy(logits / KEPT_PHRASES, labels).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
    known = sorted(word for word, count in english.items() if count >= SEEN_WORD)
    return {"phrases": bag.weight.detach().half(), "english": torch.tensor(known, dtype=torch.int32)}


def _in_groups(model: TrainableScreener, ids: Tensor, mask: Tensor) -> Tensor:
    """Encodes texts of about one length together."""
    order, found = mask.sum(1).argsort(stable=True), list[Tensor]()
    for rows in order.chunk(4):
        longest = int(mask[rows].sum(1).max())
        states = model.states(ids[rows, :longest].clamp(min=0), mask[rows, :longest])
        found.append(nn.functional.pad(states, (0, 0, 0, ids.shape[1] - longest)))
    return torch.cat(found)[order.argsort()]
