"""A change whose submission takes three runs of the tests, each of which waits at a gate."""

from tests.support.cli import wait_for
from tests.support.model_server import bash, call

FILES = {"value": "1\n", "tests/test_old.sh": "grep -q 1 value\n"}
CHANGE = bash("echo 2 > value; echo 'grep -q 2 value' | tee tests/test_old.sh > tests/test_new.sh")
DECLARE = call("submit", summary="Make it 2", changed_tests="The brief asks for 2.")
IS_BASE = '[ -z "$(git status --porcelain)" ]'
IS_CHANGE = "grep -q 2 value && grep -q 2 tests/test_old.sh"
TESTS = "for test in tests/*.sh; do sh $test || exit; done"


def waits_at(gate):
    return f"touch $TMPDIR/waiting; {gate.command}"


def gated_suite(gate, on_base=":"):
    return f"if {IS_BASE}; then {on_base}; else {waits_at(gate)}; fi; {TESTS}"


def copies(scenario):
    """The folders in which the tests or the checks are being run."""
    return sorted(scenario.cli.home.glob(f"workspaces/{scenario.id}/job/test*/*"))


def meet(scenario, runs):
    """Wait until so many stand at the gate at once."""
    wait_for(lambda: sum((copy / "tmp/waiting").exists() for copy in copies(scenario)) == runs)


def assert_judged_by_all_three(scenario):
    last = scenario.state().tasks["job"].checks.rounds[-1]
    assert (last.tests.outcome, last.scrutiny.without) == ("passed", "fail")
    assert last.scrutiny.tampering == (
        "The tests as they stood before the change fail against it.",
    )
    assert not copies(scenario)
