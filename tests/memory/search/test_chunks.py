"""How a message is cut into chunks."""

import json

import pytest

from longtalk_server.memory.search.chunks import chunk, embeddable
from memory.talk import message

PROSE = "The survey went on through the winter, as planned. " * 12


@pytest.mark.parametrize(
    "block",
    [
        "```python\n" + "total = total + 1. Done\n\n" * 30 + "```",
        "\n".join(f"| run {n}. A | 0.{n} |" for n in range(40)),
        "$$\n" + "a_1 + b. C \\\\\n" * 50 + "$$",
        json.dumps({f"field{n}": "Some. Text" for n in range(30)}, indent=2),
    ],
)
def test_a_block_stays_in_one_chunk(block):
    text = f"{PROSE}\n{block}\n{PROSE}"
    assert any(block in text[span.start : span.end] for span in chunk(message(0, "user", text)))


def test_a_long_list_of_records_is_cut_between_records():
    text = json.dumps([{"id": f"R{n}", "note": "on time, as planned"} for n in range(200)])
    pieces = [text[span.start : span.end] for span in chunk(message(0, "tool", text))]
    assert len(pieces) > 3
    assert all(piece.count("{") == piece.count("}") for piece in pieces)


@pytest.mark.parametrize("text", ["OK, thanks!", "好的。", "-" * 3000, "la " * 2000, "🙂🙂"])
def test_filler_gets_no_vector(text):
    assert chunk(message(0, "user", text))
    assert embeddable([message(0, "user", text)]) == []
