"""The released import path of the engine's settings."""

from longtalk_server.settings.sections import DecodeSettings

__all__ = ["DecodeSettings"]
