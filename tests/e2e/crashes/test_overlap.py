"""kill -9 while a submission's three runs of the tests are under way."""

import pytest

from tests.support.model_server import plays
from tests.support.overlap import (
    CHANGE,
    DECLARE,
    FILES,
    assert_judged_by_all_three,
    gated_suite,
    meet,
)
from tests.support.processes import wait_until_gone

pytestmark = pytest.mark.slow


def test_no_process_or_folder_is_left_of_them(own_scenario, workers, model, repo, gate):
    repo.commit(FILES)
    scenario, model.respond = own_scenario, plays(CHANGE, DECLARE)
    workers.start()
    sandbox = {"read": [str(gate.folder)]}
    scenario.start(test=gated_suite(gate), tests={"concurrency": 3}, sandbox=sandbox)
    meet(scenario, 3)
    waiting = gate.reached()

    workers.crash()
    wait_until_gone(waiting)
    gate.open()
    scenario.wait(code=3)

    assert_judged_by_all_three(scenario)
    assert len(scenario.events("change.tested")) == 1
