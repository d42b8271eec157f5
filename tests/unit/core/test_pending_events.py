"""What falls due between steps, in the corners where a run could otherwise wait for ever."""

from nightcrew.core.settings import Gate
from nightcrew.core.state import events as e
from nightcrew.journal.attempts import Done, record_all_pending_events
from tests.support.simulator import DAY, Use, at_the_gate, shell, submission


def settled(sim):
    with sim.write() as tx:
        return record_all_pending_events(tx, "night")


def test_dropping_a_shelved_task_lets_the_effects_be_offered(sim):
    effects = [{"name": "deploy", "run": "true"}]
    good, bad = sim.prepared(names=("good", "bad"), deliver="merge", effects=effects)
    good.command("approve", request=at_the_gate(good))
    good.run_step()
    bad.turn(Use("{}", "give_up", also=e.GaveUp(task="", reason="No.")))
    assert settled(sim).finished

    bad.command("drop", task="bad")

    assert [request.about for request in bad.run.open_requests] == ["effect"]


def test_a_gate_added_after_acceptance_opens_its_request(sim):
    [driver] = sim.prepared()
    driver.round(revised=1, files=0)
    pins = driver.run.pins
    gated = pins.but(settings=pins.settings.but(gate=Gate(paths=("app.py",))))
    with sim.write() as tx:
        tx.append("night", [e.RunReconfigured(pins=gated, changes=())])

    assert [request.about for request in settled(sim).open_requests] == ["paths"]


def test_an_answer_after_the_curfew_sets_a_parked_run_going(sim):
    [driver] = sim.prepared(deliver="merge", timeouts={"curfew": "07:00+00:00"})
    request = at_the_gate(driver)
    sim.now += DAY
    assert settled(sim).status == "parked"

    driver.command("reject", request=request, reason="Add a test.")

    assert settled(sim).status == "running"
    sim.now += DAY
    assert settled(sim).status == "paused"


def test_a_base_that_never_holds_still_shelves_the_merge(sim):
    [driver] = sim.prepared(deliver="merge", retry={"attempts": 2})
    driver.command("approve", request=at_the_gate(driver))
    moved = e.Rebased(
        task="job",
        start=driver.task.files.start,
        snapshot=driver.task.files.snapshot,
        pack=None,
        tip=driver.task.delivery.tip,
        change=driver.task.checks.rounds[-1].change,
    )

    for _ in range(2):
        driver.finish(driver.begin(), Done(e.Outdated(task="job")))
        driver.finish(driver.begin(), Done(moved))
        driver.run_step()
    driver.finish(driver.begin(), Done(e.Outdated(task="job")))

    assert driver.task.status == "shelved"
    assert "2 rebases" in driver.task.reason


def test_steering_reaches_the_coder_before_a_submit_left_from_an_earlier_turn_is_tested(sim):
    [driver] = sim.prepared(budget={"tool_calls": 1})
    assert not driver.turn(shell("make"), submission("snapshot"))
    driver.command("drop", task="job")
    driver.command("steer", task="job", message="Use tabs.")
    driver.command("top_up", tool_calls=5)

    assert driver.use(submission("snapshot"))

    assert driver.step.does == "model"
    driver.begin()
    assert "Use tabs." in driver.told
