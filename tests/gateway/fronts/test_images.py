import struct
import zlib
from unittest.mock import AsyncMock

import pytest
from fastapi.responses import JSONResponse

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.domain.events import Draft, Part
from longtalk_server.errors import InvalidError
from longtalk_server.store import images
from longtalk_server.store.requests import Request
from longtalk_server.store.schema import images as blobs
from pictures import data_url, image_bytes, picture
from stack import chatter, stored_bytes

RED, BLUE, GREEN = map(picture, ["red", "blue", "green"])
SHOWS = {
    RED: "A line chart of monthly rainfall in Bergen.",
    BLUE: "A photo of a road sign. It reads: Kiln Lane closed.",
    GREEN: "A bar graph of ticket sales by weekday.",
}
NOTED = {"role": "assistant", "content": "Noted, thanks."}


def showing(url, text="Look."):
    return {
        "role": "user",
        "content": [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}],
    }


def message(url, text=""):
    return pb.Message(role="user", parts=[*([pb.Part(text=text)] if text else []), pb.Part(image_url=url)])


def urls(body):
    parts = (
        part for each in body["messages"] if isinstance(each["content"], list) for part in each["content"]
    )
    return [part["image_url"]["url"] for part in parts if "image_url" in part]


def blob_count(stack):
    with stack.store._engine.connect() as connection:
        return len(connection.execute(blobs.select()).all())


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(images, "DESCRIBE_AFTER_S", 0)


async def shown_long_ago(site):
    site.stack.describer.local.describe = AsyncMock(side_effect=SHOWS.get)
    site.upstream.answer = lambda body: [
        {"content": SHOWS[urls(body)[0]] if "copy the text" in str(body) else "Noted."},
        "stop",
    ]
    session = site.stack.session("main", "ada")
    for seed, url in enumerate(SHOWS, 6):  # No walk of these seeds reads as a fact about the user.
        await session.append(messages=[message(url), *chatter(15, seed)])
    await site.stack.settle()
    await site.stack.describer.worker.drain()
    await site.stack.settle()
    return session


async def test_an_image_reaches_the_upstream_unchanged_from_every_front(relay):
    sent = showing(RED)
    sent["content"].reverse()
    sent["content"][0]["image_url"]["detail"] = "low"
    for session in "", "main":
        await relay.create([sent], session=session)
        assert relay.upstream.bodies[-1]["messages"] == [sent]
    await relay.openai.responses.create(
        model="any", input=[{"role": "user", "content": [{"type": "input_image", "image_url": RED}]}]
    )
    source = {"type": "base64", "media_type": "image/png", "data": RED.partition(",")[2]}
    anthropics = {
        "model": "any",
        "max_tokens": 9,
        "messages": [{"role": "user", "content": [{"type": "image", "source": source}]}],
    }
    (await relay.http.post("/v1/messages", json=anthropics)).raise_for_status()
    await (session := relay.stack.session("grpc")).say(messages=[message(RED)])
    await session.say("And now?")
    assert list(map(urls, relay.upstream.bodies)) == [[RED]] * 6
    assert (await session.list_messages()).messages[0].parts[0].image_url == RED
    assert (await session.explain()).prompt[0].parts[0].image_url == RED
    assert (blob_count(relay.stack), RED.encode()[30:] in stored_bytes(relay.stack.store)) == (1, False)


