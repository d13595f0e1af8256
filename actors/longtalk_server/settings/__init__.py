"""Every setting, in one model. Flags win over LONGTALK_* variables, which win over the TOML file."""

from longtalk_server.settings.loading import load_settings
from longtalk_server.settings.model import Settings

__all__ = ["Settings", "load_settings"]
