"""The macOS halves that can run on Linux too, and the fixes, on a made-up /proc."""

import os
import re
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from nightcrew.core.errors import Missing
from nightcrew.host import platform
from nightcrew.host.platform.fixes import check_home, namespaces_fix, slow_repository
from nightcrew.service.embedded.record import Process
from nightcrew.workspace.sandbox.bubblewrap import find_bwrap
from tests.support.files import write
from tests.support.paths import ROOT


@pytest.fixture
def proc(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "LINUX", True)
    monkeypatch.setattr(platform, "PROC", tmp_path / "proc")
    return lambda name, text: write(tmp_path / "proc" / name, f"{text}\n")


@pytest.mark.parametrize("linux", [pytest.param(True, marks=pytest.mark.linux), False])
def test_a_socket_is_reached_however_long_its_path(tmp_path, monkeypatch, linux):
    monkeypatch.setattr(platform, "LINUX", linux)
    (folder := tmp_path / ("long " * 30)).mkdir()

    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        with platform.socket_path(folder / "socket") as first:
            server.bind(first)
        server.listen()
        with platform.socket_path(folder / "socket") as second:
            client.connect(second)

    assert (folder / "socket").is_socket()
    assert not Path(second).exists()


def test_off_linux_the_start_of_a_process_does_not_move_with_the_clock(monkeypatch):
    monkeypatch.setattr(platform, "LINUX", False)
    before = platform.started_at(os.getpid(), "boot")
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: 1.0)

    assert platform.started_at(os.getpid(), "boot") == before
    assert platform.started_at(os.getppid(), "boot") != before


def test_off_linux_a_process_that_an_earlier_release_recorded_is_recognised(monkeypatch):
    monkeypatch.setattr(platform, "LINUX", False)
    monkeypatch.setattr("nightcrew.service.embedded.record.boot_id", lambda: "boot")
    born = psutil.Process().create_time() - psutil.boot_time()

    assert Process(pid=os.getpid(), born=born, boot="").alive
    assert not Process(pid=os.getpid(), born=born - 1, boot="").alive


@pytest.mark.parametrize("left", ["journal.db", "service/host"], ids=["SQLite", "Postgres"])
def test_the_default_home_has_no_space_unless_one_is_there_already(tmp_path, monkeypatch, left):
    earlier = tmp_path / "Application Support/nightcrew"
    monkeypatch.setattr("platformdirs.user_data_path", lambda _: earlier)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))

    assert platform.data_folder() == tmp_path / "nightcrew"
    write(earlier / left, "")
    assert platform.data_folder() == earlier


@pytest.mark.linux
def test_on_ubuntu_the_refusal_gives_a_profile_for_the_real_bwrap(proc, tmp_path, monkeypatch):
    (real := write(tmp_path / "it's here/bwrap", "#!/bin/sh\nexit 1")).chmod(0o700)
    write(tmp_path / "bin/sudo", '#!/bin/sh\necho "$@"; /bin/cat').chmod(0o700)
    (tmp_path / "bin/bwrap").symlink_to(real)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    proc("sys/kernel/apparmor_restrict_unprivileged_userns", 1)

    with pytest.raises(Missing) as refusal:
        find_bwrap.__wrapped__()

    typed = "\n".join(line for line in refusal.value.fix.splitlines() if line.startswith("  "))
    assert subprocess.check_output(["/bin/sh", "-c", typed], input="", text=True).splitlines() == [
        "tee /etc/apparmor.d/nightcrew-bwrap",
        f'abi <abi/4.0>, profile nightcrew-bwrap "{real}" flags=(unconfined) {{ userns, }}',
        "apparmor_parser -r /etc/apparmor.d/nightcrew-bwrap",
    ]


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("kernel/osrelease", "4.4.0-19041-Microsoft", "wsl --set-version Ubuntu-24.04 2"),
        ("kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2", "None"),
        ("kernel/apparmor_restrict_unprivileged_userns", 0, "None"),
        ("user/max_user_namespaces", 0, "echo user.max_user_namespaces=15000 | sudo tee"),
    ],
)
def test_a_fix_is_given_only_for_a_cause_that_shows(proc, monkeypatch, name, value, fix):
    monkeypatch.setenv("WSL_DISTRO_NAME", "Ubuntu-24.04")
    proc(f"sys/{name}", value)

    assert fix in str(namespaces_fix(Path("/usr/bin/bwrap")))


@pytest.mark.linux
def test_under_wsl_a_windows_drive_is_refused_as_a_home_and_slow_for_a_repository(
    proc, monkeypatch
):
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(platform.PROC))
    proc("self/mounts", "/dev/sdc / ext4 rw 0 0\nC:\\134 /mnt/c 9p rw,aname=drvfs 0 0")
    check_home(Path("/mnt/c/crew"))
    proc("sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2")

    with pytest.raises(Missing, match="export NIGHTCREW_HOME="):
        check_home(Path("/mnt/c/crew"))
    assert slow_repository(Path("/mnt/c/my app"))[1].endswith("clone '/mnt/c/my app' ~/'my app'")
    assert slow_repository(Path("/mnt/cache/app")) is None


def test_only_the_platform_package_and_bubblewrap_ask_the_platform_or_name_proc():
    asks = re.compile(
        r"sys\.platform|os\.(uname|name)\b|psutil\.(LINUX|MACOS|OSX)|/proc\b"
        r"|(?m:^ *(import platform\b|from platform |from sys import .*platform))"
    )
    packages = ("nightcrew", "activities", "workflows")
    files = [ROOT / "worker.py", *(f for name in packages for f in (ROOT / name).rglob("*.py"))]

    asking = {file for file in files if asks.search(file.read_text())}

    others = {file for file in asking if file.parent != ROOT / "nightcrew/host/platform"}
    assert {file.name for file in others} == {"bubblewrap_mounts.py"}
