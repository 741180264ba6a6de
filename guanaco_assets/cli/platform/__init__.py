"""What a developer's command talks to: this machine's registry, or a server."""

from typing import Any

from guanaco_assets.cli.platform.interface import Platform
from guanaco_assets.settings import load_settings


def open_platform() -> Platform[Any]:
    """The server at GUANACO_URL, or else this machine's registry. Neither pays for the other's imports."""
    settings = load_settings()
    if settings.url:
        from guanaco_assets.cli.platform.remote import RemotePlatform

        return RemotePlatform(settings.url, settings.key.get_secret_value() if settings.key else None)
    from guanaco_assets.cli.platform.local import LocalPlatform, open_installation

    return LocalPlatform(open_installation())
