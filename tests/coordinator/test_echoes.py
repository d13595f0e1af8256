from datetime import UTC, datetime, timedelta

import pytest

from longtalk_server.coordinator.erasure.echoes import EchoSearch


@pytest.mark.parametrize(
    ("erased", "echo", "unrelated"),
    [
        (
            "My mobile is 3125550188.",
            "I'll text (312) 555-0188 about the sofa.",
            "The depot has 312 555 0142.",
        ),
        ("Reach me on +44 20 7946 0011", "Saved 020-7946-0011 for the driver.", "It is 20 past four."),
        ("卡号 6222 0000 1111 2345", "已退回6222000011112345 3天内到账。", "订单 6200 1190 已发货。"),
        ("I favour oat milk.", "Oat milk, then.", "I favour window tables."),
        ("My brother has tinnitus.", "I'm sorry about the tinnitus.", "My brother plays chess."),
    ],
)
def test_a_value_in_another_form_is_an_echo_and_other_news_is_not(erased, echo, unrelated):
    search = EchoSearch(erased, now := datetime.now(UTC))
    for text in echo, unrelated:
        search.add(text, text, now + timedelta(minutes=1))
    assert [each.source for each in search.found()] == [echo]