async def test_a_tools_screenshot_follows_its_result_in_a_users_message(make_site):
    relay = make_site(relayed=True, budget=2048)
    image = {"type": "image", "source": {"type": "url", "url": "https://example.invalid/a.png"}}
    messages = [
        {"role": "user", "content": "Open it."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "look", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": [image]}]},
    ]
    await relay.http.post("/v1/messages", json={"model": "any", "max_tokens": 9, "messages": messages})
    *_, result, after = relay.upstream.bodies[-1]["messages"]
    assert (result["content"], urls({"messages": [after]})) == ("[Image]", [image["source"]["url"]])


async def test_another_image_is_another_message_and_an_erased_one_stays_erased(relay):
    session = relay.stack.session()
    for history in (
        [showing(RED)],
        [showing(RED), NOTED, showing(BLUE)],
        [showing(RED), NOTED, showing(GREEN)],
    ):
        await relay.create(history)
    assert len([event for event in (await session.list_events()).events if event.HasField("message")]) == 6
    await relay.stack.session("other").append(messages=[message(GREEN)])
    stored = (await session.list_messages()).messages
    await session.erase(target=pb.ERASE_TARGET_MESSAGE, message_id=stored[0].id)
    await relay.create([*history, NOTED, {"role": "user", "content": "Well?"}])
    assert (urls(relay.upstream.bodies[-1]), blob_count(relay.stack)) == ([GREEN], 2)
    await session.erase(target=pb.ERASE_TARGET_SESSION)
    assert (await relay.stack.session("other").list_messages()).messages[0].parts[0].image_url == GREEN
    await relay.stack.session("other").erase(target=pb.ERASE_TARGET_SESSION)
    assert blob_count(relay.stack) == 0


async def test_images_count_against_the_budget(relay):
    large = [pb.Part(image_url=picture(colour, (400, 300))) for colour in ("red", "blue", "green", "grey")]
    events = await relay.stack.session().say(
        messages=[pb.Message(role="user", parts=[pb.Part(text="Which?"), *large])]
    )
    assert urls(relay.upstream.bodies[-1]) == [part.image_url for part in large[:2]]
    assert ("2 images omitted" in str(relay.upstream.bodies[-1]), events[-1].finished.degraded) == (
        True,
        ["message_cut", "image_unseen"],
    )


@pytest.mark.parametrize(
    ("question", "wanted"),
    [
        ("What is the highest bar in the second plot?", [GREEN]),
        ("Go back to my first picture, please.", [RED]),
        ("第二张图片里写了什么？", [BLUE]),
        ("那张图说明了什么？", [GREEN]),
        ("Which month was wettest in that rainfall chart?", [RED]),
        ("Which lane was closed?", [BLUE]),
        ("Tell me a joke about the first day of school.", []),
    ],
)
async def test_a_question_brings_back_the_image_that_it_means(make_site, question, wanted):
    site = make_site(relayed=True, budget=900)
    session = await shown_long_ago(site)
    await session.say(question)
    assert urls(body := site.upstream.bodies[-1]) == wanted
    assert all(f"[Image, as described by a model: {SHOWS[url][:20]}" in str(body) for url in wanted)
    assert not site.stack.describer.local.describe.called


async def test_a_model_that_does_not_see_gets_descriptions_which_erasure_reaches(make_site, store_url):
    site = make_site(url=store_url, budget=900)
    session = await shown_long_ago(site)
    for asking in session, site.stack.session("next", "ada"):
        prompt = await asking.prompt("What did the road sign say?", options={"across_sessions": True})
        assert (
            "[Image, as described by a model: A photo of a road sign; It reads: Kiln Lane closed]" in prompt
        )
    assert not (await site.stack.service.get_profile("default", pb.GetProfileRequest(user_id="ada"))).items
    events = await session.say(messages=[message(BLUE, "Here it is again.")])
    assert (
        site.stack.decoder.prompt[-1].content.endswith("again.\n[Image]"),
        events[-1].finished.degraded,
    ) == (True, ["image_unseen"])
    await site.stack.describer.worker.drain()
    assert site.stack.describer.local.describe.await_count == 3
    (echo,) = (
        await session.erase(target=pb.ERASE_TARGET_MESSAGE, message_id=events[0].started.parent_id)
    ).echoes
    await session.erase(target=pb.ERASE_TARGET_MESSAGE, message_id=echo.id)
    await site.stack.settle()
    assert (b"Kiln" in stored_bytes(site.stack.store), blob_count(site.stack)) == (False, 2)


async def test_an_upstream_that_refuses_images_gets_descriptions_from_the_local_model(relay):
    refusal = JSONResponse({"error": {"message": "image input is not supported"}}, 500)
    relay.upstream.answer = lambda body: refusal if urls(body) else [{"content": "Noted."}, "stop"]
    relay.stack.describer.local.describe = AsyncMock(side_effect=SHOWS.get)
    session = relay.stack.session()
    assert (await session.say(messages=[message(RED, "Look.")]))[-1].finished.degraded == ["image_unseen"]
    await relay.stack.describer.worker.drain()
    await session.say("What is it?")
    assert (
        "rainfall" in str(relay.upstream.bodies[-1]),
        sum(map(bool, map(urls, relay.upstream.bodies))),
    ) == (True, 2)  # The turn and the describer each find it out once.


def claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + image_bytes()[24:29]
    return image_bytes()[:12] + header + struct.pack(">I", zlib.crc32(header)) + image_bytes()[33:]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (data_url(image_bytes(size=(300, 300), kind="JPEG")[:900], "jpeg"), "damaged"),
        (data_url(b"<svg onload='x'/>", "svg+xml"), "no PNG"),
        (data_url(image_bytes(kind="TIFF")), "no PNG"),
        (data_url(claiming(9_000, 9_000)), "pixels"),
        (data_url(claiming(60_000, 60_000)), "pixels"),
        (data_url(bytes(21 << 20)), "limit is 20,971,520"),
        ("data:application/pdf;base64,AAAA", "does not begin like"),
        ("data:image/png;base64,A", "base64"),
        (f"longtalk-image:{'0' * 64}:8x8", "keeps for itself"),
    ],
    ids=lambda value: value[:24],
)
async def test_a_bad_image_is_refused_with_its_cause_and_nothing_is_stored(stack, url, cause):
    with pytest.raises(InvalidError, match=cause):
        await stack.session().append(messages=[message(RED), message(url)])
    assert (blob_count(stack), stack.store.sessions.of_user("default", "")) == (0, [])


async def test_an_image_that_the_upstream_refuses_fails_no_later_turn_and_blinds_nobody(make_site):
    site, dead = make_site(relayed=True, budget=4096), "https://example.invalid/gone.png"
    refusal = JSONResponse({"error": {"message": "Could not download the file."}}, 400)
    site.upstream.answer = lambda body: refusal if dead in urls(body) else [{"content": "Noted."}, "stop"]
    with pytest.raises(InvalidError, match="download"):
        await (session := site.stack.session()).say(messages=[message(dead)])
    await session.say("Never mind.")
    assert not (await session.say(messages=[message(RED)]))[-1].finished.degraded
    assert urls(site.upstream.bodies[-1]) == [RED]

    refusal = JSONResponse({"error": {"message": "That is an unsupported image."}}, 400)
    await site.stack.session("careless").say(messages=[message(dead)])
    await site.stack.session("other").say(messages=[message(BLUE)])
    assert urls(site.upstream.bodies[-1]) == [BLUE]


def test_a_requests_fingerprint_is_of_its_images_as_they_were_sent():
    sent = Draft(role="user", parts=(Part("image_url", RED),))
    stored = Draft(role="user", parts=(Part("image_url", "name"),), uploads={"name": RED})
    assert Request.of(None, "r", [sent]) == Request.of(None, "r", [stored])
