"""A stretch of time that a caller asks about."""

import math
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class TimeRange:
    """In seconds since 1970. The end is not part of it."""

    start_s: float = -math.inf
    end_s: float = math.inf

    def __contains__(self, time: datetime) -> bool:
        return self.start_s <= time.timestamp() < self.end_s


ALL_TIME = TimeRange()
