"""Ten generated pictures among 200 turns, described by the real vision model. Which one comes back?

    PYTHONPATH=tests python bench/image_recall.py

The pictures come without a word. The server is real, and its stand-in upstream is said not to see, so the
prompt must hold the right picture's description. The talk is from $LONGTALK_TEST_DATA/eval/locomo.jsonl.
"""

import io
import time

import numpy as np
from matplotlib.figure import Figure

from launch import jobs_waiting, wait_until
from load import serving, texts
from pictures import data_url


def drawn(draw, title=""):
    axes = (figure := Figure(figsize=(6, 4.5), layout="tight")).subplots()
    draw(axes)
    axes.set_title(title, fontsize=20)
    figure.savefig(file := io.BytesIO(), dpi=100)
    return data_url(file.getvalue())


def sign(text, colour):
    def draw(axes):
        axes.set(facecolor=colour, xticks=[], yticks=[])
        axes.text(0.5, 0.5, text, color="white", fontsize=38, weight="bold", ha="center", va="center")

    return drawn(draw)


def table(*rows):
    def draw(axes):
        axes.axis("off")
        (cells := axes.table(rows, loc="center", cellLoc="center")).scale(1, 4)
        cells.set_fontsize(20)

    return drawn(draw)


def gallery():
    """Returns each picture with a question about it."""
    rng, steps = np.random.default_rng(0), np.arange(50)
    return [
        (
            drawn(lambda a: a.plot(np.exp(-steps / 12)), "Training loss"),
            "How quickly did the loss fall in that chart?",
        ),
        (sign("NO PARKING\nTOW ZONE", "firebrick"), "What did the sign about parking say?"),
        (
            drawn(lambda a: a.bar(["Apples", "Pears", "Plums"], [30, 12, 21]), "Fruit sales"),
            "What is the tallest bar in the second plot?",
        ),
        (
            table(["Train", "Departs"], ["Oslo", "08:15"], ["Bergen", "09:40"]),
            "When does the Bergen train leave?",
        ),
        (
            drawn(lambda a: a.pie([50, 30, 20], labels=["Rent", "Food", "Travel"]), "Monthly budget"),
            "那张预算的图里，房租占多少？",
        ),
        (sign("WIFI PASSWORD\nmango42", "navy"), "What was the wifi password?"),
        (
            drawn(lambda a: a.scatter(*rng.normal(size=(2, 80))), "Height and weight"),
            "Do height and weight go together in my scatter plot?",
        ),
        (
            table(["Medicine", "Dose"], ["Aspirin", "75 mg"], ["Insulin", "10 units"]),
            "What dose of aspirin did the table list?",
        ),
        (
            drawn(lambda a: a.hist(rng.normal(70, 9, 400)), "Exam scores"),
            "Remind me how the exam scores were spread.",
        ),
        (sign("CLOSED\nON MONDAYS", "darkgreen"), "最后一张图片上写了什么？"),
    ]


def main():
    pictures, talk = gallery(), texts("user", 60)
    with serving(env={"LONGTALK_REMOTE__VISION": "false"}) as server, server.client() as client:
        session, began = client.session("main"), time.perf_counter()
        for url, _ in pictures:
            session.ask(
                [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}],
                max_tokens=2,
            )
            for _ in range(19):
                session.ask(next(talk), max_tokens=2)
        wait_until(lambda: not jobs_waiting(server.url), 1200)
        print(f"All was described and indexed after {time.perf_counter() - began:.0f} s")
        descriptions, right = (
            [each for message in session.messages() for each in message.image_descriptions],
            0,
        )
        for (_, question), own in zip(pictures, descriptions, strict=True):
            prompt = "\n".join(message.content for message in session.build_context(question).messages)
            found = [each for each in descriptions if each and each.partition("\n")[0][:80] in prompt]
            right += own in found
            print(f"{question} {'Found' if own in found else 'MISSED'}, among {len(found)}:\n    {own}")
    print(f"{right} of {len(pictures)}")


if __name__ == "__main__":
    main()
