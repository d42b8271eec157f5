"""What keeps nightcrew from working on Ubuntu and under WSL, and the commands that mend it."""

import os
import shlex
from pathlib import Path

import psutil

from nightcrew.core.errors import Missing
from nightcrew.host.platform import kernel_setting

_PROFILE = "/etc/apparmor.d/nightcrew-bwrap"
_SWITCHES = {"kernel.unprivileged_userns_clone": 1, "user.max_user_namespaces": 15_000}


def namespaces_fix(bwrap: Path) -> str | None:
    """For a `bwrap` that has failed: what to type, if this machine shows the cause."""
    if kernel_setting("kernel.osrelease").endswith("-Microsoft"):
        name = os.environ.get("WSL_DISTRO_NAME", "DISTRIBUTION")
        return (
            "WSL 1 has no user namespaces. Move to WSL 2, in PowerShell:\n"
            f"  wsl --set-version {shlex.quote(name)} 2\n"
        )
    for name, value in _SWITCHES.items():
        if kernel_setting(name) == "0":
            return (
                "User namespaces are turned off. Turn them on:\n"
                f"  echo {name}={value} | sudo tee -a /etc/sysctl.d/60-nightcrew.conf\n"
                "  sudo sysctl --system\n"
            )
    if kernel_setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        # AppArmor knows a program by its real path.
        rule = f'profile nightcrew-bwrap "{bwrap.resolve()}" flags=(unconfined) {{ userns, }}'
        return (
            "AppArmor allows user namespaces only to programs with a profile. Give bwrap one:\n"
            f"  echo {shlex.quote(f'abi <abi/4.0>, {rule}')} | sudo tee {_PROFILE}\n"
            f"  sudo apparmor_parser -r {_PROFILE}\n"
        )
    return None


def check_home(home: Path) -> None:
    if _is_on_windows_drive(home):
        raise Missing(
            f"NIGHTCREW_HOME, {home}, is on a Windows drive, where WSL keeps no file private.",
            "Put it in Linux's own file system: export NIGHTCREW_HOME=~/.local/share/nightcrew",
        )


def slow_repository(path: Path) -> tuple[str, str] | None:
    """A warning, and its fix."""
    if not _is_on_windows_drive(path):
        return None
    return (
        f"{path} is on a Windows drive, which WSL reads slowly.",
        f"Work in a clone: git clone {shlex.quote(str(path))} ~/{shlex.quote(path.name)}",
    )


def _is_on_windows_drive(path: Path) -> bool:
    if "microsoft" not in kernel_setting("kernel.osrelease").lower():
        return False
    real = path.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    mount = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    return mount is not None and mount.fstype in ("9p", "drvfs", "virtiofs")
