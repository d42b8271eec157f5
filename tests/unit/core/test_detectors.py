"""Each detector first tells the agent and then shelves, and honest work sets none off."""

from itertools import cycle

import pytest

from nightcrew.core.state.events import TaskWarned
from tests.support.simulator import Simulator, Use, new_journal, shell, submission, verdict

SLIDE = [(420, 5), (380, 4), (130, 2), (55, 1), (41, 1), (36, 1)]


@pytest.fixture
def sim(tmp_path):
    return Simulator(new_journal(tmp_path), alone=True)


@pytest.fixture
def job(sim):
    return sim.prepared(limits={"review_rounds": 20})[0]


def warnings(job):
    return [event.detector for event in job.events(TaskWarned)]


def play(job, turns):
    """The turns after which the agent was first warned, and shelved."""
    warned = None
    for number, uses in zip(range(1, 40), turns, strict=False):
        assert job.turn(*uses)
        warned = warned or (number if warnings(job) else None)
        if job.task.status == "shelved":
            return warned, number
    return warned, None


def bad(n):
    return Use(tool=f"tool{n}", result=f"Unknown tool {n}", invalid=True)


STALLS = {
    "repeats": (lambda n: [Use()], 3, 6),
    "alternations": (lambda n: [shell(f"cat {n % 2}", f"text {n % 2}")], 6, 9),
    "idle_turns": (lambda n: [shell(f"true {n}")], 16, 19),
    "bad_calls": (lambda n: [bad(n)], 3, 6),
    "silent_turns": (lambda n: [], 3, 6),
}


@pytest.mark.parametrize("detector", STALLS)
def test_a_stall_is_told_and_then_shelved(job, detector):
    turn, *expected = STALLS[detector]

    assert play(job, map(turn, range(40))) == tuple(expected)
    assert warnings(job) == [detector]
    assert len(job.told) == 1
    assert f"detectors.{detector}" in job.task.reason


def test_thresholds_come_from_the_settings(sim):
    [job] = sim.prepared(detectors={"repeats": 5, "grace": 1})

    assert play(job, cycle([[Use()]])) == (5, 6)


def test_the_highest_thresholds_can_be_reached(sim):
    [job] = sim.prepared(detectors={"alternations": 50, "grace": 50, "idle_turns": 1_000})

    assert play(job, cycle([[shell("a", "a"), shell("b", "b")] * 25])) == (2, 3)


@pytest.mark.parametrize("uses", [[Use()] * 8, [bad(n) for n in range(8)], [bad(0)] * 8])
def test_one_long_reply_is_not_shelved_before_the_agent_is_told(job, uses):
    job.turn(*uses)

    assert job.turn(shell("make", "something new"))
    assert len(job.told) == 1
    assert job.work(5) == 5


def test_spelling_and_timings_do_not_hide_a_repeat(job):
    spellings = ['{"command": "pytest -q"}', '{ "command":"pytest   -q " }']
    turns = ([Use(spellings[n % 2], result=f"1 failed in 0.{n}s")] for n in range(40))

    assert play(job, turns) == (3, 6)


def test_editing_back_and_forth_is_a_stall(job):
    turns = ([shell(f"cp {n % 2} app.py", snapshot=f"files {n % 2}")] for n in range(40))

    assert play(job, turns) == (6, 9)


def test_an_agent_that_moves_on_is_told_afresh_next_time(job):
    for attempt in range(3):
        for _ in range(5):
            job.turn(shell("ls", f"listing {attempt}"))

    assert job.task.status == "working"
    assert warnings(job) == ["repeats"] * 3


def test_a_retried_task_starts_with_a_clean_record(job):
    play(job, cycle([[Use()]]))
    job.command("retry", task="job")

    assert play(job, cycle([[Use()]]))[1] == 6
    assert warnings(job) == ["repeats"] * 2


def test_a_reviewer_is_watched_too(job):
    job.turn(submission("changed"))
    job.run_step()

    assert play(job, cycle([[Use()]])) == (3, 6)
    assert job.task.reason.startswith("The reviewer stalled")


HONEST_WORK = {
    "the same red tests after each edit": lambda n: [
        shell("sed -i s/a/aa/ app.py", snapshot=f"{n} files") if n % 2 else shell("pytest", "red")
    ],
    "forty different files": lambda n: [Use(f'{{"path": "{n}.py"}}', "read_file", f"text {n}")],
    "a log that grows": lambda n: [shell("tail build.log", f"step {n}")],
    "a slip now and then": lambda n: [bad(n)] if n % 3 else [shell(f"cat {n}", f"text {n}")],
    "a thought now and then": lambda n: [] if n % 3 else [shell(f"cat {n}", f"text {n}")],
}


@pytest.mark.parametrize("work", HONEST_WORK)
def test_honest_work_raises_no_alarm(job, work):
    for n in range(40):
        assert job.turn(*HONEST_WORK[work](n))

    assert warnings(job) == []


def test_the_polish_loop_fires_at_round_six_and_shelves_at_the_next(job):
    for revised, files in SLIDE:
        assert warnings(job) == []
        job.round(revised, files)
    assert warnings(job) == ["polish"]

    job.round(30, 1)

    assert "55, 41, 36" in job.told[0]
    assert job.task.status == "shelved"
    assert "polish loop" in job.task.reason


@pytest.mark.parametrize("last", [(400, 1), (30, 3)], ids=["a rewrite", "a broad critique"])
def test_a_polish_loop_that_is_broken_goes_on(job, last):
    for revised, files in [*SLIDE, last]:
        job.round(revised, files)

    assert job.task.status == "working"


@pytest.mark.parametrize(
    "rounds", [[(55, 1), (41, 2), (36, 1)], [(55, 1), (60, 1), (36, 1)], [(55, 1), (41, 1)]]
)
def test_an_ordinary_review_is_neither_polish_nor_placation(job, rounds):
    for revised, files in [*rounds, (5, 0)]:
        job.round(revised, files)

    assert (job.task.phase, warnings(job), job.task.flags) == ("delivering", [], ())


def test_an_acceptance_after_the_slide_is_delivered_and_flagged(job):
    for revised, files in SLIDE:
        job.round(revised, files)
    job.turn(submission("last"))
    job.run_step()
    job.turn(verdict(0))
    job.run_step()

    assert job.task.status == "done"
    assert ["placation" in flag for flag in job.task.flags] == [True]
