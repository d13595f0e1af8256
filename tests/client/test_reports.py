"""What is written for a person to read: the brief, and the audit's page."""

import json
import re
import time
from datetime import UTC, datetime
from html.parser import HTMLParser
from pathlib import Path

import pytest

WISH = "I want to return the kettle that I bought last week."


def exchange(text, reply="Noted.", **fields):
    return [{"role": "user", "content": text, **fields}, {"role": "assistant", "content": reply, **fields}]


async def test_the_brief_names_each_lines_message(stack, client, command):
    session = client.session("shop", user_id="ada")
    await session.pin("Returns are free.")
    await session.unpin((await session.memory()).pins[0].id)
    assert "nothing to hand over" in (await command("brief", "--session", "shop", "--user", "ada")).err
    asked, _ = (await session.append(exchange(WISH))).message_ids
    await session.set_slot("ticket", "T-17")
    await stack.settle()
    made = await session.brief()
    assert (made.wanted[0].text, made.wanted[0].message_ids) == (WISH, [asked])
    assert [(line.text, line.speaker, line.message_ids) for line in made.state] == [
        ("ticket: T-17", "caller", [])
    ]
    shown = (await command("brief", "--session", "shop", "--user", "ada")).out
    assert shown.startswith(f"Wanted\n  {WISH}\n    user, {asked}\nState\n  ticket: T-17\n")
    as_json = json.loads((await command("brief", "--session", "shop", "--user", "ada", "--json")).out)
    assert as_json["wanted"][0]["message_ids"] == [asked]
    unknown = await command("brief", "--session", "shop")
    assert (unknown.code, "There is no session 'shop'" in unknown.err) == (1, True)


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


async def test_an_audit_samples_a_tenants_turns_in_the_span_and_text_stays_text(
    stack, client, command, tmp_path
):
    markup = "My kettle says </td><script>alert(1)</script> & <img src=x> on its display."
    march = {"time": "2024-03-05T23:30:00-08:00"}
    await client.session("<b>one</b>", user_id="ada").append(exchange(markup, **march))
    crates = [said for n in range(6) for said in exchange(f"Crate {n} arrived with a dent.", **march)]
    await client.session("two").append([*crates, *exchange("My bank card PIN is 5826.", **march)])
    await client.session("two").append(exchange("The April crate was fine.", time="2024-04-01T09:00:00Z"))
    await stack.session("theirs", tenant="rival").append(messages=exchange("A rival's crate.", **march))
    await stack.settle()

    async def audit(samples, zone):
        flags = "--since", "2024-03-01", "--until", "2024-03-05", "--timezone", zone, "--samples", samples
        return (await command("audit", *flags, "--out", tmp_path / "page")).out, Page(tmp_path / "page")

    totals, page = await audit(50, "America/Los_Angeles")
    assert totals.startswith("Turns sampled: 7, from 2 of the sessions\n")
    assert (markup in page.texts, "Session <b>one</b> of ada" in page.texts) == (True, True)
    assert page.tags.isdisjoint({"script", "img", "b"})
    assert [word for word in ("5826", "April", "rival") if word in "".join(page.texts)] == []
    assert (await audit(5, "America/Los_Angeles"))[0].startswith("Turns sampled: 5, from 2 ")
    assert "No turn lies in this span." in (await audit(5, "UTC"))[1].texts


async def test_an_audit_covers_the_last_week_by_default(client, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    last_month = datetime.fromtimestamp(time.time() - 30 * 86_400, UTC).isoformat()
    await client.session("shop", user_id="ada").append(
        [*exchange("An old wish.", time=last_month), *exchange(WISH)]
    )
    (report,) = map(json.loads, (await command("audit", "--json")).out.splitlines())
    assert (report["user_id"], [turn["text"] for turn in report["turns"]]) == ("ada", [WISH])
    written = (await command("audit")).err.split()[3].rstrip(".")
    assert WISH in Page(Path(written)).texts
    assert "finds: 2 of 2" in (await command("audit", "--session", "shop", "--user", "ada")).out
    assert (await command("sessions", "--all-users", "--since", "2024-01-01")).out.startswith(
        "ada\tshop\t4\t"
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--since", "2024-03-05", "--until", "2024-03-01"], "lies after the last day"),
        (["--timezone", "Mars"], "no IANA zone"),
        (["--out", "no/such/folder"], "cannot be written"),
    ],
)
async def test_an_audit_names_bad_input(command, flags, cause):
    refused = await command("audit", *flags)
    assert (refused.code > 0, cause in refused.err) == (True, True)


async def test_usage_gives_each_days_turns_and_tokens_and_the_quota(stack, client, command):
    assert "default has had no turn." in (await command("usage")).err
    stack.configure(limits={"daily_tokens": 5_000})
    turns = [(await client.session("shop").ask(text)).finished for text in ("Hello.", WISH)]
    prompt, reply = sum(each.prompt_tokens for each in turns), sum(each.completion_tokens for each in turns)

    used = json.loads((await command("usage", "--json")).out)
    assert [used["total"][name] for name in ("turns", "prompt_tokens", "completion_tokens")] == [
        2,
        prompt,
        reply,
    ]
    assert used["total"]["cached_tokens"] == 0
    shown = (await command("usage")).out
    assert re.search(rf"All\W+2\W+{prompt}\W+0\W+{reply}\b", shown)
    assert f"{prompt + reply} of 5,000 used" in shown
    assert "has had no turn then." in (await command("usage", "--until", "2020-01-01")).err
