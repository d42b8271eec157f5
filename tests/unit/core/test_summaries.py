"""What a test runner's output and a brief say about which tests ran and failed."""

import pytest

from nightcrew.core.test_integrity.canary import broken
from nightcrew.core.test_integrity.layout import Layout
from nightcrew.core.test_integrity.named_failures import named_in
from nightcrew.core.test_integrity.summaries import read_summaries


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
