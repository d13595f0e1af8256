"""Which of the values that tools take and return are ids."""

import json

import pytest

from longtalk_server.domain.chat import ToolCall
from longtalk_server.domain.events import body
from longtalk_server.memory.agent.identifiers import identifiers
from memory.talk import message


def ids_in(result, arguments="{}", said="Go on."):
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    log = [
        message(0, "user", said),
        message(1, "assistant", said, tool_calls=(ToolCall("c", "run", arguments),)),
        message(2, "tool", text),
    ]
    found = identifiers(log)
    assert all(body(log[s.seq])[s.start : s.end] == each.text for each in found for s in each.spans)
    return {each.text: each.label for each in found}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"invoice_id": 4471, "lines": 3}, {"4471": "invoice_id"}),
        ({"trackingNumber": "00340434"}, {"00340434": "trackingNumber"}),
        ({"shipment": 88213977}, {"88213977": "shipment"}),
        ({"memberIds": [7, 12]}, {"7": "memberIds", "12": "memberIds"}),
        ({"订单号": "20260114"}, {"20260114": "订单号"}),
        ({"owner_id": "marguerite"}, {"marguerite": "owner_id"}),
        ({"booking_ref": "KWPLZT"}, {"KWPLZT": "booking_ref"}),
        ({"vouchers": ["KW4LZ7", "MNBVCX"]}, {"KW4LZ7": "vouchers", "MNBVCX": "vouchers"}),
        ({"hosts": {"node-8841a": {"up": True}}}, {"node-8841a": ""}),
        ('{"job": "b7e21f0c", "log": "cut off he', {"b7e21f0c": "job"}),
        ("Queued.\njob_id: 90312\nstate: WAITING", {"90312": "job_id"}),
        ("{'ticket_no': 'HD-2291'}", {"HD-2291": "ticket_no"}),
        ("3f9c2ab41\n", {"3f9c2ab41": ""}),
    ],
)
def test_a_field_that_names_something_is_an_id(result, expected):
    assert ids_in(result) == expected


@pytest.mark.parametrize(
    "result",
    [
        "if day == calendar.TUESDAY:\n    user_id = row2.id\n    re.compile(p, flags=re.VERBOSE)  # sha256",
        {"weekday": "TUESDAY", "state": "PENDING", "charset": "utf-8", "wait": "250ms"},
        {
            "total_bytes": 48213977,
            "created_at": 1767225600,
            "exit_code": 0,
            "line_number": 12,
            "n": 0.1234567,
        },
        {"due": "2026-01-14T09", "file": 'LIMIT = "AB12CD"\nprint({"id": 5512})'},
    ],
)
def test_words_amounts_and_the_text_of_a_file_are_not_ids(result):
    assert ids_in(result, said="URGENT: use the MP3000 by THURSDAY.") == {}


def test_an_id_that_a_call_took_comes_before_those_that_were_only_returned():
    listed = [{"parcel": f"PX{n}77"} for n in range(10, 15)]
    assert next(iter(ids_in(listed, '{"account_id": 5120}'))) == "5120"
