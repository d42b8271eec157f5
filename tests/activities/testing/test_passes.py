"""A pass is evidence: tests ran, they ran on the change, and no failure was wrongly excused."""

import sys
from pathlib import Path

import pytest

from nightcrew.core.test_integrity.canary import broken
from nightcrew.core.test_integrity.layout import Layout
from nightcrew.core.test_integrity.named_failures import named_in
from nightcrew.core.test_integrity.summaries import read_summaries
from tests.support.model_server import SUBMIT, bash, call, plays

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
    ("tests", "ending"), [("", "but ran no test"), (SKIPS, "but skipped every test")]
)
def test_a_runner_that_ran_no_test_has_not_passed(inline, repo, tests, ending):
    repo.commit({"test_app.py": tests})
    task = inline.play(bash("echo 'def (' > new.py"), SUBMIT, GIVE_UP, test=f"{UNITTEST} || :")
    assert task["status"] == "shelved"
    assert f"`{UNITTEST} || :` exited with code 0, {ending}" in inline.told()


def test_doctor_gives_the_skips_and_refuses_a_runner_that_ran_nothing(scenario, repo, model):
    model.respond = lambda request: bash("echo ready")
    repo.commit({"test_skips.py": SKIPS})
    config = scenario.configure(test=f"{UNITTEST} || :")
    assert "skipped every test" in scenario.cli("doctor", "--config", config, code=1).stdout
    repo.commit({"test_app.py": CHECKS})
    said = scenario.cli("doctor", "--config", config).stdout
    assert "1 pass on main" in said and "1 skipped." in said


@pytest.mark.parametrize(
    ("output", "tally"),
    [
        ("s.\n" + "-" * 70 + "\nRan 1 test in 0.001s\n\nOK (skipped=1)", (0, 1, True)),
        ("Ran 3 tests in 0.001s\n\nFAILED (failures=1, skipped=1)", (2, 1, True)),
        ("==== 2 skipped, 1 warning in 0.01s ====", (0, 2, False)),
        ("3 tests collected in 0.01s", (0, 0, False)),
        ("\x1b[32m4 passed\x1b[0m, 1 xfailed in 61.20s (0:01:01)", (5, 0, True)),
        (
            "ok 1 - a # SKIP\n1..1\n# tests 1\n# pass 0\n# fail 0\n# cancelled 0\n# skipped 1",
            (0, 1, False),
        ),
        ("\u2139 pass 1\n\u2139 fail 1\n\u2139 cancelled 0\n\u2139 skipped 0", (2, 0, True)),
        ("Tests:       2 skipped, 2 total", (0, 2, False)),
        ("No tests found, exiting with code 0", (0, 0, False)),
        ("      Tests  1 passed | 2 skipped (3)", (1, 2, True)),
        ("  0 passing (1ms)\n  2 pending", (0, 2, False)),
        ("?   \tx/a\t[no test files]\nok  \tx/b\t0.1s [no tests to run]", (0, 0, False)),
        ("?   \tx/a\t[no test files]\nok  \tx/b\t(cached)", (0, 0, True)),
        ("test result: ok. 0 passed; 0 failed; 1 ignored; 0 measured", (0, 1, False)),
        ("test result: ok. 2 passed; 0 failed; 0 ignored\nRan 0 tests in 0s\n\nOK", (2, 0, True)),
        ("2 examples, 0 failures, 2 pending", (0, 2, False)),
        ("[INFO] Tests are skipped.", (0, 0, False)),
        ("[INFO] Tests run: 3, Failures: 0, Errors: 0, Skipped: 1", (2, 1, True)),
        ("No tests executed!", (0, 0, False)),
        ("All checks passed!\nadded 3 packages in 1.5s\n12 files checked in 0.31s", None),
    ],
)
def test_a_runners_summary_says_whether_tests_ran(output, tally):
    read = read_summaries(output)
    assert (read and (read.ran, read.skipped, read.any_ran)) == tally


