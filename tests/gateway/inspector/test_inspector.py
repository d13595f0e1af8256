import shutil

import pytest
from playwright.async_api import async_playwright, expect

from longtalk.v1 import longtalk_pb2 as pb
from stack import chatter

HTML = '<img src=x onerror="document.title=1"><b>bold</b>'


@pytest.fixture
async def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        expect.set_options(timeout=30_000)
        yield await browser.new_page()
        await browser.close()


async def test_the_page_chats_explains_corrects_pins_and_erases(site, page):
    session, errors = site.stack.session(HTML), []
    facts = [
        pb.Message(role="user", content=f"The budget is {amount} euros.") for amount in ("30,000", "35,000")
    ]
    unnoted = pb.Message(role="assistant", content="The spare key hangs in the shed.")
    await session.append(messages=[*facts, unnoted, *chatter(80)])
    await session.append(messages=[pb.Message(role="assistant", content=HTML)])
    await site.stack.settle()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: dialog.accept("40,000 euros"))
    await page.goto(site.url)
    await page.get_by_role("link", name=HTML).click()
    await expect(page.locator("#count")).to_have_text("164 messages")

    await page.get_by_label("Message", exact=True).fill("Where is the spare key?")
    await page.keyboard.press("Enter")
    await expect(page.locator("#why .recalled")).to_contain_text("in the shed")
    await expect(page.locator("#why .figures")).to_contain_text("first token")
    await expect(page.locator("#messages")).to_contain_text(HTML)
    assert (await page.locator("img").count(), await page.title()) == (0, "Longtalk")

    await page.locator("#memory li", has_text="35,000").get_by_role("button", name="Correct").click()
    await expect(page.locator("#memory s")).to_have_text(["35,000 euros", "30,000 euros"])

    await page.locator("#why .recalled li", has_text="in the shed").locator(".source").click()
    await page.locator("#messages .revealed").get_by_role("button", name="Pin").click()
    await expect(page.locator("#memory")).to_contain_text("Unpin")
    await page.locator("#memory li", has_text="Unpin").locator(".source").click()
    await page.locator("#messages .revealed").get_by_role("button", name="Erase").click()
    await expect(page.locator("#memory")).not_to_contain_text("Unpin")
    assert "shed" not in str(await session.list_events())
    assert errors == []
