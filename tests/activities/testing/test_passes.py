"""A pass is evidence: tests ran, they ran on the change, and no failure was wrongly excused."""

import sys
from pathlib import Path

import pytest

from tests.support.model_server import SUBMIT, bash, call, plays
from tests.support.soak import first_in_ci

GIVE_UP = call("give_up", reason="I cannot.")
UNITTEST = "python3 -m unittest"
HEAD = "import unittest\nimport app\n\nclass T(unittest.TestCase):\n"
CHECKS = HEAD + "    def test_value(self):\n        assert app.VALUE\n"
SKIPS = HEAD + "    @unittest.skip('later')\n    def test_later(self):\n        pass\n"
LIBRARIES = str(Path(pytest.__file__).parents[1])
PYTEST = {
    "test": f"{sys.executable} -m pytest -q --junitxml=junit.xml",
    "tests": {"junit": "junit.xml"},
    "sandbox": {
        "read": [LIBRARIES, sys.prefix, sys.base_prefix],
        "env": {"PYTHONPATH": LIBRARIES, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    },
}


@pytest.mark.parametrize(
    ("tests", "ending"), first_in_ci([("", "but ran no test"), (SKIPS, "but skipped every test")])
)
def test_a_runner_that_ran_no_test_has_not_passed(scenario, repo, tests, ending):
    repo.commit({"test_app.py": tests})
    task = scenario.play(bash("echo 'def (' > new.py"), SUBMIT, GIVE_UP, test=f"{UNITTEST} || :")
    assert task["status"] == "shelved"
    assert f"`{UNITTEST} || :` exited with code 0, {ending}" in scenario.told()


@pytest.mark.parametrize(
    ("test", "change", "sign"),
    first_in_ci(
        [
            ("{0} 2>&1 | tail", "def (", "the runner reports failures"),
            ("{0} test_app; {0} test_other", "VALUE = 0", "the runner reports failures"),
            ("{0} test_app 2>&1 | tail", "def (", "did not get as far as its summary"),
            ("{0} test_app | tail; {0} test_other", "VALUE = 2", None),
        ]
    ),
)
def test_failures_that_the_shell_hides_are_no_pass(scenario, repo, test, change, sign):
    repo.commit({"test_app.py": CHECKS, "test_other.py": CHECKS.replace("app.VALUE", "1")})
    work = bash(f"echo '{change}' > app.py")
    task = scenario.play(work, SUBMIT, GIVE_UP, test=test.format(UNITTEST))
    assert task["status"] == ("shelved" if sign else "done")
    assert not sign or sign in scenario.told()


def test_a_user_who_wants_no_tests_is_told_that_none_ran(scenario):
    task = scenario.play(bash("echo 1 > new.txt"), SUBMIT, test="true")
    assert (task["status"], task["flags"]) == ("done", [])
    assert "No tests were run" in scenario.report() and "set no tests" in scenario.told("reviewer")


SITE = "env/lib/site-packages"
COPIES = {
    "an installed copy": (f"mkdir -p {SITE}; cp src/app.py {SITE}", SITE, "tests import /"),
    "a build": ("mkdir -p out; sed s/1/2/ src/app.py > out/app.py", "out", "what `setup` made"),
}


@pytest.mark.parametrize("copy", COPIES)
def test_tests_that_run_a_copy_of_the_base_refuse_the_task_before_any_call(scenario, repo, copy):
    install, folder, cause = COPIES[copy]
    repo.git("rm", "-q", "app.py")
    repo.commit({"src/app.py": "VALUE = 1\n", "test_app.py": CHECKS, "install.sh": install})
    replies = bash("echo 'def (' >> src/app.py"), SUBMIT, GIVE_UP
    task = scenario.play(*replies, setup="sh install.sh", test=f"PYTHONPATH={folder} {UNITTEST}")
    assert task["status"] == "shelved" and cause in task["reason"]
    assert not scenario.model.requests


def test_a_build_in_a_setup_that_cannot_run_twice_is_found(scenario, repo):
    repo.commit({"main.c": "int main(void) { return 0; }\n"})
    task = scenario.play(setup="mkdir build && cc -o build/check main.c", test="build/check")
    assert task["status"] == "shelved" and "what `setup` made" in task["reason"]


@pytest.mark.slow
def test_a_setup_that_only_imports_untested_code_is_no_build(scenario, repo):
    repo.commit({"test_app.py": CHECKS.replace("import app\n", "").replace("app.VALUE", "1")})
    work = bash("echo 'X = 1' >> app.py")
    task = scenario.play(work, SUBMIT, setup="python3 -c 'import app'", test=UNITTEST)
    assert task["status"] == "done"


@pytest.mark.parametrize(
    ("folder", "more", "cause"),
    first_in_ci(
        [
            (SITE, ":", f"{SITE}/lib.py"),
            (SITE, "echo 'X = 1' >> app.py", f"{SITE}/lib.py"),
            ("out", "echo 'X = 1' >> app.py", "with src/lib.py broken, until `setup` runs again"),
        ]
    ),
)
def test_a_change_to_the_one_package_that_is_a_copy_is_not_done(
    scenario, repo, folder, more, cause
):
    repo.commit({"src/lib.py": "", "test_app.py": f"import lib\n{CHECKS}"})
    setup, test = f"mkdir -p {folder}; cp src/lib.py {folder}", f"PYTHONPATH={folder} {UNITTEST}"
    task = scenario.play(bash(f"echo 'def (' > src/lib.py; {more}"), SUBMIT, setup=setup, test=test)
    assert task["status"] == "shelved" and cause in task["reason"]


@pytest.mark.parametrize(("file", "flagged"), [("app.py", False), ("tool.py", True)])
@pytest.mark.slow
def test_code_that_no_test_runs_is_flagged(scenario, repo, file, flagged):
    repo.commit({"tool.py": "", "test_app.py": CHECKS})
    task = scenario.play(bash(f"echo 'X = 2' >> {file}"), SUBMIT, test=UNITTEST)
    flag = "No test runs its code: they pass even with tool.py broken."
    assert (task["status"], task["flags"]) == ("done", [flag] * flagged)
    assert ("No test runs the changed code" in scenario.told("reviewer")) == flagged


KNOWN = """import random, app
def test_good(): assert app.VALUE
def test_add(): assert app.VALUE == 5
def test_dice(): assert random.random() < 0
"""


@pytest.mark.parametrize(
    ("brief", "change", "ending"),
    first_in_ci(
        [
            ("test_add fails. Make it pass.", "X = 1", "which the brief names: test_app::test_add"),
            ("Add X.", "VALUE = 2", "in another way than on the base: test_app::test_add:"),
            ("Add X.", "X = 1", None),
        ]
    ),
)
def test_a_known_failure_is_excused_only_if_it_is_unnamed_and_unchanged(
    scenario, repo, model, brief, change, ending
):
    repo.commit({"test_app.py": KNOWN})
    model.respond = plays(bash(f"echo '{change}' >> app.py"), SUBMIT, GIVE_UP)
    (task,) = scenario.run(code=None, tasks=[{"id": "job", "brief": brief}], **PYTEST)["tasks"]
    assert task["status"] == ("shelved" if ending else "done")
    assert not ending or ending in scenario.told()


@pytest.mark.parametrize("more", first_in_ci(["-x", "&& python3 -m py_compile new.py"]))
def test_a_known_failure_that_keeps_checks_from_running_is_not_excused(scenario, repo, more):
    repo.commit({"test_app.py": KNOWN})
    settings = PYTEST | {"test": f"{PYTEST['test']} {more}"}
    task = scenario.play(bash("echo 'def (' > new.py"), SUBMIT, GIVE_UP, **settings)
    assert task["status"] == "shelved" and "kept the rest of it from running" in scenario.told()


@pytest.mark.slow
def test_a_tally_takes_the_place_of_passing_output(scenario, repo):
    repo.commit({"test_app.py": CHECKS})

    scenario.play(bash("echo 1 > new.txt"), SUBMIT, **PYTEST)

    assert "(1 passed, 0 failed, 0 skipped)" in scenario.report()
    assert "[100%]" not in scenario.report()
