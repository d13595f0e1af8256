"""What is written for a person to read: the brief, and the audit's page."""

import json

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
