"""A submission's runs overlap where that is safe, and none is made twice."""

import pytest

from activities.testing import scheduler
from activities.testing.suite import Suite
from nightcrew.core.limits.demand import Demand, Spare
from tests.support.cli import wait_for
from tests.support.model_server import SUBMIT, bash, call, plays
from tests.support.overlap import (
    CHANGE,
    DECLARE,
    FILES,
    IS_BASE,
    IS_CHANGE,
    TESTS,
    assert_judged_by_all_three,
    copies,
    gated_suite,
    meet,
    waits_at,
)
from tests.support.soak import first_in_ci

GIVE_UP, RUN_TESTS = call("give_up", reason="I cannot."), call("run_tests")
NONE = {"kind": "none"}
UNITTEST = "python3 -m unittest"
TEST_APP = "import unittest, app\nclass T(unittest.TestCase):\n    def test_it(self): pass\n"


@pytest.fixture
def scenario(scenario, gate):
    scenario.repo.commit(FILES)
    scenario.model.respond = plays(CHANGE, DECLARE, GIVE_UP)
    scenario.settings["sandbox"] = {"read": [str(gate.folder)]}
    return scenario


@pytest.fixture
def runs(monkeypatch):
    """The folder of each run of the tests, the base's first."""
    places, run = [], Suite.run

    def noted(suite, workspace, *arguments):
        places.append(workspace.path.parent.name)
        return run(suite, workspace, *arguments)

    monkeypatch.setattr(Suite, "run", noted)
    return places


@pytest.mark.linux
def test_the_three_runs_of_a_suite_that_waits_are_made_at_once(scenario, gate, runs):
    scenario.start(test=gated_suite(gate, on_base="sleep 2"))

    meet(scenario, 3)
    gate.open()
    scenario.wait(code=3)

    assert_judged_by_all_three(scenario)
    assert sorted(runs) == ["test", "test", "test2", "test3"]


@pytest.mark.parametrize(
    ("settings", "spare"),
    first_in_ci(
        [
            ({"sandbox": NONE}, Spare(64, {})),
            ({"sandbox": {"forward_ports": [54321]}}, Spare(64, {})),
            ({"tests": {"concurrency": 1}}, Spare(64, {})),
            ({"tests": {"concurrency": 3}}, Spare(64, {"memory": 1})),
        ]
    ),
)
def test_runs_that_could_clash_or_do_not_fit_take_turns(
    scenario, runs, monkeypatch, settings, spare
):
    monkeypatch.setattr(scheduler, "measure_spare", lambda home: spare)
    scenario.run(code=3, test=f"if {IS_BASE}; then sleep 1; fi; {TESTS}", **settings)

    assert_judged_by_all_three(scenario)
    assert runs == ["test"] * 4


@pytest.mark.slow
def test_a_check_that_does_not_fit_holds_up_no_run_behind_it(scenario, gate, monkeypatch):
    demands = {"true": Demand(5, 5)}
    monkeypatch.setattr(scheduler, "measure_spare", lambda home: Spare(0, {}))
    monkeypatch.setattr(scheduler, "demand_of", lambda _, c: demands.get(c, Demand(60)))
    scenario.model.respond = plays(CHANGE, bash("echo 1 > .lintrc"), DECLARE)
    scenario.start(test=gated_suite(gate), check="true")

    meet(scenario, 3)
    gate.open()
    scenario.wait(code=3)

    assert_judged_by_all_three(scenario)


@pytest.mark.slow
def test_a_run_waits_for_a_free_place(scenario, gate, runs):
    scenario.start(test=gated_suite(gate), tests={"concurrency": 2})

    meet(scenario, 2)
    gate.open()
    scenario.wait(code=3)

    assert_judged_by_all_three(scenario)
    assert len(runs) == 4 and set(runs) == {"test", "test2"}


def test_the_other_runs_are_ended_once_the_tests_have_failed(scenario, gate, runs):
    fails = f"touch $TMPDIR/waiting; until [ -e {gate.folder}/fail ]; do sleep 0.1; done; exit 7"
    scenario.start(
        test=f"if {IS_CHANGE}; then {fails}; fi; {gated_suite(gate)}", tests={"concurrency": 3}
    )
    meet(scenario, 3)
    waiting = gate.reached()

    (gate.folder / "fail").touch()
    scenario.wait(code=1)

    assert "exited with code 7" in scenario.told() and len(runs) == 4
    assert waiting and not gate.processes() and not copies(scenario)


@pytest.mark.parametrize(
    ("trouble", "settings"),
    first_in_ci(
        [
            ("for n in $(seq 40); do sleep 60 & done; wait", {"sandbox": NONE | {"processes": 32}}),
            ("kill -9 $$", {"sandbox": NONE}),
            ("sleep 60", {"sandbox": NONE, "timeouts": {"test": ["5s"]}}),
        ]
    ),
)
def test_a_run_that_is_stopped_in_company_is_made_again_alone(
    scenario, tmp_path, trouble, settings
):
    once = f"if {IS_CHANGE} && mkdir {tmp_path}/once; then {trouble}; fi"
    scenario.run(code=3, test=f"{once}; {TESTS}", tests={"concurrency": 3}, **settings)

    assert_judged_by_all_three(scenario)
    assert (tmp_path / "once").exists() and len(scenario.events("change.tested")) == 1
    assert "flaky" not in scenario.report()


@pytest.mark.slow
def test_stopping_the_run_ends_them_all(scenario, gate):
    scenario.start(test=gated_suite(gate), tests={"concurrency": 3})
    meet(scenario, 3)

    scenario.cli("stop", scenario.id)

    wait_for(lambda: not gate.processes() and not copies(scenario))
    assert not scenario.events("change.tested")


