"""The user's time zone, on every way in."""

from datetime import UTC, datetime, timedelta

import pytest

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.domain.events import Draft
from longtalk_server.errors import InvalidError, SetupError
from longtalk_server.offline.replay import ReplayCase, sessions_of
from longtalk_server.settings import load_settings
from longtalk_server.store.sessions import Scope
from stack import TENANT

SHANGHAI, LIMA = "Asia/Shanghai", "America/Lima"
HELLO = [{"role": "user", "content": "Hello."}]
FRONTS = {
    "/v1/chat/completions": {"messages": HELLO},
    "/v1/responses": {"input": HELLO},
    "/v1/messages": {"messages": HELLO, "max_tokens": 9},
}


def hours(stack, session_id="main", user_id=""):
    """The UTC offset of each stored message, or None where it is not known."""
    key = stack.store.sessions.require(Scope(TENANT, user_id, session_id)).key
    stored = stack.store.log.messages(key)
    return [each.when.utcoffset() / timedelta(hours=1) if each.has_zone else None for each in stored]


@pytest.mark.parametrize(
    ("time", "zone", "when", "has_zone"),
    [
        (None, "", "2027-03-01T20:00:00+00:00", False),
        (None, SHANGHAI, "2027-03-02T04:00:00+08:00", True),
        ("2026-07-01T23:30:00Z", "Europe/London", "2026-07-02T00:30:00+01:00", True),
        ("2026-07-01T23:30:00-05:00", SHANGHAI, "2026-07-01T23:30:00-05:00", True),
        ("2026-07-01T23:30:00Z", "", "2026-07-01T23:30:00+00:00", True),
        ("2026-07-01T23:30:00Z", "Etc/Unknown", "2026-07-01T23:30:00+00:00", False),
    ],
)
def test_a_message_is_dated_on_its_users_clock(time, zone, when, has_zone):
    draft = Draft(role="user", time=time and datetime.fromisoformat(time), timezone=zone)
    message = draft.placed(0, None, datetime(2027, 3, 1, 20, tzinfo=UTC))
    assert (message.when.isoformat(), message.has_zone) == (when, has_zone)


async def test_the_header_dates_a_turn_on_every_front_and_a_bad_one_is_named(site):
    for number, (route, body) in enumerate(FRONTS.items()):
        for zone, status in ("Mars/Olympus", 400), (SHANGHAI, 200):
            headers = {"X-Session-Id": f"s{number}", "X-Longtalk-Timezone": zone}
            answer = await site.http.post(route, json=body | {"model": "any"}, headers=headers)
            assert answer.status_code == status
            assert status == 200 or "X-Longtalk-Timezone: 'Mars/Olympus'" in answer.text
        assert hours(site.stack, f"s{number}") == [8, 8]
    made = await site.openai.conversations.create(items=HELLO, extra_headers={"X-Longtalk-Timezone": LIMA})
    assert hours(site.stack, made.id) == [-5]


async def test_another_zone_changes_neither_a_retry_nor_the_match_of_a_history(site):
    for zone in SHANGHAI, LIMA:
        await site.create(HELLO, headers={"Idempotency-Key": "once", "X-Longtalk-Timezone": zone})
    history = [*HELLO, {"role": "assistant", "content": "Noted, thanks."}, *HELLO]
    await site.create(history, headers={"X-Longtalk-Timezone": LIMA})
    assert hours(site.stack) == [8, 8, -5, -5]


async def test_the_setting_stands_in_for_a_request_that_names_no_zone(make_stack):
    stack = make_stack(timezone=LIMA)
    main = stack.session()
    await main.say("One.")
    for zone in SHANGHAI, "":
        await main.say("Two.", request_id="once", options=pb.PromptOptions(timezone=zone))
    own = pb.Message(role="user", content="Three.", timezone="Asia/Tokyo")
    await main.append(messages=[own, pb.Message(role="assistant", content="Yes.")], timezone=SHANGHAI)
    assert hours(stack) == [-5, -5, 8, 8, 9, 8]
    with pytest.raises(InvalidError, match=r"'\.\./etc' is not an IANA"):
        await main.build_context(text="Four.", options=pb.PromptOptions(timezone="../etc"))


def test_a_bad_setting_is_named():
    with pytest.raises(SetupError, match=r"timezone is bad.*'Shanghai'"):
        load_settings(None, timezone="Shanghai")


def test_replay_cuts_days_on_the_users_clock():
    said = '{"role": "user", "content": "Hello.", "time": "2027-03-01T%d:00:00Z"}'
    line = f'{{"id": 1, "messages": [{said % 15}, {said % 17}]}}'
    days = [len(sessions_of(ReplayCase.parse(line, zone).messages, "day")) for zone in ("", SHANGHAI)]
    assert days == [1, 2]
