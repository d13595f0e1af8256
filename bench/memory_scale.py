"""Time to build a prompt, time to wake, and RAM, as a session grows from 1,000 to 10,000 messages.

    python bench/memory_scale.py $LONGTALK_TEST_DATA/eval/locomo.jsonl

The file's messages are repeated to length. Vectors are random, since their values do not change the
cost, and encoding the question is not counted. The two sizes take turns, so that noise falls on both.
Times are CPU time.
"""

import argparse
import time
import tracemalloc
from datetime import UTC, datetime
from itertools import cycle, islice, pairwise
from pathlib import Path
from statistics import median

import numpy as np

from longtalk_server.domain.chat import Instructions
from longtalk_server.domain.events import Message, Part
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.memory.journal.compaction import STEP_MESSAGES, Digest
from longtalk_server.memory.policy import MemoryConfig, Policy
from longtalk_server.memory.prompt.snapshot import PromptRequest
from longtalk_server.memory.search.chunks import chunk
from longtalk_server.memory.session import SessionMemory
from longtalk_server.runtime.ontology import load_concepts
from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.tracker.tracker import Tracker
from samples import MODEL, read_cases

BUDGET = 2048
DIMENSIONS = 384
QUESTIONS = 150


def placed(seq: int, role: str, text: str) -> Message:
    now = datetime(2024, 1, 1, tzinfo=UTC)
    return Message(
        id="", seq=seq, parent=seq - 1 if seq else None, role=role, parts=(Part("text", text),), received=now
    )


def unit_vectors(count: int) -> np.ndarray:
    vectors = np.random.default_rng(count).standard_normal((count, DIMENSIONS), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 10_000])
    arguments = parser.parse_args()
    cases, policy, concepts = read_cases(arguments.cases), Policy(), load_concepts()
    texts = [m["content"] for case in cases for m in case["messages"]]
    reader = Tracker.load(TrackerSettings()).reader

    def grow(size: int) -> SessionMemory:
        template = ChatTemplate.load(MODEL)  # Shared, it would count each quote for the first size only.
        log = [
            placed(seq, ("user", "assistant")[seq % 2], text)
            for seq, text in enumerate(islice(cycle(texts), size))
        ]
        config, digest, items = MemoryConfig(policy, template, BUDGET, concepts), Digest(), []
        readings = reader.read(list(pairwise([None, *log])))
        for at in range(0, size, STEP_MESSAGES):
            step = slice(at, at + STEP_MESSAGES)
            done = config.compact(digest, list(zip(log[step], readings[step], strict=True)), None)
            digest, items = done.digest, [*items, *done.items]
        spans = [span for message in log for span in chunk(message)]
        vectors = unit_vectors(len(spans))

        def wake() -> SessionMemory:
            memory = SessionMemory(config)
            memory.absorb(digest, items)
            for message in log:
                memory.append(message)
            memory.read(readings)
            memory.add_vectors(spans, vectors)
            return memory

        started = time.process_time()
        memory = wake()
        seconds = time.process_time() - started
        tracemalloc.start()
        copy = wake()
        megabytes = tracemalloc.get_traced_memory()[0] / 1e6
        tracemalloc.stop()
        print(
            f"{size} messages: {len(copy.history)} in RAM, index {megabytes:.1f} MB, wakes in {seconds:.2f} s"
        )
        memory.swap(memory.next_snapshot(Instructions()))
        return memory

    memories = {size: grow(size) for size in arguments.sizes}
    times: dict[int, list[float]] = {size: [] for size in memories}
    for question, vector in zip(cases[0]["questions"], unit_vectors(QUESTIONS), strict=False):
        for size, memory in memories.items():
            started = time.process_time()
            memory.build(PromptRequest(Instructions(), [placed(size, "user", question["text"])]), vector)
            times[size].append(1000 * (time.process_time() - started))
    first = median(times[arguments.sizes[0]])
    for size, taken in times.items():
        print(
            f"{size} messages: a prompt in {median(taken):.1f} ms (median), "
            f"{median(taken) / first:.2f} times the first"
        )


if __name__ == "__main__":
    main()
