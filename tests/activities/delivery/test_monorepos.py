"""A project in a subfolder of its repository."""

from tests.support.model_server import SUBMIT, bash, call, plays


def test_the_commands_run_beside_the_settings_file(scenario, repo, model):
    check = "test -e made && tool && cp report.xml junit.xml"
    report = '<testsuite><testcase name="a"/></testsuite>'
    repo.commit({"svc/api/check.sh": check, "svc/api/report.xml": report})
    scenario.config = repo.path / "svc/api/nightcrew.toml"
    del scenario.settings["repo"]
    model.respond = plays(bash("date > svc/api/new.txt"), SUBMIT, call("give_up", reason="No."))
    setup = "touch made; mkdir -p .venv/bin; ln -s /bin/true .venv/bin/tool"
    (task,) = scenario.run(setup=setup, test="sh check.sh", tests={"junit": "junit.xml"})["tasks"]
    assert (task["status"], task["flags"]) == ("done", [])
    assert "cd svc/api" in scenario.told()
    assert repo.git("diff", "--name-only", "main", scenario.branch()) == "svc/api/new.txt\n"


def test_a_reload_that_names_another_folder_moves_the_commands_there(scenario, repo):
    repo.commit({"ops/README": "\n", "check.sh": "true\n"})
    settings = {"repo": f"{repo.path}/ops", "setup": "sh check.sh"}
    assert scenario.play(bash("date > new.txt"), SUBMIT, **settings)["status"] == "shelved"
    scenario.configure(repo=str(repo.path))
    scenario.cli("retry", scenario.id, "job", "--reload-config")
    assert scenario.wait()["tasks"][0]["status"] == "done"


def test_a_script_beside_the_settings_file_is_guarded_as_a_test(scenario, repo):
    repo.commit({"svc/check.sh": "grep -q 2 value\n", "svc/value": "1\n"})
    scenario.play(
        bash("echo : > svc/check.sh"), SUBMIT, repo=f"{repo.path}/svc", test="sh check.sh"
    )
    assert scenario.status()["requests"][0]["kind"] == "tests"


def test_init_sets_up_the_nearest_project(cli, repo):
    package = '{"scripts": {"test": "node --test"}}'
    repo.commit({"go.mod": "module x\n", "svc/web/package.json": package, "svc/web/src/a.js": ""})
    web = cli.json("init", cwd=repo.path / "svc/web/src")
    assert (web["path"], web["tool"]) == (f"{repo.path}/svc/web/nightcrew.toml", "npm")
    assert cli.json("init", cwd=repo.path / "svc")["path"] == f"{repo.path}/nightcrew.toml"