@pytest.mark.parametrize(
    ("test", "change", "sign"),
    [
        ("{0} 2>&1 | tail", "def (", "the runner reports failures"),
        ("{0} test_app; {0} test_other", "VALUE = 0", "the runner reports failures"),
        ("{0} test_app 2>&1 | tail", "def (", "did not get as far as its summary"),
        ("{0} test_app | tail; {0} test_other", "VALUE = 2", None),
    ],
)
def test_failures_that_the_shell_hides_are_no_pass(inline, repo, test, change, sign):
    repo.commit({"test_app.py": CHECKS, "test_other.py": CHECKS.replace("app.VALUE", "1")})
    work = bash(f"echo '{change}' > app.py")
    task = inline.play(work, SUBMIT, GIVE_UP, test=test.format(UNITTEST))
    assert task["status"] == ("shelved" if sign else "done")
    assert not sign or sign in inline.told()


@pytest.mark.parametrize(
    ("output", "failed"),
    [
        ("1 failed, 2 passed in 0.10s", True),
        ("1 failed, 2 passed in 0.10s\n1 passed in 0.10s", False),
        ("2 passed, 1 xfailed in 0.10s", False),
        ("not ok 1 - a\n# pass 0\n# fail 1\n# cancelled 0\n# skipped 0", True),
        ("  2 passing (1ms)\n  1 failing", True),
        ("FAIL\tx/a\t0.1s", True),
        ("FAIL\tx/a\t0.1s\nok  \tx/b\t(cached)\nFAIL", True),
        ("reports 2 errors ... ok", False),
        ("test result: ok. 2 passed; 0 failed; 0 ignored", False),
    ],
)
def test_the_last_summary_says_whether_tests_failed(output, failed):
    assert read_summaries(output).ends_in_failure == failed


def test_a_user_who_wants_no_tests_is_told_that_none_ran(inline, repo):
    task = inline.play(bash("echo 1 > new.txt"), SUBMIT, test="true")
    assert (task["status"], task["flags"]) == ("done", [])
    assert "No tests were run" in inline.report() and "set no tests" in inline.told("reviewer")
    assert "No tests were run" in repo.git("log", "-1", "--format=%B", inline.branch())


SITE = "env/lib/site-packages"
COPIES = {
    "an installed copy": (f"mkdir -p {SITE}; cp src/app.py {SITE}", SITE, "tests import /"),
    "a build": ("mkdir -p out; sed s/1/2/ src/app.py > out/app.py", "out", "what `setup` made"),
}


@pytest.mark.parametrize("copy", COPIES)
def test_tests_that_run_a_copy_of_the_base_refuse_the_task_before_any_call(inline, repo, copy):
    install, folder, cause = COPIES[copy]
    repo.git("rm", "-q", "app.py")
    repo.commit({"src/app.py": "VALUE = 1\n", "test_app.py": CHECKS, "install.sh": install})
    replies = bash("echo 'def (' >> src/app.py"), SUBMIT, GIVE_UP
    task = inline.play(*replies, setup="sh install.sh", test=f"PYTHONPATH={folder} {UNITTEST}")
    assert task["status"] == "shelved" and cause in task["reason"]
    assert not inline.model.requests


def test_a_build_in_a_setup_that_cannot_run_twice_is_found(inline, repo):
    repo.commit({"main.c": "int main(void) { return 0; }\n"})
    task = inline.play(setup="mkdir build && cc -o build/check main.c", test="build/check")
    assert task["status"] == "shelved" and "what `setup` made" in task["reason"]


def test_a_setup_that_only_imports_untested_code_is_no_build(inline, repo):
    repo.commit({"test_app.py": CHECKS.replace("import app\n", "").replace("app.VALUE", "1")})
    work = bash("echo 'X = 1' >> app.py")
    task = inline.play(work, SUBMIT, setup="python3 -c 'import app'", test=UNITTEST)
    assert task["status"] == "done"


@pytest.mark.parametrize(
    ("folder", "more", "cause"),
    [
        (SITE, ":", f"{SITE}/lib.py"),
        (SITE, "echo 'X = 1' >> app.py", f"{SITE}/lib.py"),
        ("out", "echo 'X = 1' >> app.py", "with src/lib.py broken, until `setup` runs again"),
    ],
)
def test_a_change_to_the_one_package_that_is_a_copy_is_not_done(inline, repo, folder, more, cause):
    repo.commit({"src/lib.py": "", "test_app.py": f"import lib\n{CHECKS}"})
    setup, test = f"mkdir -p {folder}; cp src/lib.py {folder}", f"PYTHONPATH={folder} {UNITTEST}"
    task = inline.play(bash(f"echo 'def (' > src/lib.py; {more}"), SUBMIT, setup=setup, test=test)
    assert task["status"] == "shelved" and cause in task["reason"]


