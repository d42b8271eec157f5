"""`retry` with `all`."""

import pytest

from nightcrew.core.state import events as e


def shelve(sim, *ids):
    with sim.write() as tx:
        tx.append("night", [e.TaskShelved(task=id, reason="Stuck.") for id in ids])


def test_one_command_brings_back_the_shelf_but_not_what_was_dropped_or_is_after_that(sim):
    driver, *_ = sim.start(names=["first", "dropped"])
    for id, after in {"second": "first", "third": "second", "behind": "dropped"}.items():
        driver.command("add", id=id, brief=id, after=[after])
    shelve(sim, "first", "third", "behind")
    driver.command("drop", task="dropped")
    before = len(driver.events(e.CommandRecorded))

    assert driver.command("retry", all=True) is None

    left = {task.id: task.status for task in driver.run.backlog if task.status != "queued"}
    assert left == {"dropped": "skipped", "behind": "shelved"}
    assert len(driver.events(e.CommandRecorded)) == before + 1
    assert "Retry dropped first" in driver.command("retry", all=True)


@pytest.mark.parametrize(
    "payload", [{}, {"all": False}, {"all": "yes"}, {"all": True, "task": "job"}]
)
def test_it_takes_either_a_task_or_all(sim, payload):
    [driver] = sim.start()
    shelve(sim, "job")

    assert "`all`" in driver.command("retry", **payload)
    assert driver.task.status == "shelved"
