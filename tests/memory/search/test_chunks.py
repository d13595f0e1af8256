"""How a message is cut into chunks."""

import json

import pytest

from longtalk_server.memory.search.chunks import chunk, embeddable, read_chunks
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


@pytest.mark.parametrize(
    ("line", "title"),
    [
        ("## Known drawbacks", "Known drawbacks"),
        ("**Known drawbacks:**", "Known drawbacks"),
        ("4. Known drawbacks", "Known drawbacks"),
        ("Known drawbacks\n---------", "Known drawbacks"),
        ("Known drawbacks", "Known drawbacks"),
        ("五、适用范围", "适用范围"),
        ("第三章 适用范围", "适用范围"),
        ("适用范围", "适用范围"),
    ],
)
def test_a_chunk_is_indexed_and_embedded_with_its_heading(line, title):
    section = " ".join(f"Plot {n} gave a poor crop of barley in year {n + 50}." for n in range(30))
    paper = message(0, "user", f"{PROSE}\n{line}\n{section}\n## Thanks\n{PROSE}")
    under = [each for each in read_chunks(paper) if "barley" in each.text]
    assert under[0].text.startswith(line)
    assert [each.heading for each in under] == ["", *[title] * (len(under) - 1)]
    assert all((title in text) == ("barley" in text) for _, text in embeddable([paper]))


def test_a_subsection_knows_the_section_that_holds_it():
    text = f"2 Methods\n2.1 Sampling\n{PROSE * 2}\n2.2 Weighing\n{PROSE * 2}\n3 Results\n{PROSE * 2}"
    headings = {each.heading for each in read_chunks(message(0, "user", text))}
    assert headings == {"", "Methods", "Methods / Sampling", "Methods / Weighing", "Results"}


@pytest.mark.parametrize(
    "lines",
    ["1. Flour\n2. Eggs\n3. Milk", "- Flour", "Dear Ann,", "Colour: red", "```sh\n# set up\nmake\n```"],
)
def test_lists_greetings_and_comments_in_code_are_no_headings(lines):
    assert not any(each.heading for each in read_chunks(message(0, "user", f"{lines}\n{PROSE * 3}")))


def test_no_cut_divides_an_escape():
    text = json.dumps({"note": "仓库" * 900})
    assert "".join(each.text for each in read_chunks(message(0, "tool", text))).count("仓库") == 900
