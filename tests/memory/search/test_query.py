"""How a message is read as a search."""

import pytest

from longtalk_server.memory.search.query import Query
from memory.talk import CONCEPTS


def read(text, **given):
    return Query.read(text, None, CONCEPTS, {}, **given)


@pytest.mark.parametrize(
    ("text", "related", "unrelated"),
    [
        ("and late checkout?", "Late checkout is free on Sundays.", "I was late for the train."),
        ("ok what about baggage?", "Our luggage weighs 30 kg.", "Here is a picture of the lake."),
        ("parking too?", "Parking is behind the hall.", "Here is a photo of the lake."),
        ("那快递单号呢？", "快递的单号是SF12。", "今天的菜单不错。"),
    ],
)
def test_an_elliptical_follow_up_admits_only_what_is_about_its_subject(text, related, unrelated):
    query = read(text, meant={"photo": 1.0})
    assert query.admits(related, meaning=0.0)
    assert not query.admits(unrelated, meaning=0.3)
    assert query.admits(unrelated, meaning=0.7)


@pytest.mark.parametrize(
    "text", ["Where did we park?", "And where did we park?", "and its price?", "and why?", "车停在哪里呢？"]
)
def test_a_whole_question_or_a_reference_admits_anything(text):
    assert read(text).admits("We left the car by the river.", meaning=0.0)
