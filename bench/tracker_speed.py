"""Takes the tracker's CPU time on one thread, against a plain fp32 pass of the same encoder in the same run.

python bench/tracker_speed.py
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy reads it as it is imported.

import time
from statistics import median

import numpy as np
import torch
import typer
from transformers import AutoModel, AutoTokenizer

from longtalk_server.memory import Policy, chunk
from longtalk_server.memory.attention import Attention, chance_of_recall
from longtalk_server.memory.catalogue import Catalogue
from longtalk_server.memory.scene import SCENE_MESSAGES, Stage
from longtalk_server.ontology import load_concepts
from longtalk_server.tracker.settings import FAST, FULL, TrackerSettings
from longtalk_server.tracker.tracker import Tracker
from longtalk_server.training.dialogue import Line
from longtalk_server.training.generated import research

MESSAGE = "What about that method, and which strength did we settle on for the second run?"


def session(chunks, dimensions):
    """Generated talk, with random vectors: their values do not change the time."""
    catalogue, rng = Catalogue(Policy(), load_concepts()), np.random.default_rng(0)
    lines = (line for dialogue in research(chunks) for line in dialogue.lines if line.text.isascii())
    while len(catalogue.archive) < chunks:
        catalogue.history.append(message := next(lines).message(len(catalogue.history)))
        catalogue.archive.add(message)
    spans = [span for message in catalogue.history for span in chunk(message)]
    vectors = rng.standard_normal((len(spans), dimensions), np.float32)
    catalogue.add_vectors(spans, vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    return catalogue


def steps(tracker, catalogue):
    stage, seq = Stage(catalogue.archive), len(catalogue.history)

    def attend():
        focus = tracker.track(MESSAGE)
        recent = [*catalogue.history.after(-1, 2 * SCENE_MESSAGES), Line("user", MESSAGE).message(seq)]
        scene = stage.scene(recent, focus.vector)
        return focus, scene, Attention.of(scene, focus.heads)

    def rank():
        focus, scene, attention = attend()
        query = catalogue.query(MESSAGE, None, meant=attention.meant)
        chance_of_recall(
            scene, focus.heads, query, catalogue.search(query, focus, attended=attention.weights)
        )

    return {"encoder": lambda: tracker.track(MESSAGE), "and heads": attend, "and ranking": rank}


def batching(tracker):
    """Sixteen users' messages one by one, against together."""
    texts = [line.text for dialogue in research(8) for line in dialogue.lines if line.role == "user"][:16]

    def seconds(work):
        start = time.thread_time()
        work()
        return time.thread_time() - start

    return median(
        seconds(lambda: list(map(tracker.track, texts))) / seconds(lambda: tracker.track_all(texts))
        for _ in range(10)
    )


@torch.inference_mode()
def main(chunks: int = 5000, rounds: int = 20) -> None:
    torch.set_num_threads(1)
    tokenizer, model = (
        AutoTokenizer.from_pretrained(FULL),
        AutoModel.from_pretrained(FULL, dtype=torch.float32),
    )
    work = {"transformers, fp32": lambda: model(**tokenizer(MESSAGE, return_tensors="pt"))}
    catalogue = session(chunks, model.config.hidden_size)
    for name, encoder in ("default", FULL), ("fast", FAST):
        tracker = Tracker.load(TrackerSettings(encoder=encoder))
        work |= {f"{name}: {step}": run for step, run in steps(tracker, catalogue).items()}
        print(f"{name}: a batch is {batching(tracker):.2f} times as fast")

    times = {name: [] for name in work}
    for _ in range(rounds):  # Taking turns spreads the machine's noise evenly.
        for name, run in work.items():
            for _ in range(10):
                start = time.thread_time()
                run()
                times[name].append(time.thread_time() - start)
    print(f"{len(tokenizer(MESSAGE).input_ids)} tokens, {len(catalogue.archive)} chunks")
    plain = median(times["transformers, fp32"])
    for name, taken in times.items():
        print(f"{name:22}{1000 * median(taken):6.1f} ms {plain / median(taken):5.1f}x")


if __name__ == "__main__":
    typer.run(main)
