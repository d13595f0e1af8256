"""Finds keys, card numbers and passwords by their form. The reader finds others by their wording."""

import re
from collections.abc import Iterator

from detect_secrets.plugins import (
    aws,
    azure_storage_key,
    basic_auth,
    discord,
    github_token,
    gitlab_token,
    jwt,
    private_key,
    pypi_token,
    sendgrid,
    slack,
    stripe,
    telegram_token,
)
from stdnum import luhn

from longtalk_server.text.quantities import long_numbers

_DETECTORS = (
    aws.AWSKeyDetector,
    azure_storage_key.AzureStorageKeyDetector,
    basic_auth.BasicAuthDetector,
    discord.DiscordBotTokenDetector,
    github_token.GitHubTokenDetector,
    gitlab_token.GitLabTokenDetector,
    jwt.JwtTokenDetector,
    private_key.PrivateKeyDetector,
    pypi_token.PypiTokenDetector,
    sendgrid.SendGridDetector,
    slack.SlackDetector,
    stripe.StripeDetector,
    telegram_token.TelegramBotTokenDetector,
)
_KEYS = (
    *(pattern for detector in _DETECTORS for pattern in detector().denylist),
    # The library knows no current key of a model's provider.
    re.compile(
        r"(?<![A-Za-z\d])(?:(?:[sr]k|gsk|hf|xai|github_pat)[-_]|AIza)(?=[\w-]{0,60}\d)[\w-]{16,}", re.ASCII
    ),
)
_LONG_TOKEN = re.compile(r"[!-~]{16}")
_DIGITS = re.compile(r"(?<![\dA-Za-z.-])\d(?:[ -]?\d){13,18}(?![\dA-Za-z])", re.ASCII)
_CARD = re.compile(r"(?:4\d|5[1-5]|2[2-7]|35)\d{14}|3[47]\d{13}|3[068]\d{12}|6\d{15,18}")
"""The issuers' prefixes and lengths. A phone's IMEI passes Luhn's check too."""
_PASSWORD = (
    r"(?<![a-z])(?:pass(?:word|code|phrase)|passwd|card number"
    r"|(?:api|access|auth|bearer)[ _-]?(?:key|token))(?![a-z])"
)
_CHINESE = "密码|口令|密钥|秘钥|安全码|卡号"
_IS = r"""["']?\s?(?:is|was|[=:：是为]|改成了?)"""
_LABELLED = re.compile(
    rf"""(?:(?:{_PASSWORD}|{_CHINESE})(?:{_IS})?|(?<![a-z])secret{_IS})\s?["']?(?=[!-~]{{0,60}}\d)[!-~]{{4}}"""
    rf"""|(?<![a-z])(?:pin(?: code| number)?|cv[vc])(?:{_IS})?\s?["']?\d{{3,8}}(?!\.?\d)"""
    rf"""|(?:{_PASSWORD} is |(?:{_CHINESE})[是为] ?)[!-~]{{6,80}}(?:[,;，。]|$)""",
    re.IGNORECASE,
)
_NAMED = re.compile(
    rf"{_PASSWORD}|\b(?:pin|cv[vc]|secret|code|key|token|card|login|combination)s?\b|{_CHINESE}|码",
    re.IGNORECASE,
)
_LABEL = re.compile(rf"{_PASSWORD}|\b(?:pin|cv[vc]|secret|token|otp)\b|{_CHINESE}|验证码", re.IGNORECASE)
_MOST_CHARS = 4_000
"""Callers pass a sentence or a passage. Some of the library's patterns are slow on much more."""


def has_secret(text: str) -> bool:
    return any(_signs(text[:_MOST_CHARS]))


def names_credential(text: str) -> bool:
    """Whether the text speaks of the kind of thing that a secret is."""
    return bool(_NAMED.search(text))


def labels_secret(name: str) -> bool:
    """Whether a field of that name holds a secret, whatever its value looks like."""
    return bool(_LABEL.search(name.replace("_", " ")))


def codes_in(text: str) -> set[str]:
    """Returns the text's longer words that have a digit, apart from years."""
    words = re.findall(r"\w{4,}", text, re.ASCII)
    return {word for word in words if not word.isalpha() and (not word.isdigit() or long_numbers(word))}


def _signs(text: str) -> Iterator[object]:
    yield _LABELLED.search(text)
    numbers = (re.sub(r"\D", "", number) for number in _DIGITS.findall(text))
    yield from (_CARD.fullmatch(number) and luhn.is_valid(number) for number in numbers)
    if _LONG_TOKEN.search(text) or "PRIVATE KEY" in text:
        yield from (pattern.search(text) for pattern in _KEYS)
