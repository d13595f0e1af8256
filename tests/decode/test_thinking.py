import pytest
from hypothesis import given
from hypothesis import strategies as st

from longtalk_server.decode.thinking import Thinking, marks_of

ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("template", "prompt_end", "written", "thought", "answer"),
    [
        ("<think>", "", "\n<think>\nA < b.\n\nSo.\n</think>\n\nYes <think>", "A < b.\n\nSo.", "Yes <think>"),
        ("<think>", "assistant<think>\n", "Hm.</think>Yes", "Hm.", "Yes"),
        ("<think>", "<think>\n\n</think>\n\n", " <b>Yes</b>", "", " <b>Yes</b>"),
        ("<think>", "", "<think>Cut </thi", "Cut </thi", ""),
        ("<think>", "", "<thi", "", "<thi"),
        ("plain", "", "<think>Hm.</think>", "", "<think>Hm.</think>"),
        (
            ANALYSIS,
            "",
            f"{ANALYSIS}User greets.<|end|><|start|>assistant{FINAL}Hello!",
            "User greets.",
            "Hello!",
        ),
        (ANALYSIS, "", f"{FINAL}Hello!", "", "Hello!"),
        ("<|channel>thought", "", "<|channel>thought\nHm.\n<channel|>Yes", "Hm.", "Yes"),
    ],
)
@given(cuts=st.lists(st.integers(0, 120)))
def test_reasoning_is_set_apart_however_the_text_is_cut(template, prompt_end, written, thought, answer, cuts):
    thinking, cuts = Thinking(marks_of(template), prompt_end), sorted(cuts)
    pieces = [
        thinking.split(written[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)
    ]
    assert tuple(map("".join, zip(*pieces, thinking.rest(), strict=True))) == (thought, answer)
