"""`doctor` drops none of a sandbox's promises in silence."""

from activities.doctor.machine import check_promises
from nightcrew.host import platform
from nightcrew.intake.pinning import pin
from nightcrew.intake.settings_file import from_file
from nightcrew.workspace.sandbox import srt
from nightcrew.workspace.sandbox.registry import BACKENDS
from tests.support.workspaces import write


def test_doctor_prints_each_promise_that_macos_cannot_keep(repo, monkeypatch):
    monkeypatch.setitem(BACKENDS, "srt", mac := srt.Srt(on_macos=True))
    monkeypatch.setattr(platform, "MACOS", True)
    settings = 'test = "true"\n[model]\nname = "anthropic:claude-sonnet-4-6"'
    pins = pin(from_file(write(repo.path / "nightcrew.toml", settings), "A task"), {}).pins

    said = "\n".join(map(str, check_promises(pins)))

    assert len(mac.gaps) == 3 and all(gap in said for gap in mac.gaps.values())
