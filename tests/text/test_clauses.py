import time

import pytest

from longtalk_server.text.clauses import clauses
from longtalk_server.text.cues import may_ask_to_hide


@pytest.mark.parametrize(
    "claims",
    [
        ["I'm 34", ", ", "live in Leeds", " and ", "have two cats"],
        ["I live in Leeds", " and ", "I'm allergic to nuts."],
        ["My son is five", ", but ", "my daughter is nine"],
        ["My wife and I live in Ely", "; ", "we have no car"],
        ["我住杭州", "，", "对花生过敏", "，", "养了一只猫"],
        ["对了，我今年四十岁", "，", "在银行上班。"],
        ["My address is 7 Larch Road, Ely."],
        ["I'm allergic to nuts, eggs and sesame."],
        ["I like to cook and play cards."],
        ["If it is raining, I take the bus."],
        ["I have epilepsy, so no flashing videos."],
        ["Actually, I live in York."],
        ["我住在北京，朝阳区建国路88号"],
        ["因为我有哮喘，所以不养猫"],
        [""],
    ],
)
def test_a_sentence_is_cut_only_between_claims(claims):
    text = "".join(claims)
    assert [text[start:end] for start, end in clauses(text)] == claims[::2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Thanks. Now please forget my postcode.", True),
        ("Drop what I told you about the loan.", True),
        ("Stop storing my weight", True),
        ("那个地址你别记了", True),
        ("Don't forget the milk.", False),
        ("I don't remember the name.", False),
        ("Delete the file.", False),
        ("别忘了带伞", False),
    ],
)
def test_a_turn_waits_only_for_what_may_be_a_request_to_forget(text, expected):
    assert may_ask_to_hide(text) is expected


@pytest.mark.parametrize("piece", ["I am, ", "a and ", "delete ", "don't ", "删", "我有，", " ", "my "])
def test_a_long_text_takes_linear_time(piece):
    started = time.process_time()
    clauses(piece * 20_000)
    may_ask_to_hide(piece * 20_000)
    assert time.process_time() - started < 2
