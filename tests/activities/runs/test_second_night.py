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
    assert own_scenario.cli.json("prune", "--setups", "--dry-run")["setups"] == 1
    assert night() == [first, "VALUE = 2"]
    assert night(setup_cache="off")[0] != first
    assert "Deleted 1 cached result" in own_scenario.cli("prune", "--setups").stderr
    assert night()[0] != first


def test_a_result_on_which_the_base_fails_is_not_kept(own_scenario):
    own_scenario.play(bash("touch seen"), SUBMIT, setup="touch ~/half", test="[ -e seen ]")

    assert own_scenario.cli.json("prune", "--setups")["setups"] == 0
