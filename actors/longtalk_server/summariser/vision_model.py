"""Describes images with a small vision model: `python -m longtalk_server.summariser.vision_model NAME`.

Each line of stdin is a `data:` URL in JSON, and is answered by a line of JSON on stdout.
"""

import base64
import io
import json
import re
import sys
from typing import Any, NamedTuple

import torch
from PIL import Image, ImageOps
from transformers import AutoModelForImageTextToText, AutoProcessor

_SIDE_PIXELS = 1024


class _Question(NamedTuple):
    """A small model invents once it has said what it sees. So its answer is begun for it, and cut short."""

    text: str
    begun: str
    ends: tuple[str, ...]
    most_tokens: int


_KIND = _Question("Describe this image briefly.", "", (". ", '." ', "\n"), 48)
_WORDS = _Question("What text is written in this image?", ' The words in the image are: "', ('"',), 96)
_TABLE = _Question("Convert this table to Markdown.", " |", ("\n\n",), 160)


def opened(url: str) -> Image.Image:
    """Returns the image upright and on white, as a person sees it."""
    image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    image.thumbnail((_SIDE_PIXELS, _SIDE_PIXELS))
    upright = ImageOps.exif_transpose(image).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")


def load(name: str, *, offline: bool) -> tuple[Any, Any]:
    processor = AutoProcessor.from_pretrained(name, local_files_only=offline)  # type: ignore[no-untyped-call]
    processor.image_processor.do_image_splitting = False  # Seventeen tiles would take a CPU minutes.
    return processor, AutoModelForImageTextToText.from_pretrained(
        name, dtype=torch.float32, local_files_only=offline
    )


@torch.inference_mode()
def describe(processor: Any, model: Any, image: Image.Image) -> str:
    def answer(question: _Question) -> str:
        asked = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question.text}]}]
        prompt = processor.apply_chat_template(asked, add_generation_prompt=True) + question.begun
        inputs = processor(text=prompt, images=[image], return_tensors="pt")
        ids = model.generate(
            **inputs, max_new_tokens=question.most_tokens, do_sample=False, no_repeat_ngram_size=12
        )
        text: str = processor.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        for end in question.ends:
            text = text.strip().partition(end)[0]
        return text + '"' * (text.count('"') % 2)

    kind = answer(_KIND)
    written = answer(_TABLE if "table" in kind.split() else _WORDS)
    return f"{kind}. Its text: {re.sub(r'[|:-]{4,}', '', written)}" if written else kind


def main(name: str) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    torch.set_num_threads(1)
    try:  # The cache comes first, so that a machine that has the model needs no network.
        loaded = load(name, offline=True)
    except (OSError, ValueError):
        loaded = load(name, offline=False)
    for line in sys.stdin:
        try:
            image = opened(json.loads(line))
        # The gateway checks new images, but an older store may hold unchecked ones.
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            image = None
        print(json.dumps(describe(*loaded, image) if image else ""), file=answers, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
