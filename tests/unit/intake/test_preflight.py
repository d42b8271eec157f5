"""The cheap checks: what is refused or warned of before a run starts."""

import os

import pytest

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import TaskSettings
from nightcrew.core.state.events import TaskAdded
from nightcrew.doctor.fixes import fix_for_setup, fix_for_tests
from nightcrew.doctor.preflight import first_program, preflight
from nightcrew.intake.pinning import Pinned, pin
from nightcrew.intake.reload import reconfigure
from nightcrew.intake.settings_file import from_file
from tests.support.cli import tasks, write_toml


@pytest.fixture
def check(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTCREW_HOME", str(tmp_path / "home"))

    def check(first_on_path=None, **settings):
        model = {"name": "openai-chat:local", "base_url": "http://127.0.0.1:1/v1"}
        usual = {"repo": str(repo.path), "model": model, "tasks": tasks("job")}
        written = from_file(write_toml(tmp_path / "settings.toml", usual | settings))
        path = os.pathsep.join(map(str, filter(None, [first_on_path, os.environ["PATH"]])))
        variables = os.environ | {"PATH": path}
        return "\n".join(preflight(pin(written, variables).pins, variables))

    return check


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("pytest -q && ruff check", "pytest"),
        ("CI=1 A=b/c ./run.sh", "./run.sh"),
        ("PATH=bin tool", None),
        ("A=$(x) tool", None),
        ("tool || other", None),
        ("tool && (other || true)", "tool"),
        ("tool; other", None),
        ("check () { true\n}", None),
        ("$RUNNER -q", None),
        ("(cd a && make)", None),
    ],
)
def test_only_a_program_that_is_plainly_needed_is_looked_for(command, program):
    assert first_program(command) == program


def test_a_program_that_the_sandbox_will_not_find_is_refused(check, tmp_path):
    (hidden := tmp_path / "private/runner").parent.mkdir()
    hidden.touch(mode=0o755)

    with pytest.raises(BadInput, match="`test` needs `pytset`, which is not on PATH"):
        check(test="pytset -q")
    with pytest.raises(BadInput, match="`setup` needs `pnmp`"):
        check(setup="pnmp install", test="true")
    with pytest.raises(BadInput, match="`test` of task `a` needs `pytset`"):
        check(test="true", tasks=[{"id": "a", "brief": "a", "test": "pytset"}])
    with pytest.raises(BadInput, match=f"hides. Add {hidden.parent} to `sandbox.read`"):
        check(test=str(hidden))
    assert check(test=str(hidden), sandbox={"read": [str(hidden.parent)]}) == ""
    assert check(setup="cd .", test="made-by-setup") == ""


def test_a_script_that_is_not_committed_is_warned_of(check, repo):
    assert "./check.sh, which is not in the base commit" in check(test="./check.sh")
    repo.commit({"check.sh": ""})
    assert check(test="./check.sh") == ""


def test_a_space_that_the_shell_takes_for_a_letter_is_warned_of(check):
    deploy = {"name": "deploy", "run": "true", "undo": "true\u202f--undo"}

    assert "`test` holds an invisible special space (U+00A0)" in check(test="true\u00a0-q")
    assert "`setup` holds" in check(setup="cd .\u200b", test="true")
    assert "`test` of task `a` holds" in check(
        setup="cd .", test="true", tasks=[{"id": "a", "brief": "a", "test": "true\u00a0-q"}]
    )
    assert "`undo` of effect `deploy` holds" in check(
        test="true", deliver="merge", effects=[deploy]
    )
    assert check(test="true\t-q 'caf\u00e9'\n") == ""


def test_a_reload_may_not_make_a_cycle_with_a_task_that_was_added(sim):
    (driver,) = sim.start()
    pins = driver.run.pins
    with sim.write() as tx:
        tx.append("night", [TaskAdded(spec=TaskSettings(id="late", brief="late", after="job"))])
    circular = pins.settings.but(tasks=(TaskSettings(id="job", brief="job", after="late"),))

    with pytest.raises(BadInput, match="makes a cycle"), sim.write() as tx:
        reconfigure(tx, "night", Pinned(pins.but(settings=circular), []))


@pytest.mark.parametrize(
    ("fix_for", "output", "named"),
    [
        (fix_for_setup, "npm error code E401", "setup_secrets"),
        (fix_for_setup, "sh: 1: cmake: not found\n", "missing program"),
        (fix_for_tests, "ModuleNotFoundError: No module named 'yaml'", "missing package"),
        (fix_for_tests, "connect ECONNREFUSED 127.0.0.1:5432", "forward_ports"),
        (fix_for_tests, "Temporary failure in name resolution", "allow_hosts"),
        (fix_for_tests, "assert 1 == 2", "tests.junit"),
    ],
)
def test_the_fix_goes_by_what_the_command_printed(fix_for, output, named):
    assert named in fix_for(output, timed_out=False)
    assert "`timeouts." in fix_for(output, timed_out=True)


def test_sandbox_read_may_name_tmp_only_where_no_sandbox_has_its_own(check):
    with pytest.raises(BadInput, match="would cover the sandbox's own /tmp"):
        check(test="true", sandbox={"read": ["/tmp"]})
    assert "sandbox.read" not in check(test="true", sandbox={"kind": "none", "read": ["/tmp"]})
