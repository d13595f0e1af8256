"""The names of time zones."""

from contextlib import suppress
from functools import cache
from zoneinfo import available_timezones

from tzlocal import get_localzone_name

UNKNOWN_ZONE = "Etc/Unknown"
"""Unicode's name for a zone that is not known. A `time` beside it says nothing of its author's day."""


@cache
def zone_names() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime"} | {UNKNOWN_ZONE})


def local_zone() -> str:
    """Returns this machine's IANA zone, or nothing if it has none."""
    with suppress(LookupError, ValueError, OSError):
        if (name := get_localzone_name()) in zone_names():
            return name
    return ""
