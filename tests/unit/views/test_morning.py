"""What the page and the commands say of a night, on a journal with no Temporal behind it."""

import shlex

import pytest

from nightcrew.core.limits.spend import Spend
from nightcrew.core.state import events as e
from nightcrew.core.state.evidence import Question
from nightcrew.core.state.run import Notice
from nightcrew.core.tools.arguments import Verdict
from nightcrew.journal.schedules import ScheduleStore, all_schedules
from nightcrew.views.context.growth import Growth
from nightcrew.views.notifications import compose
from nightcrew.views.shelf import next_step
from tests.support.simulator import DAY, PARIS, Use, shell


def record(sim, *events, run="night"):
    with sim.write() as tx:
        tx.append(run, events)


def finish(driver):
    driver.round(revised=1, files=0)
    driver.run_step()


def test_the_morning_lists_every_task_of_the_night_whatever_ran_later(sim, site):
    [old] = sim.prepared("yesterday")
    finish(old)
    record(sim, e.RunFinished(), run="yesterday")
    sim.now += DAY
    drivers = sim.prepared(names=[f"t{n}" for n in range(12)])
    for driver in drivers[:6]:
        finish(driver)
    record(sim, *(e.TaskShelved(task=driver.name, reason="Hard.") for driver in drivers[6:10]))
    record(sim, *(e.TaskSkipped(task=driver.name, reason="Dropped.") for driver in drivers[10:]))
    record(sim, e.RunFinished())
    sim.now += 9 * 3600
    [later] = sim.prepared("later")
    finish(later)
    record(sim, e.RunFinished(), run="later")

    page = site.get("/")

    assert "7 of 13 tasks done" in page.text
    listed = {f"/runs/night/tasks/{driver.name}" for driver in drivers} | {"/runs/later/tasks/job"}
    assert all(f'id="task-{link.replace("/tasks", "")}"' in page.body for link in listed)
    assert "/runs/yesterday/tasks/job" not in page.links

    many = sim.start("many", names=[f"t{n}" for n in range(30)])
    record(sim, *(e.TaskShelved(task=driver.name, reason="Hard.") for driver in many), run="many")
    assert " 9 more " in site.get("/").text


def test_an_answer_is_shown_whole_and_never_counted_as_done(sim, site, command):
    [driver] = sim.prepared()
    answer = f"It is <b>the cache</b>.\n{'Because of this. ' * 300}That is all."
    driver.turn(Use(tool="answer", also=e.Concluded(task="", text=answer)))
    driver.turn(
        Use(tool="verdict", also=e.Reviewed(task="", verdict=Verdict(accept=True, findings=[])))
    )

    pages = [site.get(path).text for path in ("/", "/runs/night/tasks/job")]

    for shown in (*pages, command("status", "night"), command("report", "night")):
        assert "It is <b>the cache</b>." in shown
        assert shown.count("Because of this.") >= 300
    assert "0 of 1 task done, 1 answered" in pages[0]
    assert "0/1, 1 answered" in command("status")
    _, body = compose(sim.journal, driver.run, Notice(about="end"), None)
    assert "job: answered: It is <b>the cache</b>." in body


def test_a_guess_is_confirmed_and_each_other_option_is_a_button(sim, site, command):
    [driver] = sim.prepared()
    question = Question(text="Which <i>colour</i>?", options=("red", "blue"), guess="red")
    driver.turn(Use(tool="ask", also=e.QuestionAsked(task="", question=question)))
    [request] = driver.run.open_requests

    card = site.get(f"/inbox/{request.id}")

    assert ">Confirm its guess: red</button>" in card.body
    assert (">blue</button>" in card.body, ">red</button>" in card.body) == (True, False)
    for listing in (site.get("/inbox").text, command("inbox"), command("report", "night")):
        assert "ts guess: red" in listing
    for name, field, says in [
        ("answer", "text", "Write your answer first."),
        ("reject", "reason", "Write why you reject it."),
    ]:
        form = {"request": request.id, field: " \n"}
        assert site.post(f"/runs/night/{name}", form, 400).body == f"{says}\n"
    site.post("/runs/night/answer", {"request": request.id, "text": "blue"})
    assert driver.task.questions[0].answer == "blue"


