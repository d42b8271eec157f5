"""The kinds of sandbox. A new one is a module, a line here, and its name in `SandboxSettings`."""

from nightcrew.core.errors import Unavailable
from nightcrew.core.settings import SandboxSettings
from nightcrew.host import platform
from nightcrew.workspace.sandbox import bubblewrap, none, srt
from nightcrew.workspace.sandbox.backend import Backend

BACKENDS: dict[str, Backend] = {
    "bubblewrap": bubblewrap.Bubblewrap(),
    "srt": srt.Srt(),
    "none": none.NoSandbox(),
}


def backend_for(settings: SandboxSettings) -> Backend:
    if settings.kind not in BACKENDS:
        raise Unavailable(f"`sandbox.kind`: this nightcrew has no sandbox `{settings.kind}`.")
    return BACKENDS[settings.kind]


def for_this_platform(settings: SandboxSettings) -> SandboxSettings:
    """The field's default cannot depend on the platform, since a stored run leaves it out."""
    unnamed = "kind" not in settings.model_fields_set
    return settings.but(kind="srt") if unnamed and platform.MACOS else settings


def default_or_none() -> SandboxSettings:
    """Only for runs whose commands are nightcrew's own, which may go without a sandbox."""
    try:
        backend_for(default := for_this_platform(SandboxSettings())).check()
    except Unavailable:
        return SandboxSettings(kind="none")
    return default
