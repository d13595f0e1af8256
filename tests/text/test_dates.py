"""The days that a text speaks of."""

from datetime import date

import pytest

from longtalk_server.text.dates import mentions, resolved


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("yesterday", "2024-02-29", "2024-02-29"),
        ("the day before yesterday", "2024-02-28", "2024-02-28"),
        ("last Friday", "2024-02-23", "2024-02-23"),
        ("two weeks ago", "2024-02-12", "2024-02-18"),
        ("last month", "2024-02-01", "2024-02-29"),
        ("in December", "2023-12-01", "2023-12-31"),
        ("on May 3rd, 2021", "2021-05-03", "2021-05-03"),
        ("下周三", "2024-03-06", "2024-03-06"),
        ("三天前", "2024-02-27", "2024-02-27"),
        ("去年", "2023-01-01", "2023-12-31"),
        ("2023年7月15日", "2023-07-15", "2023-07-15"),
        ("去年3月5日", "2023-03-05", "2023-03-05"),
        ("March 5 last year", "2023-03-05", "2023-03-05"),
        ("上上上周", "2024-02-05", "2024-02-11"),
    ],
)
def test_dates_count_from_the_day_of_writing(text, first, last):
    (found,) = mentions(text, date(2024, 3, 1))
    assert (str(found.period.first), str(found.period.last)) == (first, last)


@pytest.mark.parametrize("text", ["February 30", "You may go.", "2024-13-45", "We march on."])
def test_what_is_no_date_is_passed_over(text):
    assert mentions(text, date(2024, 3, 1)) == []


@pytest.mark.parametrize(
    ("text", "words", "day"),
    [
        ("我十五天前到的", "十五天前", "2024-02-15"),
        ("二十一天以前", "二十一天以前", "2024-02-09"),
        ("两天前去了上海", "两天前", "2024-02-28"),
        ("It came twenty-one days ago.", "twenty-one days ago", "2024-02-09"),
        ("thirteen days ago", "thirteen days ago", "2024-02-17"),
        ("a hundred and five days ago", "a hundred and five days ago", "2023-11-17"),
        ("上上上周五", "上上上周五", "2024-02-09"),
        ("马上下周一就到了", "下周一", "2024-03-04"),
        ("昨天晚上下雨了", "昨天", "2024-02-29"),
        ("明天天气好", "明天", "2024-03-02"),
        ("I had a long day yesterday.", "yesterday", "2024-02-29"),
        ("İİ photos from Yesterday", "Yesterday", "2024-02-29"),
    ],
)
def test_a_whole_expression_is_spelled_out(text, words, day):
    assert resolved(text, date(2024, 3, 1)) == f" ({words} = {day})"


@pytest.mark.parametrize(
    "text",
    [
        "a week from tomorrow",
        "a week tomorrow",
        "two days before yesterday",
        "three days after the day after tomorrow",
        "the Sunday after next Friday",
        "1.5 days ago",
        "2-3 days ago",
        "two or three days ago",
        "half a day ago",
        "a month and two days ago",
        "more than ten days ago",
        "ten days ago or so",
        "two years ago yesterday",
        "our last night in Rome",
        "last Friday of the month",
        "the last monthly report",
        "之前天气很好",
        "然后天就黑了",
        "说明天气变了",
        "后天性心脏病",
        "基本月薪",
        "两三天前",
        "三到五天前",
        "十几天前",
        "大约十天前",
        "1.5天前",
        "一年零三天前",
        "第三天前往巴黎",
        "昨天的前一天",
        "明天之后的第三天",
        "去年的昨天",
        "大大前天",
    ],
)
def test_part_of_a_longer_expression_is_no_date(text):
    assert mentions(text, date(2024, 3, 1)) == []


@pytest.mark.parametrize(
    "text", ["a few days ago", "a couple of days ago", "几天前", "下周一起吃饭", "上周日本下雪"]
)
def test_a_vague_count_or_a_week_is_a_period_and_never_a_day(text):
    assert len(mentions(text, date(2024, 3, 1))) == 1
    assert resolved(text, date(2024, 3, 1)) == ""


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("the week before last", date(2024, 2, 19), date(2024, 2, 25)),
        ("the Tuesday before last", date(2024, 2, 27), date(2024, 2, 27)),
        ("the month after next", date(2024, 5, 1), date(2024, 5, 31)),
    ],
)
def test_before_last_and_after_next_are_two_steps(text, first, last):
    ((period),) = (mention.period for mention in mentions(f"It was {text}, I think.", date(2024, 3, 6)))
    assert (period.first, period.last) == (first, last)
