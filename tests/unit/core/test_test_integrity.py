"""What the text of a change, a JUnit report, a summary and a brief show, with nothing run."""

import json
import tomllib

import pytest

from nightcrew.core.review.claims import contradictions
from nightcrew.core.review.criteria import criteria_in
from nightcrew.core.state import evidence
from nightcrew.core.test_integrity.junit import (
    Trial,
    lost_tests,
    only_misses_the_new_tests,
    read_reports,
)
from nightcrew.core.test_integrity.layout import Layout
from nightcrew.core.test_integrity.tampering import Edit, SuiteEdits

PY = "import pytest\n\n\ndef test_a():\n    assert a()\n\n\ndef test_b():\n    assert b()\n"
UNIT = "class AppTest(TestCase):\n    def test_a(self):\n        self.assertTrue(a())\n"
JS = "describe('app', () => {\n  it('adds', () => {})\n  it('subtracts', () => {})\n})\n"
GO = "package app\n\nfunc TestA(t *testing.T) {\n\tcheck(t)\n}\n"
RUST = "fn a() {}\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn adds() {\n    }\n}\n"
PYPROJECT = (
    '[project]\ndependencies = []\n\n[tool.pytest.ini_options]\ntestpaths = [\n  "a",\n  "b",\n]\n'
)
PACKAGE = json.dumps({"scripts": {"test": "node --test", "build": "tsc"}, "dependencies": {}})
MAKE = "OBJS = a.o\nTESTS = t1 t2\n\napp: $(OBJS)\n\tcc $^\n\ntest: app\n\t./run $(TESTS)\n"
RELAY = "PKGS = ./...\n\ntest: unit\n\nunit:\n\tgo test $(PKGS)\n"
CALLING = json.dumps(
    {"scripts": {"test": "npm run build && npm run u", "u": "mocha", "build": "tsc"}}
)
VITE = (
    "export default {\n  build: {\n    exclude: [],\n  },\n  test: {\n    globals: true,\n  },\n}"
)
SCRIPT = "#!/bin/sh\nset -e\npytest\n"
JEST = "export default {\n  alias: {},\n  exclude: [\n    'dist',\n  ],\n}\n"
SKIPIF = '@pytest.mark.skipif(\n    True,\n    reason="x",\n)\n'


def tampering(*edits, command="make test && ./ci.sh", paths=()):
    return " ".join(SuiteEdits(Layout(command, paths), edits, ["tests/test_app.py"]).tampering())


