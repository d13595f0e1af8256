"""Parts a request to forget from whatever else its sentence says, as in "forget X, it's Y now"."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from longtalk_server.domain.vectors import Vectors

StretchRole = Literal["request", "replacement", "other"]
ROLES: tuple[StretchRole, ...] = get_args(StretchRole)
MAX_JOINTS = 12
CUT_COST = 2.0
"""How much likelier, in nats, a cut must make the tokens' roles."""

_JOINT = re.compile(
    r"(?: ?[,;，；—–] ?+(?<!\d,)| --? | (?=(?:and|but|then|so|it['’]?s)\b)|(?<=[^\x00-\x7f]) )"
    r"(?:(?:oh|and|but|then|so|also|because) |然后|另外|但是|不过|还有|顺便)*+",
    re.IGNORECASE,
)


class Stretch(NamedTuple):
    start: int
    end: int
    role: StretchRole


def parts_of(text: str, offsets: Sequence[tuple[int, int]], chances: Vectors) -> tuple[Stretch, ...]:
    """Returns the likeliest parts in order, or none if the whole text is the request.

    `chances` holds each token's log probability of each role. The request is one stretch between joints.
    """
    joints = [joint.span() for joint in _JOINT.finditer(text) if joint.start() and joint.end() < len(text)]
    del joints[MAX_JOINTS:]
    ends = np.array([end for _, end in offsets])

    def fits(start: int, end: int) -> Vectors:
        totals: Vectors = chances[(ends > start) & (ends <= end)].sum(axis=0)
        return totals

    best, found = -np.inf, list[Stretch]()
    for before, start in [(0, 0), *joints]:
        for end, after in [(len(text), len(text)), *(joint for joint in joints if joint[0] > start)]:
            parts, score = [Stretch(start, end, "request")], fits(start, end)[0]
            # A joint that is cut out counts as what fits it best, so that cutting gains nothing there.
            score += fits(before, start).max() + fits(end, after).max()
            for rest in (0, before), (after, len(text)):
                if rest[0] < rest[1]:
                    role = 1 + int(fits(*rest)[1:].argmax())
                    parts.append(Stretch(*rest, ROLES[role]))
                    score += fits(*rest)[role] - CUT_COST
            if score > best:
                best, found = score, parts
    return tuple(sorted(found)) if len(found) > 1 else ()
