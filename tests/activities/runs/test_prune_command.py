"""`prune` puts unfinished work on a branch first, or else keeps the run."""

from tests.support.approvals import hook
from tests.support.model_server import bash, call, plays


def giving_up(request):
    """Each task runs its brief, and is shelved."""
    return plays(bash(request.brief), call("give_up", reason="No."))(request)


def test_shelved_work_is_on_a_branch_before_it_is_pruned_or_else_is_kept(scenario, repo, model):
    model.respond, cli = giving_up, scenario.cli
    briefs = {"job": "echo mine > work", "idle": "true"}
    scenario.run(code=1, tasks=[{"id": id, "brief": brief} for id, brief in briefs.items()])
    partial = f"{scenario.branch()}.partial"
    assert cli.json("prune", scenario.id, "--dry-run")["branches"] == [partial]
    assert repo.git("branch", "--list", "nightcrew/*") == ""
    refusing = hook(repo.path / ".git", "pre-receive", "echo It is Friday. >&2; exit 1")
    assert "It is Friday." in cli.json("prune", scenario.id, code=1)["kept"][scenario.id]
    assert not scenario.status()["pruned"]
    refusing.unlink()

    pruned = cli.json("prune", scenario.id)

    assert (pruned["runs"], pruned["branches"]) == ([scenario.id], [partial])
    assert pruned["space"]["journal"] > 0 and pruned["space"]["mirrors"] > 0
    assert repo.show(partial, "work") == "mine\n"
    assert f"work is on {partial}" in " ".join(scenario.report().split())


def test_prune_by_age_keeps_a_run_whose_work_may_go_on_no_branch(own_scenario, repo, model):
    scenario, cli, model.respond = own_scenario, own_scenario.cli, giving_up
    gated = [{"id": "job", "brief": "echo mine | tee work deploy.sh"}]
    scenario.run(code=1, tasks=gated, gate={"paths": ["deploy.sh"]})
    by_age = ("prune", "--older-than", "0.001s")

    assert "deploy.sh" in cli.json(*by_age)["kept"][scenario.id]
    assert not scenario.status()["pruned"]

    assert cli.json(*by_age, "--force")["runs"] == [scenario.id]
    assert repo.files(f"{scenario.branch()}.partial") == ["app.py", "work"]
