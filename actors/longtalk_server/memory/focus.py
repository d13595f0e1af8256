from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from longtalk_server.memory.heads import Heads

Vectors = NDArray[np.float32]


@dataclass(frozen=True, slots=True, eq=False)
class Focus:
    """What the tracker makes of one message. It lives for a turn and is never stored."""

    vector: Vectors
    """Of unit length, in the space of the archive's vectors."""
    heads: Heads | None = None
    """They travel to the session's turns, being far smaller than those."""
