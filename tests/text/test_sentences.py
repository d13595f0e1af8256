import pytest

from longtalk_server.text.sentences import sentences


@pytest.mark.parametrize(
    "parts",
    [
        ["One plot (site No. 4) flooded.", "The rest held."],
        ["It was loud (really. Very loud) at night.", "We left."],
        ["Sad face :( I lost it.", "Then I found it (in the car)."],
        ["See Fig. 3 for it.", "昨天到了。", "今天走。"],
    ],
)
def test_a_full_stop_ends_a_sentence_outside_abbreviations_and_parentheses(parts):
    text = " ".join(parts)
    assert [text[start:end] for start, end in sentences(text)] == parts
