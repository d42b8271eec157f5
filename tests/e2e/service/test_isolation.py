"""An agent's commands reach nothing of the service's."""

import os
import socket
import sys
from pathlib import Path

import pytest

from tests.support.model_server import SUBMIT, Say, bash, plays
from tests.support.workspaces import isolating_kinds, program, write

KEY = "sk-made-up-for-this-test"

PRIVATE = "the user's private note"

PYTHON = Path(sys.base_prefix, "bin/python3")

PATH = f"{PYTHON.parent}{os.pathsep}{os.environ['PATH']}"


@isolating_kinds
def test_commands_reach_no_key_home_journal_or_temporal(own_scenario, model, tmp_path, kind):
    scenario, user = own_scenario, tmp_path / "user"
    note = write(user / "note", PRIVATE)
    tool = program(user / ".cargo/bin/greet", "echo hello from the toolchain")
    own = program(user / "bin/deploy", f"# {PRIVATE}")
    cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    scenario.cli.env |= {"HOME": str(user), "XDG_CACHE_HOME": cache, "TEST_KEY": KEY}
    scenario.cli.env["PATH"] = os.pathsep.join([str(tool.parent), str(own.parent), PATH])
    host, port = scenario.cli.json("up")["address"].split(":")
    socket.create_connection((host, int(port))).close()
    journal, outside = scenario.cli.home / "journal.db", tool.parent / "planted"
    forbidden = {
        "key": "cat /proc/*/environ | grep -a 'TEST_KE[Y]='",
        "home": f"cat {note}",
        "script": f"cat {own}",
        "journal": f"head -c 6 {journal}",
        "checkout": f"cat {scenario.repo.path}/app.py",
        "toolchain": f"touch {outside}",
        "system": "test -w /usr/bin || test -w /etc || test -w /history",
        "temporal": f"(: <> /dev/tcp/{host}/{port})",
    }
    probe = "; ".join(
        f"{{ {command}; }} >/dev/null 2>&1 && echo {name}: open || echo {name}: shut"
        for name, command in forbidden.items()
    )
    shut = "".join(f"{name}: shut\n" for name in forbidden)
    calls = [
        ("bash", {"command": probe}),
        ("run_tests", {}),
        ("bash", {"command": f"greet; env; ln -s {note} link; echo x > {tmp_path}/stray"}),
        *(("read_file", {"path": str(path)}) for path in (note, journal, "link")),
        ("write_file", {"path": str(outside), "content": "x"}),
        ("edit_file", {"path": "link", "old": "private", "new": "public"}),
    ]
    coder = plays(Say(calls), SUBMIT)
    model.respond = lambda r: bash(probe) if (r.role, r.turn) == ("reviewer", 0) else coder(r)

    scenario.run(test=probe, model=model.settings(api_key_env="TEST_KEY"), sandbox={"kind": kind})

    probed, tested, shown, *file_tools = model.of("coder")[-1].results
    assert probed == model.of("reviewer")[-1].results[0] == shut.rstrip()
    [tests] = scenario.events("change.tested")
    with scenario.cli.journal() as journal:
        assert journal.text(tests["result"]["output"]) == shut
    assert tested.endswith("temporal: shut\n[The tests passed.]")
    assert "hello from the toolchain" in shown
    assert [result[:13] for result in file_tools] == ["Error: Cannot"] * 5
    for request in model.requests:
        assert KEY in request.headers["authorization"]
        assert KEY not in request.text
        assert PRIVATE not in request.text
    assert note.read_text() == PRIVATE
    assert not outside.exists()
    assert not (tmp_path / "stray").exists()


@pytest.mark.parametrize(
    ("bwrap", "cause"),
    [
        ("#!/bin/sh\necho 'bwrap: setting up uid map: denied' >&2; exit 1", "uid map: denied"),
        ("built for another machine", "Exec format error"),
    ],
)
@pytest.mark.linux
def test_where_bubblewrap_fails_a_run_refuses_and_says_what_to_do(
    own_scenario, model, tmp_path, bwrap, cause
):
    write(tmp_path / "bin/bwrap", bwrap).chmod(0o755)
    env = {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{PATH}"}
    done = own_scenario.cli("run", "--config", own_scenario.configure(), code=2, env=env)
    said = " ".join(done.stderr.split())
    for words in (cause, "user namespaces", 'kind = "none"'):
        assert words in said
    assert not model.requests
