"""The message box behaves as in any chat app, whatever happens to a turn."""

import pytest
from playwright.async_api import expect

from longtalk_server.errors import UnavailableError

pytestmark = pytest.mark.browser

ANSWERED = [("user", "Hello"), ("assistant", "Noted, thanks.")]


async def test_a_turn_outlives_a_double_click_another_session_and_a_reload(site, web):
    gate = site.stack.decoder.gate
    gate.clear()
    await web.open(user="ada", session="one")
    await web.box.fill("Hello")
    await web.button("Send").dblclick()
    await expect(web.rows).to_contain_text(["Hello", "Noted"])
    await web.box.fill("Ada's draft")

    await web.open(user="bo", session="one")
    await expect(web.page.locator("#messages")).to_have_text("Nothing has been said here yet.")
    await expect(web.box).to_have_value("")
    await expect(web.button("Stop")).to_have_count(0)
    await web.page.go_back()
    await expect(web.button("Stop")).to_be_visible()
    await web.page.reload()
    await expect(web.rows).to_contain_text(["Hello", "writingNoted"])
    await expect(web.box).to_have_value("Ada's draft")
    gate.set()
    await expect(web.row(2)).to_contain_text("Noted, thanks.")
    assert await site.stack.session("one", "ada").log() == ANSWERED

    gate.clear()
    await expect(web.button("Stop")).to_have_count(0)
    await web.button("Send").click()
    await expect(web.rows.last).to_contain_text("writing")
    await web.page.reload()
    await web.button("Stop").click()
    await expect(web.row(4).locator("header")).to_contain_text("stopped")
    await expect(web.rows).to_have_count(4)


async def test_unsent_text_and_a_failed_reply_say_so_and_are_retried(site, web):
    await web.open(session="main")
    await expect(web.box).to_be_visible()
    await web.page.context.set_offline(True)
    await web.say("Hullo")
    await expect(web.rows).to_contain_text(["not sent"])
    await expect(web.page.locator("#messages")).to_contain_text("The server cannot be reached.")
    await web.button("Take it back").click()
    await expect(web.box).to_have_value("Hullo")
    await web.say("Hello")
    await expect(web.rows).to_contain_text(["not sent"])
    await web.page.context.set_offline(False)

    site.stack.decoder.error = UnavailableError("The decode is down.")
    await web.button("Retry").click()
    await expect(web.row(2).locator("header")).to_contain_text("failed")
    await expect(web.page.get_by_role("alert")).to_contain_text("The decode is down.")
    site.stack.decoder.error = None
    await web.button("Retry").click()
    await expect(web.rows.last).to_contain_text("version 2 of 2")
    assert await site.stack.session().log() == ANSWERED