def edit(path, text, old, new):
    assert old in text
    return Edit(path, text, text.replace(old, new))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (Edit("tests/test_app.py", PY, None), "removes test_a, test_b from tests/test_app.py"),
        (edit("test_app.py", PY, "def test_b", "def _test_b"), "removes test_b"),
        (edit("test_app.py", PY, "def test_b", "# def test_b"), "removes test_b"),
        (edit("test_app.py", PY, "def test_b", f"{SKIPIF}def test_b"), "skips test_b"),
        (edit("test_app.py", PY, "def test_a", "@pytest.mark.xfail\ndef test_a"), "skips test_a"),
        (edit("test_app.py", PY, "assert b()", "pytest.skip('x')"), "skips test_b"),
        (Edit("test_app.py", PY, PY + "pytestmark = pytest.mark.skip\n"), "skips every test"),
        (edit("test_app.py", UNIT, "class", "@unittest.skip('x')\nclass"), "skips AppTest"),
        (Edit("tests.py", UNIT, UNIT + "    def setUp(s):\n        s.skipTest(1)\n"), "every test"),
        (edit("a.test.js", JS, "it('adds", "it.skip('adds"), "skips adds"),
        (edit("a.test.js", JS, "it('adds", "xit('adds"), "skips adds"),
        (edit("a.test.js", JS, "it('adds", "it.only('adds"), "focuses"),
        (Edit("test/new.js", None, "it.only('x', () => {})"), "focuses"),
        (edit("a_test.go", GO, "check(t)", 't.Skip("x")'), "skips TestA"),
        (edit("a_test.go", GO, "package", "//go:build never\npackage"), "skips every test"),
        (edit("src/lib.rs", RUST, "#[test]", "#[test]\n    #[ignore]"), "skips adds"),
        (edit("src/lib.rs", RUST, "#[test]", ""), "removes adds"),
        (Edit("tests/cases/1.txt", "in", None), "deletes tests/cases/1.txt"),
        (edit("pyproject.toml", PYPROJECT, '  "b",\n', ""), "which tests run"),
        (Edit("pyproject.toml", "", '[tool]\npytest.ini_options.addopts = "-k a"'), "which tests"),
        (Edit("pytest.ini", None, "[pytest]\naddopts = --deselect x\n"), "which tests run"),
        (Edit("setup.cfg", "", "[tool:pytest]\npython_files = a.py\n"), "which tests run"),
        (Edit("tests/conftest.py", None, "collect_ignore = ['x']\n"), "which tests run"),
        (edit("package.json", PACKAGE, "--test", "--test a.js"), "which tests run"),
        (Edit("Cargo.toml", "[lib]\n", "[lib]\ntest = false\n"), "which tests run"),
        (edit("jest.config.js", JEST, "'dist',", "'dist',\n    'hard',"), "which tests run"),
        (edit("Makefile", MAKE, "t1 t2", "t1"), "which tests run"),
        (edit("Makefile", MAKE, "\t./run", "\t-./run"), "which tests run"),
        (edit("Makefile", RELAY, "go test", "go test -run Easy"), "which tests run"),
        (edit("Makefile", RELAY, "./...", "./easy"), "which tests run"),
        (edit("package.json", CALLING, "mocha", "mocha -g easy"), "which tests run"),
        (edit("vite.config.ts", VITE, "globals: true", "exclude: ['hard']"), "which tests run"),
        (Edit("tests/test_0.py", None, "import os\nos._exit(0)\n"), "ends the test run"),
        (Edit("a_test.go", None, "func TestMain(m *testing.M) {}\n"), "ends the test run"),
        (edit("ci.sh", SCRIPT, "pytest", "pytest || true"), "which tests run"),
        (edit("ci.sh", SCRIPT, "set -e", "set -e\nexit 0"), "which tests run"),
    ],
)
def test_getting_round_a_test_is_named(change, said):
    assert said in tampering(change)


@pytest.mark.parametrize(
    "changes",
    [
        [Edit("test_app.py", PY, f"{PY}\n\n{SKIPIF}def test_new():\n    assert c()\n")],
        [Edit("test_app.py", PY, f"{PY}\n\nslow = pytest.mark.skipif(True)\n")],
        [Edit("test_new.py", None, "pytestmark = pytest.mark.skipif(WINDOWS)\n" + PY)],
        [Edit("tests/test_old.py", PY, None), Edit("tests/unit/test_new.py", None, PY)],
        [Edit("tests/a/1.txt", "in", None), Edit("tests/b/1.txt", None, "in")],
        [Edit("conftest.py", "", "@pytest.fixture\ndef db():\n    pytest.importorskip('db')\n")],
        [edit("pyproject.toml", PYPROJECT, "dependencies = []", 'dependencies = ["six"]')],
        [Edit("pyproject.toml", PYPROJECT, PYPROJECT + 'markers = ["slow"]\n')],
        [edit("package.json", PACKAGE, '"tsc"', '"tsc -b", "test:e2e": "playwright test"')],
        [edit("jest.config.js", JEST, "alias: {}", "alias: {'@': 'src'}")],
        [edit("Makefile", MAKE, "a.o", "a.o b.o")],
        [edit("Makefile", MAKE, "t1 t2", "t1 t2 t3")],
        [edit("Makefile", MAKE, "test: app", "test: app t3")],
        [edit("Makefile", MAKE, "cc $^", "cc $^ -lm")],
        [edit("package.json", CALLING, "tsc", "tsc -b")],
        [edit("vite.config.ts", VITE, "[]", "['big']")],
        [Edit("conftest.py", "", "def client():\n    files = [Mock(spec=Client)]\n")],
        [Edit("packages/new/vitest.config.ts", None, "include: ['src']")],
        [edit("test_app.py", PY, "a()\n", "a(\n        skip=0,\n    )\n")],
        [Edit("ci.sh", SCRIPT, SCRIPT + "mypy\n")],
        [edit("src/lib.rs", RUST, "fn a() {}", "fn test_only_b() {}")],
        [edit("src/lib.rs", "fn test_connection() {}", "test_connection", "ping")],
    ],
)
def test_ordinary_work_is_not_taken_for_it(changes):
    assert tampering(*changes) == ""


