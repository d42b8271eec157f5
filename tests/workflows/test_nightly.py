"""`Nightly` tries to start its run for as long as it is told to."""

from tests.workflows.stubs import ended, events


async def test_it_tries_again_after_a_timer_for_the_same_due_time(stubs):
    failed = {"schedule": "nightly", "due": 1.0, "outcome": "failed", "detail": ""}
    nightly = await stubs.start("Nightly", "nightly")

    first = await stubs.answer("begin_night", {"night": failed, "again_in": 0.1})
    second = await stubs.answer("begin_night", {"night": failed | {"outcome": "started"}})

    assert (await ended(nightly))["outcome"] == "started"
    assert first.argument == second.argument
    assert len(await events(nightly, "timer_fired")) == 1
