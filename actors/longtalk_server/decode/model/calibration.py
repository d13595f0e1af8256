"""Settles `precision = "auto"` on a CPU: int8 if this model loses little by it, and otherwise float16.

The loss is the mean KL divergence between the two on a short conversation. That is the rise in log
perplexity to be expected, and it is far less noisy than the perplexity of so short a text.
"""

import math
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants as hub
from torch import Tensor

from longtalk_server.decode.kv.pages import PageStore
from longtalk_server.decode.model.batch import Segment
from longtalk_server.decode.model.language_model import Model, choose_device
from longtalk_server.decode.model.reading import fingerprint
from longtalk_server.decode.model.weights import can_pack_on_cpu
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.settings.sections import DecodeSettings, Precision

MAX_PERPLEXITY_RATIO = 1.015

_SAMPLE = (
    ChatMessage("user", "We're driving to the coast on Saturday with two children. How do I keep them calm?"),
    ChatMessage(
        "assistant",
        "Leave early, while they are still sleepy, and plan a stop every two hours so that they can run "
        "about. Pack snacks that don't crumble, and give each child a small bag of things to do.",
    ),
    ChatMessage(
        "user", "Good idea. The trip is 340 km, and the car uses 6 litres for every 100. How much fuel?"
    ),
    ChatMessage("assistant", "That is 3.4 times 6, or 20.4 litres each way, so about 41 litres in all."),
    ChatMessage(
        "user", "Thanks! Unrelated, but why does my Python script say that a list index is out of range?"
    ),
    ChatMessage(
        "assistant",
        "It asks for a position that the list doesn't have. Indexes start at zero, so the last item of "
        "`items` is `items[len(items) - 1]`, or simply `items[-1]`. Check also that the list isn't empty.",
    ),
)


def load_model(folder: Path, template: ChatTemplate, settings: DecodeSettings) -> Model:
    """Loads the model. The first time, `auto` loads it twice, and notes its choice beside the hub's cache."""
    if settings.precision != "auto" or settings.compile:
        return Model(folder, settings)
    if choose_device(settings.device).type != "cpu" or not can_pack_on_cpu():
        return Model(folder, settings)

    def load(precision: Precision) -> Model:
        return Model(folder, settings.model_copy(update={"precision": precision}))

    note = Path(hub.HF_HOME, "longtalk", f"{fingerprint(folder)}.arithmetic")
    if note.is_file():
        return load("int8" if note.read_bytes() == b"int8" else "float16")
    tokens = template.encode(_SAMPLE, open_reply=False)
    expected = _log_probabilities(load("float16"), tokens)
    found = _log_probabilities(model := load("int8"), tokens)
    divergence = float((expected.exp() * (expected - found)).sum(-1).mean())
    is_faithful = divergence <= math.log(MAX_PERPLEXITY_RATIO)
    with suppress(OSError):  # With a cache that is read-only, every start measures again.
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text("int8" if is_faithful else "float16")
    if is_faithful:
        return model
    del model
    return load("float16")


def _log_probabilities(model: Model, tokens: list[int]) -> Tensor:
    """The first position is left out. Its activations are huge, and no reply is ever sampled from it."""
    tokens = tokens[: model.max_positions]
    store = PageStore(model.layout, model.layout.pages_for(len(tokens)))
    return model.forward(store, [Segment(range(store.pages), 0, tokens, len(tokens) - 1)]).log_softmax(-1)
