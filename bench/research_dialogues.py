"""Writes seeded research dialogues in the input format of `longtalk replay`.

    python bench/research_dialogues.py --seed 1 > research.jsonl

Each dialogue gives values for several look-alike subjects, corrects some, talks on for 30 turns or
more, and then asks. Some questions use another name for the quantity. The text comes from
templates, so it tests near misses and corrections, not the variety of real talk.
"""

import argparse
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Quantity:
    names: dict[str, tuple[str, str]]
    """By language: as it is given, and another way to ask for it."""
    form: str
    low: int
    high: int


def quantity(english: str, chinese: str, form: str, low: int, high: int) -> Quantity:
    names = {"en": english.split("/"), "zh": chinese.split("/")}
    return Quantity({language: (pair[0], pair[-1]) for language, pair in names.items()}, form, low, high)


FIELDS = {
    "physics": (
        {"en": "sample", "zh": "样品"},
        [
            quantity("critical temperature/transition temperature", "临界温度/转变温度", "{} K", 101, 399),
            quantity("film thickness/depth of the film", "薄膜厚度/膜厚", "{} nm", 101, 899),
            quantity("base pressure/chamber vacuum", "本底压强/腔体真空度", "∼{}×10−9 Torr", 11, 99),
            quantity("laser wavelength/pump wavelength", "激光波长/泵浦波长", "{}.5 nm", 400, 999),
        ],
    ),
    "computing": (
        {"en": "model", "zh": "模型"},
        [
            quantity("L2 regularisation/weight decay", "L2正则化系数/权重衰减", "0.00{}", 11, 99),
            quantity("learning rate/step size", "学习率/步长", "{}e-6", 11, 99),
            quantity("warmup length/number of warm-up steps", "预热长度/预热步数", "{}0 steps", 101, 999),
            quantity("p99 latency/tail response time", "尾延迟/最慢响应时间", "{} ms", 101, 999),
        ],
    ),
    "bioinformatics": (
        {"en": "cohort", "zh": "队列"},
        [
            quantity("sequencing depth/coverage", "测序深度/覆盖度", "{}x", 101, 499),
            quantity("read length/size of the reads", "读长/序列长度", "{} bp", 101, 299),
            quantity("FDR threshold/false discovery rate cutoff", "FDR阈值/错误发现率", "0.0{}", 11, 99),
            quantity("duplication rate/share of duplicates", "重复率/重复比例", "{}.4%", 11, 59),
        ],
    ),
}
PHRASES = {
    "en": {
        "give": [
            "The {name} of {subject} is {value}.",
            "I went over the notebook, and for {subject} we ended up with {value} as the {name}.",
            "We ran {subject} overnight with a {name} of {value}, and nothing looked odd.",
        ],
        "correct": [
            "Correction: the {name} of {subject} is {value}.",
            "I misread my notes on {subject}. Its {name} turns out to be {value}.",
        ],
        "rumour": ["A paper I skimmed quotes a {name} near {value}, but on a different setup."],
        "chat": [
            "How would the {name} interact with the {other} in general?",
            "I plotted {subject} again, and the curve looks smoother than last week.",
            "The reviewer wants a paragraph on why the {name} matters.",
            "Should {subject} go in the main text or in the appendix?",
        ],
        "reply": [
            "That is worth recording. The {name} often shifts with the {other}, so keep both in one table.",
            "I would repeat the measurement before drawing conclusions about the {name}.",
            "Understood. A short note on the method will help whoever reproduces this.",
        ],
        "ask": ["What is the {name} of {subject}?", "Remind me, which {name} did we have for {subject}?"],
    },
    "zh": {
        "give": [
            "{subject}的{name}是{value}。",
            "我翻了记录本，{subject}最后用的{name}差不多就在{value}。",
            "昨晚跑了{subject}，{name}取{value}，没发现异常。",
        ],
        "correct": [
            "更正一下，{subject}的{name}改成{value}。",
            "{subject}的记录我看错了，{name}其实有{value}。",
        ],
        "rumour": ["有篇论文里{name}大约{value}，不过装置不一样。"],
        "chat": [
            "一般来说{name}和{other}有什么关系？",
            "我又画了{subject}的图，曲线比上周平滑。",
            "审稿人希望补一段说明{name}的意义。",
            "{subject}放正文还是附录？",
        ],
        "reply": [
            "值得记下来。{name}常随{other}变化，最好放在一张表里。",
            "建议先重复测量，再对{name}下结论。",
            "明白，方法部分补一句就好。",
        ],
        "ask": ["{subject}的{name}是多少？", "之前{subject}用的{name}是多少来着？"],
    },
}
QUIET_TURNS = 30


def dialogue(field: str, language: str, number: int, rng: random.Random) -> dict:
    noun, quantities = FIELDS[field]
    gap = " " if language == "en" else ""
    subjects = [f"{noun[language]}{gap}{label}" for label in rng.sample(["B2", "B7", "K2", "K7", "R4"], 3)]
    pools = [rng.sample(range(q.low, q.high + 1), 40) for q in quantities]
    messages: list[dict] = []

    def phrase(kind: str, subject: str, which: int, value: str = "", wording: int = 0) -> str:
        name, other = quantities[which].names[language][wording], quantities[which - 1].names[language][0]
        return rng.choice(PHRASES[language][kind]).format(
            subject=subject, name=name, other=other, value=value
        )

    def turn(kind: str, subject: str, which: int) -> tuple[int, str]:
        value = quantities[which].form.format(pools[which].pop()) if kind != "chat" else ""
        messages.append({"role": "user", "content": phrase(kind, subject, which, value)})
        messages.append({"role": "assistant", "content": phrase("reply", subject, which)})
        return len(messages) - 2, value

    def chat(turns: int) -> None:
        for _ in range(turns):
            turn(rng.choice(["chat"] * 5 + ["rumour"]), rng.choice(subjects), rng.randrange(len(quantities)))

    pairs = [(subject, which) for subject in subjects for which in range(len(quantities))]
    rng.shuffle(pairs)
    latest = {}
    for kind, chosen in (("give", pairs), ("correct", pairs[:3])):
        for pair in chosen:
            latest[pair] = turn(kind, *pair)
            chat(rng.randrange(3))
    chat(QUIET_TURNS + rng.randrange(10))

    questions = []
    for kind, pair in (
        ("corrected", pairs[0]),
        ("plain", pairs[4]),
        ("plain", pairs[7]),
        ("renamed", pairs[9]),
    ):
        index, value = latest[pair]
        text = phrase("ask", *pair, wording=kind == "renamed")
        name = quantities[pair[1]].names[language][kind == "renamed"]
        opening = f"The {name} of {pair[0]} is" if language == "en" else f"{pair[0]}的{name}是"
        labels = {"evidence": [index], "expect": [value], "kind": f"{language} {kind}", "opening": opening}
        questions.append({"text": text} | labels)
    return {"id": f"{field}-{number}", "messages": messages, "questions": questions}


def dialogues(seed: int, each: int = 50) -> Iterator[dict]:
    """So many for each field, in English and Chinese by turns."""
    for number in range(each):
        for field in FIELDS:
            yield dialogue(field, ("en", "zh")[number % 2], number, random.Random(f"{seed} {field} {number}"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--each", type=int, default=50, help="dialogues for each of the three fields")
    arguments = parser.parse_args()
    for case in dialogues(arguments.seed, arguments.each):
        print(json.dumps(case, ensure_ascii=False))
