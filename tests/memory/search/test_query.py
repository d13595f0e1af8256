"""How a message is read as a search. None of this needs a model."""

import pytest

from longtalk_server.memory.search.overview import Overview
from longtalk_server.memory.search.query import Query
from memory.talk import CONCEPTS


def read(text):
    return Query.read(text, None, CONCEPTS, {})


@pytest.mark.parametrize(
    "text",
    [
        "Where did we park?",
        "give me the gate code",
        "courier them to the same depot",
        "Draft the cover note.",
        "缓冲液的pH和体积呢",
        "王工那份报告的页码给我一下",
        "把保单号发我",
    ],
)
def test_a_request_needs_no_question_mark(text):
    assert read(text).asks


@pytest.mark.parametrize(
    "text", ["I painted the fence.", "The soup was too salty", "我昨天把车洗了", "thanks!"]
)
def test_a_remark_asks_nothing(text):
    assert not read(text).asks


@pytest.mark.parametrize(
    ("text", "is_recap"),
    [
        ("Give me a quick overview.", True),
        ("Recap our findings.", True),
        ("总结一下我们聊的内容", True),
        ("I need an overview of Terraform", False),
        ("Give me an overview of Terraform", False),
        ("Summarise photosynthesis", False),
        ("概括一下相对论", False),
    ],
)
def test_only_the_conversation_is_recapped(text, is_recap):
    assert bool(Overview.of(text).summary) == is_recap


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("What came up on our first day?", 1),
        ("what was day two about", 2),
        ("头一天聊了啥", 1),
        ("What should I wear on the first day of school?", 0),
        ("旅行的第三天去哪？", 0),
    ],
)
def test_a_day_of_the_conversation_is_told_from_a_day_of_something_else(text, day):
    assert Overview.of(text).day == day
