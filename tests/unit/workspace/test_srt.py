"""srt's download, its default, and all of its macOS half but Seatbelt itself."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from nightcrew.core.errors import Unavailable
from nightcrew.core.limits.network import Host
from nightcrew.core.state.pins import Pins
from nightcrew.host import platform, programs
from nightcrew.intake.pinning import pin
from nightcrew.intake.settings_file import from_file
from nightcrew.workspace.sandbox import srt
from nightcrew.workspace.sandbox.registry import BACKENDS
from tests.support.network import PATH, fetching, registry
from tests.support.workspaces import TaskFiles, program, write


@pytest.mark.parametrize(
    ("macos", "written", "kind"),
    [(True, "", "srt"), (False, "", "bubblewrap"), (True, 'kind = "none"', "none")],
)
def test_a_run_keeps_the_kind_of_the_platform_that_started_it(
    repo, monkeypatch, macos, written, kind
):
    monkeypatch.setattr(platform, "MACOS", macos)
    settings = f'test = "true"\n[model]\nname = "anthropic:claude-sonnet-4-6"\n[sandbox]\n{written}'
    loaded = from_file(write(repo.path / "nightcrew.toml", settings), "A task")
    stored = pin(loaded, {}).pins.model_dump_json(exclude_defaults=True)
    monkeypatch.setattr(platform, "MACOS", not macos)

    assert Pins.model_validate_json(stored).settings.sandbox.kind == kind


def test_a_download_that_is_not_the_pinned_one_is_refused(tmp_path, monkeypatch):
    npm = program(tmp_path / "bin/npm", "echo other > srt.tgz")
    monkeypatch.setattr(programs, "find_node", lambda: npm.with_name("node"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    for _ in range(2):
        with pytest.raises(Unavailable, match=r"pinned checksum.\nRun `npm cache add @anthropic"):
            programs.find_srt()


def paths(profile, rule):
    """The paths in the profile's rules of this kind."""
    bodies = re.findall(rf"(?s)\({re.escape(rule)}\n(.*?)\(with message", profile)
    return {
        Path(json.loads(p)) for p in re.findall(r'\((?:subpath|literal) (".*")\)', "".join(bodies))
    }


def test_what_seatbelt_is_told(repo, tmp_path, model, monkeypatch):
    """In place of `sandbox-exec`, a script notes the profile and runs the command."""
    seatbelt = program(tmp_path / "sandbox-exec", 'printf %s "$2" > profile; shift 2; exec "$@"')
    monkeypatch.setattr(srt.macos, "SANDBOX_EXEC", str(seatbelt))
    monkeypatch.setitem(BACKENDS, "srt", srt.Srt(on_macos=True))
    user, listed, unlisted = tmp_path / "a [user]", registry(model), registry(model)
    tool, secret = program(user / ".cargo/bin/greet", ":"), write(user / ".cargo/bin/.env", "")
    variables = {"HOME": str(user), "PATH": f"{tool.parent}:{PATH}", "http_proxy": ""}
    setup = 'mv profile "$HOME"'
    files = TaskFiles(
        repo, setup, user / "state", variables, kind="srt", allow_hosts=("localhost",)
    )
    recipe = files.workspaces.recipe
    sandbox = replace(recipe.sandbox, guarded=lambda: [Host("localhost", 7233)])
    files.workspaces = replace(files.workspaces, recipe=replace(recipe, sandbox=sandbox))

    urls = [f"http://localhost:{listed.partition(':')[2]}/", f"http://{unlisted}/"]
    said = files.bash(f"no_proxy= {fetching(*urls)}")

    assert (
        said.startswith("a package\n403") and "is not in sandbox.allow_hosts" in said.split("[")[1]
    )
    workspace = files.files.parent
    profile, for_setup = ((workspace / part / "profile").read_text() for part in ("files", "home"))
    own = {workspace / part for part in ("files", "home", "tmp", "cache/packages", "cache/modules")}
    assert {p for p in paths(profile, "allow file-write*") if p.parts[1] != "dev"} == own
    assert paths(profile, "deny file-write-unlink file-write-create") >= own
    assert ".vscode" not in profile and "ttys" not in profile
    hidden, shown = paths(profile, "deny file-read*"), paths(profile, "allow file-read*")
    assert hidden >= {user, user / "state", secret, Path("/Users"), Path("/private/var/folders")}
    assert shown >= {*own, tool.parent, files.mirror.objects}
    assert not any(path.is_relative_to(folder) for folder in shown for path in hidden - {secret})
    assert profile.endswith('(deny network-outbound (remote ip "localhost:7233"))')
    for opening in ('(remote ip "*:*")', "mDNSResponder"):
        assert opening in for_setup and opening not in profile
