"""How messages read, and what is done to them."""

import pytest
from playwright.async_api import expect

from longtalk.v1 import longtalk_pb2 as pb
from pictures import picture
from stack import chatter

pytestmark = pytest.mark.browser

MARKDOWN = r"""# Plan
Energy is $E = mc^2$, and it costs $5 or $6. Run setup.py, **twice**.
**注意：**先算 $$x^2$$ 再说。

\[ \frac{a}{b} \]

| Item | Cost |
|---|--:|
| tea | 3 |

```python
def f(): return "<b>"
```
"""
TYPED = r"""[1]: https://example.org/

2*3*4 in C:\Users\[me]\__init__.py &amp; more"""
HOSTILE = r"""<img src=x onerror="document.title='run'"><script>document.title='run'</script>
[one](javascript:document.title='run') ![two](http://127.0.0.2/seen.png) $\href{javascript:alert(1)}{three}$
$\rule{900em}{900em}$ <a href="#">four</a> [five](https://example.org/)"""


async def test_markdown_formulas_tools_images_and_reasoning_are_readable_and_inert(site, web):
    call = {"id": "c1", "name": "look", "arguments": '{"city":"\\u6210\\u90fd","id":12345678901234567890}'}
    images = [{"image_url": picture(size=(40, 30))}, {"image_url": "http://127.0.0.2/cat.png"}]
    messages = [
        pb.Message(role="user", content=HOSTILE, name="<i>eve</i>", time="2024-03-01T09:00:00+08:00"),
        pb.Message(role="assistant", content=MARKDOWN, reasoning="First the *sums*."),
        pb.Message(role="user", parts=images),
        pb.Message(role="assistant", content="<think>A lookup.</think>", tool_calls=[call]),
        pb.Message(role="tool", tool_call_id="c1", content='{"note":"\\u6674 *dry*"}'),
        pb.Message(role="user", content="word " * 5000 + "THE END"),
        pb.Message(role="user", content=TYPED),
        pb.Message(role="assistant", content='{"b": [], "2": 1.10, "b": {"c": [1, 2]}}'),
    ]
    await site.stack.session().append(messages=messages)
    await web.open(session="main", at=1)
    hostile, reply, pictured, calling, result, long = map(web.row, range(1, 7))

    await expect(hostile).to_contain_text("<script>document.title='run'</script>")
    await expect(hostile.locator("header")).to_contain_text("<i>eve</i> (user)1 Mar 2024, 02:00 CET")
    await expect(hostile.locator("header")).to_contain_text("2024-03-01 09:00 UTC+08:00 for its author")
    links = await hostile.locator(".markup [href]").evaluate_all("all => all.map((a) => [a.href, a.rel])")
    assert links == [["http://127.0.0.2/seen.png", "noreferrer"], ["https://example.org/", "noreferrer"]]
    assert (await hostile.locator("img, script, i").count(), await web.page.title()) == (0, "main · Longtalk")
    assert (await hostile.bounding_box())["height"] < 800

    await expect(reply.locator("math")).to_have_count(3)
    await expect(reply.locator("mfrac, h1, strong, td, .hljs-keyword")).to_have_count(8)
    await expect(reply).to_contain_text("it costs $5 or $6. Run setup.py")
    await expect(reply.get_by_text("First the sums.")).to_be_hidden()
    await reply.get_by_text("Reasoning").click()
    await expect(reply.get_by_text("First the sums.")).to_be_visible()
    await web.button("Source", reply).click()
    await expect(reply).to_contain_text("**twice**")

    await pictured.scroll_into_view_if_needed()
    await expect(pictured.locator("img")).to_have_js_property("naturalWidth", 40)
    await expect(web.link("cat.png", pictured)).to_be_visible()
    await expect(calling).to_contain_text('"city": "成都", "id": 12345678901234567890')
    await expect(calling.get_by_text("A lookup.")).to_be_hidden()
    await expect(result).to_contain_text('"note": "晴 *dry*"')
    await expect(web.row(7).locator(".markup")).to_have_text(TYPED)
    await expect(web.row(8).locator(".markup")).to_have_text('{ "b": [], "2": 1.10, "b": { "c": [ 1, 2 ] } }')
    await expect(long).not_to_contain_text("THE END")
    await long.get_by_text("Show all of it").click()
    await expect(long).to_contain_text("THE END")


async def test_pinning_and_erasing_keep_the_place_and_echoes_are_worked_through(site, web):
    secret, session = "My locker code is K447193.", site.stack.session("gym", "ada")
    (first,) = (await session.append(messages=[{"role": "user", "content": secret}])).message_ids
    await session.append(messages=[{"role": "assistant", "content": "So K447193 opens it."}])
    await session.append(messages=chatter(70), parent_id=first)
    await site.stack.session("home", "ada").append(messages=[{"role": "user", "content": f"Again: {secret}"}])
    await session.pin(text="Locker: K447193")
    await web.open(user="ada", session="gym", at=20)
    await expect(web.row(20)).to_be_in_viewport()
    await web.button("Pin", web.row(5)).scroll_into_view_if_needed()
    place = await web.row(5).bounding_box()
    await web.button("Pin", web.row(5)).dblclick()
    await expect(web.row(5).locator("header")).to_contain_text("pinned")
    assert await web.row(5).bounding_box() == place
    assert len((await session.get_memory()).pins) == 2
    await web.button("Unpin", web.row(5)).click()
    await expect(web.button("Pin", web.row(5))).to_be_visible()

    await web.button("Erase", web.row(1)).click()
    await expect(dialog := web.page.get_by_role("dialog")).to_be_visible()
    await web.page.keyboard.press("Escape")
    await expect(dialog).to_be_hidden()
    await web.button("Erase", web.row(1)).click()
    await web.confirm("Erase")
    await expect(web.row(1).locator("header")).to_contain_text("erased")
    await expect(web.row(1)).to_be_in_viewport()
    await expect(web.card("K447193")).to_have_count(3)
    await web.page.reload()
    await web.link("#2", web.card("opens it")).click()
    await expect(web.row(2)).to_contain_text("opens it")
    for left, text in enumerate(("opens it", "Locker:", "Again:")):
        await web.button("Erase", web.card(text)).click()
        await web.confirm("Erase")
        await expect(web.card("K447193")).to_have_count(2 - left)
    await expect(web.panel).to_contain_text("No echo is left.")
    assert "K447193" not in str(await session.list_events(page_size=1000))
    assert await site.stack.session("home", "ada").log() == [("user", "")]
