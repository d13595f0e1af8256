"""Drafts tokens for speculative decoding by prompt lookup, since replies often copy from their prompt."""

from collections.abc import Sequence

_MATCHED_TOKENS = 3


def draft(tokens: Sequence[int], most: int) -> Sequence[int]:
    """Returns what followed the latest earlier occurrence of the last few tokens, if there is one."""
    if most <= 0 or len(tokens) <= _MATCHED_TOKENS:
        return ()
    text = "".join(map(chr, tokens))  # As a text, it is searched at the speed of C.
    at = text.rfind(text[-_MATCHED_TOKENS:], 0, -1)
    return tokens[at + _MATCHED_TOKENS :][:most] if at >= 0 else ()
