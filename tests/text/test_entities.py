"""What is found in a message's text, and how live it stays."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longtalk_server.memory.focus.discourse import DiscourseParser
from longtalk_server.memory.search.archive import Archive
from longtalk_server.memory.search.history import History
from longtalk_server.offline.training.dialogue import Labelled
from longtalk_server.text.entities import find_mentions


@pytest.mark.parametrize(
    ("text", "entity", "kind"),
    [
        ("As shown in [12], it holds.", "[12]", "citation"),
        ("See doi:10.1103/PhysRevLett.116.061102.", "10.1103/PhysRevLett.116.061102", "citation"),
        ("参见arXiv:1706.03762v5。", "arXiv:1706.03762v5", "citation"),
        ("This follows Vaswani et al. (2017) closely.", "Vaswani et al. (2017)", "citation"),
        ("We cooled it to 4.2 K.", "4.2 K", "quantity"),
        ("Order a QX-204 for us.", "QX-204", "identifier"),
        ("You could try weight decay.", "weight decay", "term"),
        ("可以试试卡尔曼滤波。", "卡尔曼滤波", "term"),
        ("我想去成都。", "成都", "term"),
        ("你看过《我的父亲母亲》吗？", "我的父亲母亲", "name"),
    ],
)
def test_an_entity_is_found_verbatim(text, entity, kind):
    assert (entity, kind) in [(mention.text, mention.kind) for mention in find_mentions(text)]


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("Try ridge, lasso or elastic net.", ["ridge", "lasso", "elastic net"]),
        ("Options:\n1. Ridge: stable and cheap.\n2. Lasso: sparse.", ["Ridge", "Lasso"]),
        ("可以用的有岭回归、套索和弹性网络。", ["岭回归", "套索", "弹性网络"]),
        ("After lunch, rain fell.", []),
    ],
)
def test_list_items_know_their_places(text, items):
    listed = [(mention.place, mention.text) for mention in find_mentions(text) if mention.place]
    assert listed == list(enumerate(items, 1))


@given(st.text(st.sampled_from("ab A1.,-[]\n《》的文字🙂`") | st.characters()))
def test_a_mention_is_a_piece_of_its_text(text):
    for mention in find_mentions(text):
        assert all(text[part.start :].startswith(part.text) for part in (mention, *mention.ends()))


def test_activity_grows_with_use_and_fades_with_age():
    history = History()
    for seq, text in enumerate(["Use argon.", "Use xenon.", "Is it argon?", "Use neon."]):
        history.append(Labelled("user", text).message(seq))
    entities = DiscourseParser(Archive(history)).entities(history)
    assert [(entity.text, entity.sources) for entity in entities] == [
        ("argon", (2, 0)),
        ("neon", (3,)),
        ("xenon", (1,)),
    ]
