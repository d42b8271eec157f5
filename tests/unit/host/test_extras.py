"""The command that adds an extra fits the install that prints it."""

import json
import sys
import tomllib
from typing import get_args

import pytest

from nightcrew.host.extras import Extra, has_extra, how_to_add
from tests.support.paths import ROOT

GIT = {"url": "https://example.invalid/crew.git", "vcs_info": {"vcs": "git"}}
ON_A_TAG = GIT | {"vcs_info": {"vcs": "git", "requested_revision": "v1"}}


@pytest.mark.parametrize(
    ("receipt", "source", "command"),
    [
        (
            "pipx_metadata.json",
            {"url": "file:///clone", "dir_info": {}},
            "pipx install --force 'nightcrew[mcp,notify] @ file:///clone'",
        ),
        (
            "uv-receipt.toml",
            ON_A_TAG,
            f"uv tool install --force 'nightcrew[mcp,notify] @ git+{GIT['url']}@v1'",
        ),
        (
            "pyvenv.cfg",
            {"url": "file:///my%20clone", "dir_info": {"editable": True}},
            f"{sys.executable} -m pip install --editable '/my clone[mcp,notify]'",
        ),
    ],
)
def test_it_names_the_installer_the_source_and_the_extras_to_keep(
    tmp_path, monkeypatch, receipt, source, command
):
    (record := tmp_path / "nightcrew-1.dist-info").mkdir()
    (record / "direct_url.json").write_text(json.dumps(source))
    (tmp_path / receipt).touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    for missing in ("apprise", "claude_agent_sdk", "opentelemetry.sdk", "psycopg"):
        monkeypatch.setitem(sys.modules, missing, None)

    assert how_to_add("notify").endswith(f"`notify` extra: {command}")


def test_every_extra_is_known():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]

    assert set(filter(has_extra, get_args(Extra))) == extras.keys() - {"dev"}