@pytest.mark.parametrize("formats", first_in_ci([True, False]))
def test_the_checks_run_beside_the_tests_which_judge_what_they_rewrote(
    scenario, gate, runs, formats
):
    rewrite = "grep -q ' $' value && sed -i 's/ $//' value; :" if formats else ":"
    scenario.model.respond = plays(CHANGE, bash("echo '2 ' > value"), DECLARE)
    scenario.start(
        test=gated_suite(gate),
        check=f"{IS_BASE} || {{ {waits_at(gate)}; }}; {rewrite}",
        tests={"concurrency": 4},
    )

    meet(scenario, 4)
    gate.open()
    scenario.wait(code=3)

    assert_judged_by_all_three(scenario)
    # The new tests on the old code are the same files either way, and may have ended by then.
    assert len(runs) in ((6, 7) if formats else (4,))


@pytest.mark.slow
def test_broken_sources_are_tried_beside_the_tests(scenario, gate, runs):
    passes = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass\n"
    scenario.repo.commit({"test_app.py": passes, ".gitignore": "__pycache__\n"})
    scenario.model.respond = plays(bash("echo 'X = 2' >> app.py"), SUBMIT)
    test = f"! grep -q X app.py || {{ {waits_at(gate)}; }}; python3 -m unittest"
    scenario.start(test=test, tests={"concurrency": 2})

    meet(scenario, 2)
    gate.open()
    (task,) = scenario.wait()["tasks"]

    assert task["flags"] == ["No test runs its code: they pass even with app.py broken."]


@pytest.mark.parametrize(
    ("between", "settings", "expected"),
    first_in_ci(
        [
            ([RUN_TESTS], {}, 3),
            ([bash("echo 2 > new.txt")], {}, 3),
            ([], {"sandbox": NONE}, 3),
            ([], {}, 2),
        ]
    ),
)
@pytest.mark.linux
def test_files_that_passed_run_tests_are_not_tested_again_on_submit(
    scenario, runs, between, settings, expected
):
    replies = (bash("echo 1 > new.txt"), RUN_TESTS, *between, SUBMIT)
    assert scenario.play(*replies, test=TESTS, **settings)["status"] == "done"
    assert len(runs) == expected


@pytest.fixture
def passes_once(scenario, gate):
    """A command that passes in the coder's first `run_tests`, and fails from its second on."""
    play = plays(bash("echo 1 > new.txt"), RUN_TESTS, RUN_TESTS, SUBMIT, GIVE_UP)

    def respond(request):
        if request.turn == 2:
            (gate.folder / "broken").touch()
        return play(request)

    scenario.model.respond = respond
    return f"[ ! -e {gate.folder}/broken ]"


@pytest.mark.slow
def test_files_that_passed_and_then_failed_are_tested_again(scenario, passes_once):
    scenario.run(code=1, test=passes_once)

    assert scenario.events("change.tested")[0]["result"]["outcome"] == "failed"


@pytest.mark.slow
def test_checks_that_passed_and_then_failed_are_run_again(scenario, passes_once):
    scenario.run(code=1, test=TESTS, check=passes_once)

    assert scenario.events("change.tested")[0]["checks"][0]["outcome"] == "failed"


def first_night(scenario, runs, **settings):
    """It ends once the base is tested. The scenario is then that of the next run."""
    scenario.repo.commit({"test_app.py": TEST_APP, ".gitignore": "__pycache__\n"})
    scenario.play(GIVE_UP, **settings)
    assert set(runs) == {"test"}
    scenario.id += "-next"
    runs.clear()


@pytest.mark.linux
def test_the_base_and_its_canary_start_together_on_the_second_night(scenario, gate, runs):
    second = gate.folder / "second"
    wait = f"if [ -e {second} ]; then {waits_at(gate)}; elif {IS_BASE}; then sleep 2; fi"
    first_night(scenario, runs, test=f"{wait}; {UNITTEST}")
    second.touch()
    scenario.start()

    meet(scenario, 2)
    gate.open()
    scenario.wait(code=1)

    assert sorted(runs) == ["test", "test2"] and not copies(scenario)
    assert scenario.state().tasks["job"].checks.baseline.outcome == "passed"


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "concurrency"), [("", 1), ("; exit 1", 2)])
def test_they_take_turns_if_told_to_or_after_a_base_that_failed(
    scenario, runs, ending, concurrency
):
    first_night(scenario, runs, test=UNITTEST + ending, tests={"concurrency": concurrency})
    scenario.play(GIVE_UP)
    assert runs == ["test", "test"]


def test_a_base_that_fails_in_company_excuses_nothing(scenario, runs, tmp_path):
    clash = f"if {IS_BASE} && rmdir {tmp_path}/clash; then exit 1; fi"
    first_night(scenario, runs, test=f"{clash}; {UNITTEST}", sandbox=NONE, tests={"concurrency": 2})
    (tmp_path / "clash").mkdir()

    scenario.play(GIVE_UP)

    assert not (tmp_path / "clash").exists()
    assert scenario.state().tasks["job"].checks.baseline.outcome == "passed"


def test_a_canary_that_fails_in_company_does_not_hide_a_stale_build(scenario, runs):
    scenario.repo.git("rm", "-q", "app.py")
    scenario.repo.commit({"src/app.py": "VALUE = 1\n"})
    test = f"case $PWD in */test2/*) exit 1;; esac; PYTHONPATH=out {UNITTEST}"
    settings = {"setup": "mkdir -p out; cp src/* out", "sandbox": NONE, "tests": {"concurrency": 2}}
    first_night(scenario, runs, test=test, **settings)

    task = scenario.play(GIVE_UP)

    assert "test2" in runs and "what `setup` made" in task["reason"]
    assert not scenario.model.requests