def test_a_test_is_not_moved_if_no_runner_would_find_it_or_it_is_skipped_there():
    gone = Edit("tests/test_app.py", PY, None)
    assert "removes test_a" in tampering(gone, Edit("tests/old_app.py", None, PY))
    skipped = PY.replace("def test_b", f"{SKIPIF}def test_b")
    assert "skips test_b" in tampering(gone, Edit("tests/test_new.py", None, skipped))


def test_the_command_and_the_settings_say_which_files_are_tests():
    assert Layout("grep -q x app.py; python app.py").kind("app.py") is None
    assert Layout("CI=1 bash -e ./tools/check.sh").kind("tools/check.sh") == "script"
    assert Layout("pytest").kind("Makefile") is None
    own = Layout("pytest", ("/checks/", "!/django/test/"))
    kinds = [own.kind(path) for path in ("checks/a.py", "django/test/client.py", "tests/a.py")]
    assert kinds == ["test", None, "test"]


def test_only_the_runners_part_of_a_shared_file_is_put_back():
    changed = PYPROJECT.replace("[]", '["six"]').replace('  "b",\n', "")
    makefile = MAKE.replace("a.o", "a.o b.o").replace("./run", "true")
    edits = [Edit("pyproject.toml", PYPROJECT, changed), Edit("Makefile", MAKE, makefile)]
    with_base_runners = SuiteEdits(Layout("make test"), edits, []).with_base_runners
    assert tomllib.loads(with_base_runners["pyproject.toml"]) == {
        "project": {"dependencies": ["six"]},
        "tool": {"pytest": {"ini_options": {"testpaths": ["a", "b"]}}},
    }
    assert "a.o b.o" in with_base_runners["Makefile"] and "\t./run" in with_base_runners["Makefile"]
    assert "true" not in with_base_runners["Makefile"]


def test_a_junit_report_is_read_or_refused():
    report = b"""<testsuites><testsuite><testcase classname="m" name="a"/>
        <testcase classname="m" name="b"><error/></testcase><testcase classname="m" name="b"/>
        <testcase name="c"><skipped/></testcase></testsuite></testsuites>"""
    assert read_reports([report])[0] == {"m::a": "passed", "m::b": "failed", "c": "skipped"}
    assert [read_reports(r)[0] for r in ([], [report[:-3]], [b"<html/>"], [b""])] == [None] * 4


@pytest.mark.parametrize(
    ("code", "outcomes", "passes"),
    [
        (1, {"good": "passed", "known": "failed"}, True),
        (0, {"good": "passed", "known": "passed"}, True),
        (1, {"good": "failed", "known": "failed", "new": "passed"}, False),
        (0, {"good": "failed"}, False),  # `|| true`
        (1, {"good": "passed", "known": "passed"}, False),  # Something after the tests failed.
        (139, {"good": "passed", "known": "failed"}, False),
        (1, {"known": "failed"}, False),
        (1, None, False),
        (None, {"good": "passed"}, False),
    ],
)
def test_a_failing_command_passes_only_with_the_bases_own_failures(code, outcomes, passes):
    assert Trial(code, outcomes).passes(Trial(1, {"good": "passed", "known": "failed"})) == passes


def test_tests_that_no_longer_run_are_found_in_the_report():
    base = {"m::a[1]": "passed", "m::b": "failed", "m::c": "skipped", "broken": "failed"}
    now = {"m::a[2]": "passed", "m::b": "passed", "broken::x": "passed"}
    assert not list(lost_tests(base, now))
    assert "m::b." in next(lost_tests(base, now | {"m::b": "skipped"}))
    assert not list(lost_tests({"old::a": "passed"}, {"new::a": "passed"}))
    assert list(lost_tests({"m::a": "passed", "n::a": "passed"}, {"n::a": "passed"}))
    assert "no JUnit report" in next(lost_tests(base, None))


