"""Each bottle in `incidents/` replays. `python -m tests.incidents.record` records them again."""

import pytest

from tests.support.paths import ROOT
from tests.support.replays import replay

BOTTLES = sorted((ROOT / "tests/incidents").glob("*.json"))


@pytest.mark.parametrize("bottle", BOTTLES, ids=lambda path: path.stem)
def test_todays_code_lives_the_incident_as_it_was_recorded(bottle):
    # With the bottle's own prompts, so that rewording one does not void every incident.
    found = replay(bottle, pinned_prompts=True)

    assert found.same, f"At {found.difference.at}: {found.difference.what}\n{found.difference.diff}"
    assert found.requests
