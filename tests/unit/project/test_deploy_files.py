"""What can be checked of the deployments without a container engine or launchd."""

import plistlib
import re
import subprocess
import tomllib

from nightcrew.service.embedded.server import SEARCH_ATTRIBUTES, TUNING
from tests.support.files import write
from tests.support.paths import ROOT


def test_its_server_is_set_up_like_the_embedded_one():
    tuning, script = (ROOT / "deploy/temporal" / name for name in ("tuning.yaml", "namespace.sh"))

    assert dict(re.findall(r"(?m)^([\w.]+): \[{ value: (\S+)", tuning.read_text())) == TUNING
    assert dict(re.findall(r"--name (\w+) --type (\w+)", script.read_text())) == SEARCH_ATTRIBUTES


def test_every_port_is_on_loopback():
    lists = re.findall(r"ports:(.*\n(?: +- .*\n)*)", (ROOT / "docker-compose.yml").read_text())

    assert lists
    assert all(re.fullmatch(r"\n( +- 127\.0\.0\.1:\d+:\d+\n)+", ports) for ports in lists)


def test_the_image_is_given_all_that_it_installs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    shipped = project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
    extras = re.search(r"/src\[(.+)\]", (ROOT / "Dockerfile").read_text())[1].split(",")

    assert {f"!{name}" for name in shipped} <= set((ROOT / ".dockerignore").read_text().split())
    assert set(extras) <= project["project"]["optional-dependencies"].keys()


def test_the_launchd_agent_runs_up_with_the_keys_of_the_env_file(tmp_path):
    agent = plistlib.loads((ROOT / "deploy/launchd/nightcrew.plist").read_bytes())
    (home := tmp_path / "a home").joinpath("Library/Logs").mkdir(parents=True)
    write(home / ".config/nightcrew/env", "MY_KEY=$(echo secret)\n")
    write(home / ".local/bin/nightcrew", '#!/bin/sh\necho "$@" "$MY_KEY"; exit 2').chmod(0o700)

    assert subprocess.call(agent["ProgramArguments"], env={"HOME": str(home)}) == 2

    assert (home / "Library/Logs/nightcrew.log").read_text() == "up secret\n"
    assert (agent["RunAtLoad"], agent["KeepAlive"]) == (True, {"SuccessfulExit": False})
    assert "EnvironmentVariables" not in agent
