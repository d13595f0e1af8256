import pytest

from longtalk_server.text.quantities import long_numbers


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("Ring (312) 555-0188 or 312.555.0188.", {"3125550188": ["(312) 555-0188", "312.555.0188"]}),
        ("+44 (0)20 7946 - 0011", {"4402079460011": ["44 (0)20 7946 - 0011"]}),
        (
            "电话１３９－００００－１１２２，门禁（8841）",
            {"13900001122": ["１３９－００００－１１２２"], "8841": ["8841"]},
        ),
        ("It cost 12,400, or 2,019 a month", {"12400": ["12,400"], "2019": ["2,019"]}),
        ("In 2019 I ran 120. 45 came, then 17\n23, and 10, 20", {}),
    ],
)
def test_a_long_number_is_found_however_it_is_grouped(text, written):
    assert {key: [text[a:b] for a, b in bounds] for key, bounds in long_numbers(text).items()} == written
