"""A run that follows another in the same home and repository."""

from tests.support.cli import Scenario
from tests.support.model_server import SUBMIT, bash, plays


def test_setup_runs_again_only_when_the_user_asks(own_scenario, repo, model):
    model.respond = plays(bash("cat ~/id app.py > seen"), SUBMIT)

    def night(**settings):
        scenario = Scenario(own_scenario.cli, repo, model)
        scenario.run(setup="date +%s%N$RANDOM > ~/id", **settings)
        return scenario.delivered("seen").split("\n")[:2]

    first, _ = night()
    repo.commit({"app.py": "VALUE = 2\n"})
    own_scenario.cli("prune", "--setups", "--dry-run")
    assert night() == [first, "VALUE = 2"]
    assert night(setup_cache="off")[0] != first
    assert "Deleted 1 cached result" in own_scenario.cli("prune", "--setups").stderr
    assert night()[0] != first
