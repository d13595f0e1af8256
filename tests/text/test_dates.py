"""The days that a text speaks of."""

from datetime import date

import pytest

from longtalk_server.text.dates import mentions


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
    ],
)
def test_dates_count_from_the_day_of_writing(text, first, last):
    (found,) = mentions(text, date(2024, 3, 1))
    assert (str(found.period.first), str(found.period.last)) == (first, last)


@pytest.mark.parametrize("text", ["February 30", "You may go.", "2024-13-45", "We march on."])
def test_what_is_no_date_is_passed_over(text):
    assert mentions(text, date(2024, 3, 1)) == []
