"""Images as memory knows them: by a name, a size and a model's description, and never by their bytes."""

import hashlib
import re
from dataclasses import dataclass
from textwrap import wrap

STORED = "longtalk-image:"
"""The start of a stored image's name, which goes on with its hash and its size."""
MARK = re.compile(r"(?<=\[Image), as described by a model")
"""The words that every description begins with, and which say nothing about it."""

_LINE_BYTES = 480
_MOST_LINES = 5
_PIXELS_PER_TOKEN, _LEAST_TOKENS, _MOST_TOKENS = 750, 85, 1_600
"""Models differ. This is Anthropic's rule, and near enough to OpenAI's and Qwen's."""
_UNKNOWN_SIZE_TOKENS = 800
_SENTENCE_BREAK = re.compile(r"(?<![.!?])[.!?]++(?=\s)|[。！？•]|(?<!\s)[^\S\n]*+\n\s*")


@dataclass(frozen=True, slots=True)
class Picture:
    url: str
    """The caller's URL, or else a stored image's name until the prompt leaves the coordinator."""
    description: str = ""
    is_quoted: bool = False
    """It was recalled, and a quotation in the same message has its description."""

    @property
    def can_be_sent(self) -> bool:
        return self.url.startswith((STORED, "https://", "http://", "data:image/"))

    @property
    def tokens(self) -> int:
        if not self.url.startswith(STORED):
            return _UNKNOWN_SIZE_TOKENS
        width, height = map(int, self.url.rpartition(":")[2].split("x"))
        return min(max(width * height // _PIXELS_PER_TOKEN, _LEAST_TOKENS), _MOST_TOKENS)

    @property
    def caption(self) -> str:
        """Stands for the image in text. Each line is one sentence, so that no quotation can lose its mark."""
        lines = self.description.splitlines()
        return "\n".join(f"[Image, as described by a model: {line}]" for line in lines) or "[Image]"


def hash_of_image(url: str) -> str:
    """Returns the same for a stored image's name as for the URL that brought it."""
    if url.startswith(STORED):
        return url.split(":")[1]
    return hashlib.sha256(url.encode(errors="replace")).hexdigest()


def as_description(written: str) -> str:
    """Makes what a model wrote into the lines of a caption."""
    text = re.sub(r"(?:;\s*)+", "; ", _SENTENCE_BREAK.sub("; ", written.replace("]", ")"))).strip("; .")
    chars = _LINE_BYTES * len(text) // max(len(text.encode(errors="replace")), 1)
    return "\n".join(wrap(text, max(chars, 1))[:_MOST_LINES])