def test_stop_all_is_mentioned_everywhere_and_can_be_undone(sim, site, command):
    [driver] = sim.prepared(budget={"turns": 1})
    driver.work()
    with sim.write() as tx:
        ScheduleStore(tx.connection).save(PARIS)
        ScheduleStore(tx.connection).save(PARIS.but(name="resting", paused="paused by Ada"))
    card = driver.run.open_requests[0].id
    stamp = site.get("/shelf").headers["etag"]

    site.post("/stop")

    for path in ("/", "/inbox", f"/inbox/{card}", "/shelf"):
        page = site.get(path, if_none_match=stamp)
        assert "Stopped: run night, schedule nightly." in page.text
        assert 'action="/resume"' in page.body
    assert all("nightcrew resume night" in command("inbox", *more) for more in ([], [card]))
    assert "Resumed 1 run and 1 schedule." in site.post("/resume").body
    assert not driver.run.paused
    assert [schedule.paused for schedule in all_schedules(sim.journal)] == [None, "paused by Ada"]
    assert "Resume all" not in site.get("/").text


def test_nothing_is_shown_as_running_while_the_service_is_down(sim, site):
    [driver] = sim.prepared()
    driver.begin()

    for path in ("/", "/runs", "/runs/night", "/runs/night/tasks/job", "/runs/night/trace"):
        page = site.get(path)
        assert "halted" in page.text
        assert "pill is-working" not in page.body
        assert "pill is-running" not in page.body


def test_a_tasks_cost_includes_its_tester_and_spend_is_in_dollars(sim, site, command):
    [driver] = sim.prepared(budget={"turns": 4, "usd": 100})
    assert driver.turn(shell("ls"))
    tester = {"task": "job+tester", "role": "tester", "step": "1.1.model", "attempt": 1}
    record(
        sim,
        e.TesterCalled(task="job"),
        e.StepStarted(**tester, does="model", model="local"),
        e.ModelReplied(**tester, message="m", spend=Spend(usd=0.25, turns=1)),
        e.TaskShelved(task="job", reason="Hard."),
    )

    assert "$0.35 with its tester" in site.get("/runs/night/tasks/job").text
    assert "1 turn $0.35" in site.get("/shelf").text
    assert "$0.35" in next(row for row in command("status", "night").split("\n") if "Hard" in row)
    assert "night $0.35 $100.00" in site.get("/spend").text


@pytest.mark.parametrize("finished", [False, True])
def test_a_declined_budget_is_topped_up_in_the_order_that_the_run_accepts(sim, finished):
    drivers = sim.prepared(
        names=["job"] if finished else ["job", "other"], budget={"usd": 0.25, "task": {"usd": 9}}
    )
    driver = drivers[0]
    driver.work()
    driver.command("reject", request=driver.run.open_requests[0].id, reason="Too dear.")
    driver.run_step()
    if finished and not driver.run.finished:
        record(sim, e.RunFinished())

    names = []
    for part in next_step(driver.run, driver.task).command.split(" && "):
        _, name, _, *rest = shlex.split(part)
        fields = {"task": rest[0]} if name == "retry" else {"usd": float(rest[1])}
        assert driver.command(name.replace("-", "_"), **fields) is None
        names.append(name)

    assert names == (["retry", "top-up"] if finished else ["top-up", "retry"])
    assert driver.turn(shell("ls"))


def test_a_coder_that_gave_up_is_steered_whatever_its_reason_says(sim, site):
    [driver] = sim.prepared()
    gave_up = e.GaveUp(task="", reason="The tests timed out (timeouts.test).")
    driver.turn(Use(tool="give_up", also=gave_up))

    assert 'nightcrew steer night job "..."' in site.get("/shelf").text
    assert driver.command("steer", task="job", message="Skip them.") is None
    assert driver.task.active


def test_usual_growth_is_no_jump_after_a_compaction():
    growth = Growth()
    calls = [*(("1.1.model", n * 2_000) for n in range(3, 9)), ("1.7.compact", 18_000)]
    calls += [("2.8.model", 3_000), ("2.9.model", 5_000), ("2.10.model", 25_000)]

    assert [size for step, size in calls if growth.take(step, size, "coder")[1]] == [25_000]
