"""What the ranker and the gate learn from."""

import random
from pathlib import Path

from longtalk_server.offline.training import corpora
from longtalk_server.offline.training.episodes import read_episodes
from longtalk_server.offline.training.ranking import public, written
from longtalk_server.offline.training.ranking.cued import with_cued_trials
from longtalk_server.offline.training.ranking.histories import Script, alternately_in_sessions

FOLLOWED = 16
"""So many dialogues of each corpus teach what a follow-up needs."""


def curriculum(data: Path, labelled: Path) -> list[Script]:
    """`data` holds the public corpora under train/, and `labelled` is the repository's data/."""
    rng, train = random.Random(0), data / "train"
    weeks = list(public.memora(train / "memora.tar.gz", rng))
    projects = list(public.realmem(train / "realmem.tar.gz"))
    fillers = {
        "written en": [*public.idle_chats(weeks)[:60], *public.idle_chats(projects)],
        "written friends": public.persona_chats(train / "persona/test.csv"),
        "written zh": public.lifebench_chats(train / "lifebench.tar.gz"),
    }
    episodes = read_episodes(labelled / "reader/train")
    idle = {
        "needless": written.read_lines(labelled / "recall/needless.txt"),
        "remarks": written.unthreaded(episodes, "chat", "else", "guess"),
        "general": [
            *written.unthreaded(episodes, "ask", "task"),
            *public.general_questions(train / "cast")[::3],
        ],
    }
    histories = [
        public.follow_ups([each for each in corpora.cast(train / "cast") if len(each.lines) > 12][:FOLLOWED]),
        public.follow_ups(list(corpora.kdconv(train / "kdconv"))[:FOLLOWED]),
        *alternately_in_sessions([*weeks, *projects]),
        *alternately_in_sessions(public.kdconv(train / "kdconv", rng)),
        *alternately_in_sessions(public.cast(train / "cast", rng)),
        *public.qmsum(train / "qmsum.tar.gz"),
        *alternately_in_sessions(written.errands(episodes, rng)),
        *written.lives(labelled / "recall", fillers, idle, rng),
    ]
    frames = written.read_lines(labelled / "recall/frames.txt")
    return [with_cued_trials(each, frames, rng) for each in histories]
