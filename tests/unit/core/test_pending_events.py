"""What falls due between steps, in the corners where a run could otherwise wait for ever."""

from nightcrew.core.settings import Gate
from nightcrew.core.state import events as e
from nightcrew.journal.attempts import Done, settle_run
from tests.support.journals import DAY, Use, shell, submission


def look(desk):
    with desk.write() as tx:
        return settle_run(tx, "night")


def at_the_gate(hand):
    hand.round(revised=1, files=0)
    hand.take_step()
    return hand.run.open_requests[0].id


def test_dropping_a_shelved_task_lets_the_effects_be_offered(desk):
    effects = [{"name": "deploy", "run": "true"}]
    good, bad = desk.prepared(names=("good", "bad"), deliver="merge", effects=effects)
    good.say("approve", request=at_the_gate(good))
    good.take_step()
    bad.turn(Use("{}", "give_up", also=e.GaveUp(task="", reason="No.")))
    assert look(desk).finished

    bad.say("drop", task="bad")

    assert [request.about for request in bad.run.open_requests] == ["effect"]


def test_a_gate_added_after_acceptance_opens_its_request(desk):
    [hand] = desk.prepared()
    hand.round(revised=1, files=0)
    pins = hand.run.pins
    gated = pins.but(settings=pins.settings.but(gate=Gate(paths=("app.py",))))
    with desk.write() as tx:
        tx.append("night", [e.RunReconfigured(pins=gated, changes=())])

    assert [request.about for request in look(desk).open_requests] == ["paths"]


def test_an_answer_after_the_curfew_sets_a_parked_run_going(desk):
    [hand] = desk.prepared(deliver="merge", timeouts={"curfew": "07:00+00:00"})
    request = at_the_gate(hand)
    desk.now += DAY
    assert look(desk).status == "parked"

    hand.say("reject", request=request, reason="Add a test.")

    assert look(desk).status == "running"
    desk.now += DAY
    assert look(desk).status == "paused"


def test_a_base_that_never_holds_still_shelves_the_merge(desk):
    [hand] = desk.prepared(deliver="merge", retry={"attempts": 2})
    hand.say("approve", request=at_the_gate(hand))
    moved = e.Synced(
        task="job",
        start=hand.task.start,
        snapshot=hand.task.snapshot,
        pack=None,
        tip=hand.task.tip,
        change=hand.task.rounds[-1].change,
    )

    for _ in range(2):
        hand.finish(hand.begin(), Done(e.Outdated(task="job")))
        hand.finish(hand.begin(), Done(moved))
        hand.take_step()
    hand.finish(hand.begin(), Done(e.Outdated(task="job")))

    assert hand.task.status == "shelved"
    assert "2 rebases" in hand.task.reason


def test_steering_reaches_the_coder_before_a_submit_left_from_an_earlier_turn_is_tested(desk):
    [hand] = desk.prepared(budget={"tool_calls": 1})
    assert not hand.turn(shell("make"), submission("snapshot"))
    hand.say("drop", task="job")
    hand.say("steer", task="job", message="Use tabs.")
    hand.say("top_up", tool_calls=5)

    assert hand.use(submission("snapshot"))

    assert hand.step.does == "model"
    hand.begin()
    assert "Use tabs." in hand.told
