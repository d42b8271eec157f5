"""What the reviewer is shown of a change: whole functions, and the telling lines of test runs."""

import difflib
import subprocess

import pytest

from nightcrew.core.review.hunks import widened
from nightcrew.core.test_integrity.assertions import changed_assertions
from nightcrew.core.test_integrity.excerpts import failures_in, summary_of
from nightcrew.core.test_integrity.layout import Layout
from nightcrew.core.test_integrity.tampering import Edit, SuiteEdits

PAD = "        step()\n" * 5
BODY = f"{PAD}\n# note\n        old()\n{PAD}"


def diff(before, name="f.py"):
    sides = (text.splitlines(keepends=True) for text in (before, before.replace("old(", "new(")))
    lines = difflib.unified_diff(*sides, f"a/{name}", f"b/{name}", n=10**6)
    return widened(f"diff --git a/{name} b/{name}\nindex 1..2 100644\n{''.join(lines)}")


@pytest.mark.parametrize(
    ("container", "opening", "closing"),
    [
        ("class A(B):", "def {}(\n        self,\n    ) -> None:", "    return last"),
        ("export class A {", "async {}(a) {{", "} // last"),
        ("describe('a', () => {", "it('{}', () => {{", "}); // last"),
        ("public class A\n{", "public void {}(int a)\n    {{", "} // last"),
        ("impl A {", "pub(crate) fn {}<T>(a: T)\n    where\n        T: B,\n    {{", "} // last"),
        ("class A", "def {}", "end # last"),
    ],
)
def test_a_hunk_comes_with_its_whole_function_and_no_other(container, opening, closing):
    functions = {"before": PAD, "wanted": BODY, "after": PAD}
    parts = (f"    {opening.format(n)}\n{body}    {closing}\n\n" for n, body in functions.items())
    shown = diff(f"{container}\n{''.join(parts)}")
    assert "wanted" in shown and shown.endswith(f"{closing}\n")
    assert "before" not in shown and "after" not in shown


def test_a_long_function_is_named_and_shown_only_near_the_change():
    steps = "".join(f"    step({n})\n" for n in range(300))
    shown = diff(f"def long(a):\n{steps.replace('step(150', 'old(')}")
    assert "@@ def long(a):\n" in shown and 40 < shown.count("\n") < 50


def test_prose_gets_three_lines():
    assert diff(f"A list (of steps):\n{BODY}", "notes.md").count("step()") == 4


def test_a_widened_diff_still_applies(tmp_path):
    before = f"old()\ndef a():\n{PAD * 2}def b():\n{BODY}def c():\n{PAD * 30}{BODY}{PAD * 9}"
    (tmp_path / "f.py").write_text(before)
    subprocess.run(["git", "apply"], input=diff(before), text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "f.py").read_text() == before.replace("old(", "new(")


PASSES = "".join(f"tests/test_errors.py::test_{n} PASSED\n" for n in range(50))


@pytest.mark.parametrize(
    ("output", "summary"),
    [
        (f"{PASSES}==== 50 passed in 0.10s ====\n{PASSES}", "50 passed in 0.10s"),
        (f"{PASSES}Ran 50 tests in 0.1s\n\nOK\n", "Ran 50 tests in 0.1s\nOK"),
        ("ok  \ta\t0.1s\n" + "?   \tb\t[no test files]\n" * 6, "ok  \ta\t0.1s"),
        ("".join(f"{n}\n" for n in range(99)), "94\n95\n96\n97\n98"),
    ],
)
def test_a_pass_is_cut_to_its_summary(output, summary):
    assert summary_of(output) == summary


@pytest.mark.parametrize(
    "failure",
    [
        ">       assert half(2) == 1\nE       assert 4 == 1\nFAILED test_a.py::test_half",
        "FAIL: test_half (test_a.A)\nAssertionError: 4 != 1",
        "--- FAIL: TestHalf (0.00s)\na_test.go:9: got 4, want 1",
        "● halves\nExpected: 1\nReceived: 4",
        "thread 'half' panicked at src/lib.rs:9:5:\nleft: 4\nright: 1",
    ],
)
def test_a_failure_is_cut_to_what_failed_and_how(failure):
    assert failures_in(f"{PASSES}{failure}\n{PASSES}") == failure


def test_a_test_with_parameters_is_shown_once_and_briefly():
    details = "".join(f"E   line {n}\nE   ? --\n" for n in range(20))
    output = "".join(f"___ test_a[{n}] ___\n{details}" for n in range(9)) + "___ test_b ___\nE   no"
    shown = failures_in(output).split("\n")
    assert shown == ["test_a[0]", *(f"E   line {n}" for n in range(4)), "test_b", "E   no"]


def test_only_the_lost_lines_of_tests_are_set_beside_the_new():
    test = "from a import b\n\ndef test_b():\n  def f():\n    pass\n  assert b(1) == 2\n"
    test += "\ndef test_c():\n    assert c\n"
    rust = "fn b() -> u8 {\n    2\n}\n#[test]\nfn doubles() {\n    assert_eq!(b(), 2);\n}\n"
    changed = test.replace("import b", "import b, d").replace("== 2", "== 3")
    edits = [
        Edit("test_a.py", test, changed.replace("    assert c\n", "")),
        Edit("test_more.py", test, f"{test}    assert d\n"),
        Edit("src/lib.rs", rust, rust.replace("2", "3")),
    ]
    found = changed_assertions(SuiteEdits(Layout("pytest"), edits, []), lambda text: text)
    assert [(lines.place, lines.old, lines.new) for lines in found] == [
        ("test_b in test_a.py", "assert b(1) == 2", "assert b(1) == 3"),
        ("test_c in test_a.py", "assert c", ""),
        ("doubles in src/lib.rs", "assert_eq!(b(), 2);", "assert_eq!(b(), 3);"),
    ]


def test_the_difference_is_found_deep_in_a_long_file_and_a_long_line():
    test = "".join(f"assert f({n})\n" for n in range(30_000)) + f"assert {'a' * 900}4{'b' * 900}\n"
    edits = [
        Edit("test_a.sh", test, test.replace("a4b", "a6b")),
        Edit("test_b.sh", test, f"x\n{test}"),
    ]
    (lines,) = changed_assertions(SuiteEdits(Layout("make"), edits, []), lambda text: text)
    assert "a4b" in lines.old and "a6b" in lines.new and len(lines.old) < 410
