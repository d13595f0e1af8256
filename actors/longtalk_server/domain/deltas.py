"""Joins the fields of a streamed reply that Longtalk does not know."""

from typing import Any


def joined(earlier: Any, later: Any) -> Any:
    """Texts and lists grow, objects are joined field by field, and any other value is replaced."""
    match earlier, later:
        case dict(), dict():
            return earlier | {name: joined(earlier.get(name), value) for name, value in later.items()}
        case (str(), str()) | (list(), list()):
            return earlier + later
    return earlier if later is None else later