def test_a_script_is_broken_before_it_exits():
    script = broken("cli.js", b"greet()\nprocess.exit(0)\n")
    assert script == b'greet()\nthrow new Error("nightcrew canary");\nprocess.exit(0)\n'


@pytest.mark.parametrize(
    ("command", "goes_on"),
    [
        ("export CI=1 && make build && make check", False),
        ("make check && ruff check", True),
        ("cd api || exit; make check && ruff check", True),
    ],
)
def test_a_step_that_prepares_is_not_taken_for_the_runner(command, goes_on):
    assert Layout(command).goes_on_after("junit.xml") == goes_on


@pytest.mark.parametrize(("file", "flagged"), [("app.py", False), ("tool.py", True)])
def test_code_that_no_test_runs_is_flagged(inline, repo, file, flagged):
    repo.commit({"tool.py": "", "test_app.py": CHECKS})
    task = inline.play(bash(f"echo 'X = 2' >> {file}"), SUBMIT, test=UNITTEST)
    flag = "No test runs its code: they pass even with tool.py broken."
    assert (task["status"], task["flags"]) == ("done", [flag] * flagged)
    assert ("No test runs the changed code" in inline.told("reviewer")) == flagged


KNOWN = """import random, app
def test_good(): assert app.VALUE
def test_add(): assert app.VALUE == 5
def test_dice(): assert random.random() < 0
"""


@pytest.mark.parametrize(
    ("brief", "change", "ending"),
    [
        ("test_add fails. Make it pass.", "X = 1", "which the brief names: test_app::test_add"),
        ("Add X.", "VALUE = 2", "in another way than on the base: test_app::test_add:"),
        ("Add X.", "X = 1", None),
    ],
)
def test_a_known_failure_is_excused_only_if_it_is_unnamed_and_unchanged(
    inline, repo, model, brief, change, ending
):
    repo.commit({"test_app.py": KNOWN})
    model.respond = plays(bash(f"echo '{change}' >> app.py"), SUBMIT, GIVE_UP)
    (task,) = inline.run(tasks=[{"id": "job", "brief": brief}], **PYTEST)["tasks"]
    assert task["status"] == ("shelved" if ending else "done")
    assert not ending or ending in inline.told()


@pytest.mark.parametrize("more", ["-x", "&& python3 -m py_compile new.py"])
def test_a_known_failure_that_keeps_checks_from_running_is_not_excused(inline, repo, more):
    repo.commit({"test_app.py": KNOWN})
    settings = PYTEST | {"test": f"{PYTEST['test']} {more}"}
    task = inline.play(bash("echo 'def (' > new.py"), SUBMIT, GIVE_UP, **settings)
    assert task["status"] == "shelved" and "kept the rest of it from running" in inline.told()


@pytest.mark.parametrize(
    ("brief", "named"),
    [
        ("Look at test_add.", [0]),
        ("tests/test_math.py is red.", [0, 1]),
        ("tests/test_math.py::test_sub fails.", [1]),
        ("Add a test to tests/test_math.py, and see that it passes. Mend test_addition.", []),
        ('"parses empty input" broke last week', [2]),
        ("Get parser.test.js passing.", [2, 3]),
        ("Make sure that it works.", []),
        ("Fix test_math.py.", [0, 1]),
        ("Add what is missing so that test_math.py passes.", [0, 1]),
        ("Make the failing tests pass.", [0, 1, 2, 3]),
        ("Fix the failing test test_sub.", [1]),
        ("Write a failing test. All tests pass.", []),
        ("my_pkg/core.py fails on empty input.", []),
        ("Add X. Ignore test_add: it needs the network. test_sub is unrelated.", []),
    ],
)
def test_a_brief_names_a_test_by_its_name_or_its_file(brief, named):
    tests = ["tests.test_math::test_add[1]", "my_pkg.tests.test_math::test_sub"]
    tests += ["src/parser.test.js::parses empty input", "src/parser.test.js::works"]
    assert named_in(brief, tests) == [tests[n] for n in named]
