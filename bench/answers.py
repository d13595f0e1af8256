"""Has a model answer replayed requests, for a person or a larger model to judge.

    longtalk replay CASES --sessions day --budget 16384 --json > prompts.jsonl
    python bench/answers.py CASES prompts.jsonl --model HuggingFaceTB/SmolLM3-3B

Of the requests that expect anything, every fourth is passed over. Each ends in a plea for brevity, and is
answered greedily by the built-in engine.
"""

import asyncio
import json
from pathlib import Path

import typer

from longtalk_server.contracts.decode import Context, Generation, Sampling, Text
from longtalk_server.decode.local import LocalDecoder
from longtalk_server.decode.settings import DecodeSettings
from longtalk_server.domain.chat import ChatMessage

BRIEFLY = "\n\n(Be brief and specific, in at most 60 words, in the language of my message.)"


def lines(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


async def answer_all(cases, rows, decoder, max_tokens):
    asked = [
        (case["id"], at, each)
        for case in cases
        for at, each in enumerate(case["questions"])
        if each.get("expect")
    ]
    for number, (person, at, question) in enumerate(asked):
        if number % 4 == 3:
            continue
        *head, last = rows[person, at]["prompt"]
        messages = (
            *(ChatMessage(each["role"], each["content"]) for each in head),
            ChatMessage("user", last["content"] + BRIEFLY),
        )
        generation = Generation(str(number), Context("bench", person, messages), Sampling(max_tokens))
        text = "".join([each.text async for each in decoder.generate(generation) if isinstance(each, Text)])
        print(
            json.dumps(
                {"asked": question["text"], "needs": question["expect"], "answer": text}, ensure_ascii=False
            ),
            flush=True,
        )


def main(
    cases: Path,
    prompts: Path,
    model: str = "HuggingFaceTB/SmolLM3-3B",
    threads: int = 0,
    max_tokens: int = 90,
):
    rows = {(row["conversation"], row["question"]): row for row in lines(prompts)}
    decoder = LocalDecoder.load(model, DecodeSettings(threads=threads))
    try:
        asyncio.run(answer_all(lines(cases), rows, decoder, max_tokens))
    finally:
        decoder.close()


if __name__ == "__main__":
    typer.run(main)
