"""The headers that turn the memory of a user on and off."""

import openai
import pytest

from stack import text_of

ALLERGY = "I'm allergic to hazelnuts."
ON = {"X-Longtalk-Across-Sessions": "true"}


async def knows(site, session, headers=None, user="ada"):
    await site.create([{"role": "user", "content": "Order me a cake."}], session, headers, user=user)
    return ALLERGY in text_of(site.stack.decoder.prompt)


async def tell(site, headers=None):
    await site.create([{"role": "user", "content": ALLERGY}], "monday", headers, user="ada")
    await site.stack.settle()


@pytest.mark.parametrize("named", [True, False])
async def test_a_header_turns_it_on_for_that_user_alone(site, named):
    await tell(site)
    assert await knows(site, named and "one", ON)
    assert not await knows(site, named and "two")
    assert not await knows(site, named and "three", ON, user="bo")


async def test_a_header_turns_off_what_the_server_turned_on(make_site):
    await tell(site := make_site(memory={"across_sessions": True}))
    assert await knows(site, "one")
    assert not await knows(site, "two", {"X-Longtalk-Across-Sessions": "false"})


async def test_a_private_session_tells_the_others_nothing(site):
    await tell(site, {"X-Longtalk-Private": "true"})
    assert not await knows(site, "one", ON)


@pytest.mark.parametrize(
    ("headers", "user", "cause"),
    [(ON, "", "needs a user"), ({"X-Longtalk-Across-Sessions": "perhaps"}, "ada", "true or false")],
)
async def test_a_header_that_cannot_hold_is_refused(site, headers, user, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        await knows(site, "one", headers, user)


async def test_what_was_forgotten_is_not_sent_after_a_response_even_without_storing(site):
    told = await site.openai.responses.create(model="any", input=ALLERGY, user="ada")
    asked = "Please forget that I'm allergic to hazelnuts."
    last = await site.openai.responses.create(
        model="any", input=asked, user="ada", previous_response_id=told.id
    )
    await site.openai.responses.create(
        model="any", input="A cake?", user="ada", previous_response_id=last.id, store=False
    )
    assert [each.role for each in site.stack.decoder.prompt] == ["user", "assistant"] * 2 + ["user"]
    assert "hazelnuts" not in text_of(site.stack.decoder.prompt)
