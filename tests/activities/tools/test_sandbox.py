"""What the sandbox's settings give to `setup`, the coder and the tests."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.cli import Repo, Scenario
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.postgres import postgres, postgres_programs

PRIVATE = "the user's private note"

PYTHON = Path(sys.base_prefix, "bin/python3")

PATH = f"{PYTHON.parent}{os.pathsep}{os.environ['PATH']}"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("kind", ["bubblewrap", "srt", "none"])
@pytest.mark.slow
def test_a_virtualenv_made_by_setup_runs_the_code_of_each_copy(scenario, model, kind):
    setup = """
        python3 -m venv --without-pip env
        echo $PWD > $(echo env/lib/*/site-packages)/project.pth
        printf '#!%s -I\\nimport app; print("value", app.VALUE)' $PWD/env/bin/python > env/bin/value
        chmod +x env/bin/value
    """
    command = "echo 'VALUE = 22' > app.py; env/bin/value"
    model.respond = plays(bash(command), SUBMIT)
    test = "env/bin/value | grep 'value 22'"
    scenario.run(setup=setup, test=test, sandbox={"kind": kind}, env={"PATH": PATH})
    assert model.of("coder")[1].results[0] == "value 22"
    assert scenario.repo.files(scenario.branch()) == ["app.py"]


def test_failures_name_files_by_paths_that_the_coder_can_use(scenario, model):
    model.respond = plays(bash("touch bad"), SUBMIT, bash("mv bad good"), SUBMIT)

    scenario.run(test='! ls "$PWD/bad" | sed "s/^/wrong: /" | grep .', sandbox={"kind": "srt"})

    assert "wrong: bad" in model.of("coder")[2].text


def test_sandbox_read_and_env_reach_the_coder_and_the_tests(scenario, model, tmp_path):
    data = write(tmp_path / "data/table", "rows\n")
    write(tmp_path / "beside", PRIVATE)
    command = f"cat $DATA > copy; echo $LEVEL >> copy; echo x > $DATA; cat {tmp_path}/beside"
    model.respond = plays(bash(command), SUBMIT)
    sandbox = {"read": ["data"], "env": {"DATA": str(data), "LEVEL": 3}}
    scenario.run(test="grep rows $DATA", sandbox=sandbox)
    [result] = model.of("coder")[1].results
    assert "Read-only file system" in result
    assert "beside: No such file" in result
    assert (scenario.delivered("copy"), data.read_text()) == ("rows\n3\n", "rows\n")


@pytest.mark.linux
def test_a_bare_command_finds_the_projects_own_tools_first(scenario, model):
    model.respond = plays(bash("command -v python3 > found.txt"), SUBMIT)

    scenario.run(setup="python3 -m venv --without-pip .venv")

    assert scenario.delivered("found.txt") == "/workspace/.venv/bin/python3\n"


def test_a_repository_whose_tests_need_postgres_is_worked_to_done(cli, model, tmp_path):
    check = """
        . ./.env.test
        psql -qAt -v ON_ERROR_STOP=1 -f schema.sql -f total.sql "$DATABASE_URL" | grep -x 12
    """
    schema = "create temp table sale (n int); insert into sale values (5), (5), (2);\n"
    files = {"check.sh": check, "schema.sql": schema}
    repo = Repo(tmp_path / "shop", files | {"total.sql": "select sum(distinct n) from sale;\n"})
    scenario, programs, password = (
        Scenario(cli, repo, model),
        postgres_programs(),
        "made-up-4-tests",
    )
    look = ". ./.env.test; echo $DATABASE_URL; psql -qAt -f schema.sql -f total.sql $DATABASE_URL"
    model.respond = plays(bash(look), bash("sed -i 's/distinct //' total.sql"), SUBMIT)

    with postgres(programs, password) as port:
        url = f"postgresql://tester:{password}@localhost:{port}/postgres"
        (repo.path / ".env.test").write_text(f"DATABASE_URL={url}\n")
        status = scenario.run(
            test="sh check.sh",
            sandbox={
                "forward_ports": [port],
                "copy_files": [".env.test"],
                "read": [str(programs.parent)],
            },
            env={"PATH": f"{programs}{os.pathsep}{PATH}"},
        )

    assert status["tasks"][0]["status"] == "done"
    shown = url.replace(password, "[redacted:DATABASE_URL]")
    assert model.of("coder")[1].results[0] == f"{shown}\n7"
    assert repo.git("diff", "--name-only", "main", scenario.branch()) == "total.sql\n"
    assert not any(password in request.text for request in model.requests)


INSTALL = "mkdir -p .venv; cp requirements.txt .venv/installed"


def test_a_manifest_that_cannot_be_installed_goes_back_to_the_coder(scenario, repo, model):
    repo.commit({"requirements.txt": "one\n"})
    setup = f"! grep missing requirements.txt | tr a-z A-Z | grep . || exit 1; {INSTALL}"
    bad, good = (bash(f"echo {name} > requirements.txt") for name in ("missing", "two"))
    model.respond = plays(bad, SUBMIT, good, SUBMIT)
    scenario.run(setup=setup, test="cmp requirements.txt .venv/installed")
    assert "MISSING" in model.of("coder")[2].text
    assert "sandbox.allow_hosts, which lists none" in model.of("coder")[2].text
    assert scenario.delivered("requirements.txt") == "two\n"
