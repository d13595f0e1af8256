"""Users' time zones, which are known by their IANA names."""

from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

from longtalk._zones import UNKNOWN_ZONE, zone_names


def is_known(zone: str) -> bool:
    return zone not in ("", UNKNOWN_ZONE) and zone in zone_names()


def checked_zone(zone: str) -> str:
    """Returns the name, which may be empty. Raises ValueError if it names no zone."""
    if zone and zone not in zone_names():
        raise ValueError(f"{zone[:100]!r} is not an IANA time zone, such as Asia/Shanghai")
    return zone


def local_time(moment: datetime, zone: str) -> datetime:
    """The result has a fixed offset, since Python compares two times of one zone by their clocks."""
    offset = moment.astimezone(ZoneInfo(zone)).utcoffset()
    return moment.astimezone(timezone(offset or timedelta()))