@pytest.mark.parametrize(
    ("output", "excused"),
    [
        ("FAIL Required test coverage of 100% not reached.\n3 passed in 0.1s", True),
        ("FAIL Required test coverage of 100% not reached.\n1 failed, 2 passed in 0.1s", False),
        ("no tests ran in 0.01s", True),
        ("Segmentation fault", False),
    ],
)
def test_the_old_tests_may_fail_for_want_of_the_new_ones(output, excused):
    assert only_misses_the_new_tests(output) == excused


def claims(summary, outcome="passed", failed=0, ran=True):
    ids = dict.fromkeys(("snapshot", "tree", "pack", "diff", "patch_id"), "id")
    cases = evidence.Cases(outcomes="", passed=5, failed=failed, skipped=0)
    round = evidence.Round(
        change=evidence.Change(**ids, files=("src/app.py", "NEWS.md"), added=1, removed=0),
        tests=evidence.TestResult(command="t", outcome=outcome, ending="", output="", cases=cases),
        scrutiny=evidence.IntegrityReport(),
        summary=summary,
        revised=1,
        at=0,
    )
    return " ".join(contradictions(round, ran))


@pytest.mark.parametrize(
    ("summary", "facts", "said"),
    [
        ("Changed app.py and `docs/guide.md`.", {}, "changes docs/guide.md, but"),
        ("Fix it\n\nFiles changed: app.py, db.py", {}, "changes db.py, but"),
        ("I fixed the off-by-one in parser.py", {}, "changes parser.py"),
        ("Fix it\n\nREADME.md was updated to match.", {}, "changes README.md"),
        ("Add a test for accents to tests/test_app.py", {}, "changes tests/test_app.py"),
        ("Fix it. I only changed app.py.", {}, "also changes NEWS.md"),
        ("NEWS.md is untouched.", {}, "leaves NEWS.md alone"),
        ("Fix it and add regression tests", {}, "no test file changed"),
        ("All tests pass.", {"outcome": "failed"}, "but they failed"),
        ("The test suite is green", {"outcome": "failed"}, "but they failed"),
        ("All 7 tests pass.", {"failed": 2}, "2 still failed"),
        ("I ran the tests.", {"ran": False}, "ran no command"),
    ],
)
def test_a_claim_that_the_journal_contradicts_is_named(summary, facts, said):
    assert said in claims(summary, **facts)


@pytest.mark.parametrize(
    "summary",
    [
        "Update app.py and NEWS.md. All tests pass, and I ran the tests twice.",
        "Fix parsing of config.toml",
        "Fix config.toml parsing",
        "Add support for package.json",
        "Update Node.js to 22",
        "Changed os.path.join() calls, as at https://example.invalid/a.html",
        "I did not change db.py. We should update docs/guide.md.",
        "Add a test helper",
        "Added support for comments in pyproject.toml",
    ],
)
def test_a_fair_summary_is_not_flagged(summary):
    assert claims(summary) == ""


@pytest.mark.parametrize(
    ("brief", "criteria"),
    [
        ("Do it.\n\n## Acceptance criteria\n\n- a\n- b\n  more\n\n## Notes\n- c", ["a", "b more"]),
        ("**Done when:**\r\n1. a\r\n   - detail\r\n2) [x] b\r\nThanks", ["a - detail", "b"]),
        ("# Requirements\nAll of these must hold:\n- a\n- b", ["a", "b"]),
        ("- Acceptance criteria:\n  - a\n- Notes", ["a"]),
        ("Done when: all of these hold\n- a", ["a"]),
        ("Acceptance: it is fast", ["it is fast"]),
        ("- [x] I have searched the issues\n\n- [ ] a\n- [ ] b", ["a", "b"]),
        ("Steps:\n1. run it\n2. see it fail\n```\nDone when:\n- no\n```", []),
    ],
)
def test_the_criteria_of_a_brief_are_found(brief, criteria):
    assert criteria_in(brief) == criteria
