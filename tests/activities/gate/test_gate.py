"""Nothing irreversible happens without approval, and every decision is in the audit."""

from tests.support.approvals import asked, card, coders, statuses
from tests.support.cli import Scenario, tasks
from tests.support.model_server import bash, call, plays

GATED = {"paths": [".github/**"]}
CI = "mkdir -p .github; echo 'on: push' > .github/ci.yml"


def audit(scenario):
    return scenario.cli.json("audit", scenario.id)


def test_a_card_shows_the_whole_case_while_other_tasks_go_on(scenario, repo, model):
    long = "x" * 300 + "END"
    work = bash(
        f"echo 'VALUE = 2' > app.py; echo {long} > long.txt; echo '* -diff' >.gitattributes"
    )
    remark = call("verdict", accept=True, findings=[{"file": "app.py", "comment": "Two is bold."}])
    model.respond = plays(work, call("submit", summary="Raise the value"), reviews=[remark])
    before = repo.git("rev-parse", "main")

    status = scenario.run(
        code=3,
        deliver="merge",
        test="echo 7 checks hold",
        limits={"concurrency": 1},
        tasks=[{"id": "first", "brief": "One is too few."}, *tasks("second")],
    )

    assert (status["status"], set(statuses(status).values())) == ("parked", {"waiting"})
    assert repo.git("rev-parse", "main") == before
    assert scenario.delivered("app.py", "first") == "VALUE = 2\n"
    listed = [r for r in scenario.cli.json("inbox") if r["run"] == scenario.id]
    assert [(r["task"], r["kind"]) for r in listed] == [("first", "merge"), ("second", "merge")]
    id = asked(status)["first"]
    shown = card(scenario, id)
    for fact in (
        "onto main",
        "One is too few.",
        "Raise the value",
        "-VALUE = 1 +VALUE = 2",
        "The tests passed: echo 7 checks hold",
        "Two is bold.",
        "Spent so far",
        f"nightcrew approve {id}",
        "the coder gets your reason",
        "--final",
    ):
        assert fact in shown
    assert long in shown.replace(" ", "")
    assert "+VALUE = 2" in model.of("reviewer")[0].text


def test_a_rejection_goes_to_the_coder_and_a_final_one_to_the_shelf(scenario, repo, model):
    cli = scenario.cli
    model.respond = coders(job=["echo first > new.txt", "echo second > new.txt"])
    first = asked(scenario.run(code=3, deliver="merge", tasks=tasks("job", "unwanted")))

    cli("reject", first["job"], "--reason", "Say second.", "--by", "Ada")
    cli("reject", first["unwanted"], "--reason", "Never.", "--final", "--by", "Bo")
    status = scenario.wait(code=3)

    second = asked(status)["job"]
    assert second != first["job"]
    assert "Ada rejected an earlier request: Say second." in cli("inbox", second).stdout
    traced = cli.json("trace", scenario.id, "--task", "job")["children"][0]["children"]
    assert [node["outcome"] for node in traced if node["kind"] == "request"] == ["rejected", None]
    assert "Say second." in model.of("coder", "job")[-1].text
    assert "Say second." in model.of("reviewer", "job")[-1].text
    assert "already rejected by Ada" in cli("approve", first["job"], code=2).stderr
    assert statuses(status) == {"job": "waiting", "unwanted": "shelved"}
    assert "Bo: Never." in status["tasks"][1]["reason"]
    assert len(model.of("coder", "unwanted")) == 2
    assert repo.files("main") == ["app.py"]

    cli("approve", second, "--by", "Cy")
    scenario.wait(code=1)

    assert repo.files("main") == ["app.py", "new.txt"]
    assert repo.show("main", "new.txt") == "second\n"
    assert "newer commits" not in scenario.report()
    recorded = [entry for entry in audit(scenario) if not entry["ignored"]]
    assert [(e["by"], e["via"], e["word"], e["evidence"]["request"]) for e in recorded] == [
        ("Ada", "cli", "reject", first["job"]),
        ("Bo", "cli", "reject", first["unwanted"]),
        ("Cy", "cli", "approve", second),
    ]
    seen = recorded[-1]["evidence"]
    assert (seen["tests"], seen["review"]) == ("true: passed", "accepted")
    assert seen["patch_id"] != recorded[0]["evidence"]["patch_id"]
    assert "Ada (cli): reject" in cli("audit", scenario.id).stdout


def test_approve_takes_several_ids_and_tells_the_truth_about_each(scenario, repo, model):
    cli, other = scenario.cli, Scenario(scenario.cli, repo, model)
    model.respond = coders(steered=["echo 1 > steered.txt", "echo 2 > steered.txt"])
    other.start(deliver="merge", tasks=tasks("elsewhere"))
    ids = asked(scenario.run(code=3, deliver="merge", tasks=tasks("good", "steered")))
    ids |= asked(other.wait(code=3))
    cli("steer", scenario.id, "steered", "Make it two.")

    given = ["unknown", ids["steered"], ids["good"], ids["good"], ids["elsewhere"]]
    said = " ".join(cli("approve", *given, "--by", "Ada", code=2).stderr.split())

    assert "no request `unknown`" in said
    assert f"{ids['steered']} is stale" in said
    assert f"{ids['good']} was already approved by Ada" in said
    assert said.count("Approved") == 2
    other.wait()
    assert statuses(scenario.wait(code=3)) == {"good": "done", "steered": "waiting"}
    assert repo.files("main") == ["app.py", "elsewhere.txt", "good.txt"]
    assert repo.git("status", "--porcelain") == ""


def test_gated_paths_keep_a_branch_unwritten_until_a_person_agrees(scenario, repo, model):
    repo.commit({".github/old.yml": "on: never\n"})
    model.respond = coders(edits=[CI], moves=["mv .github/old.yml old.yml"])

    status = scenario.run(code=3, gate=GATED, tasks=tasks("edits", "moves", "plain"))

    assert statuses(status) == {"edits": "waiting", "moves": "waiting", "plain": "done"}
    assert {request["kind"] for request in status["requests"]} == {"paths"}
    assert repo.git("branch", "--list", "nightcrew/*").split() == [scenario.branch("plain")]
    assert "gated paths: .github/ci.yml" in card(scenario, asked(status)["edits"])

    scenario.cli("approve", asked(status)["edits"])
    scenario.cli("reject", asked(status)["moves"], "--reason", "No.", "--final")
    scenario.wait(code=1)

    assert scenario.delivered(".github/ci.yml", "edits") == "on: push\n"
    assert repo.git("branch", "--list", scenario.branch("moves")) == ""
    assert ".github/ci.yml" not in repo.files("main")


def test_a_merge_of_gated_paths_asks_once_and_pushes_nothing_before(scenario, repo, model):
    model.respond = coders(job=[CI])

    [request] = scenario.run(code=3, gate=GATED, deliver="merge")["requests"]

    assert request["kind"] == "merge"
    assert "gated paths: .github/ci.yml" in card(scenario, request["id"])
    assert repo.git("branch", "--list", "nightcrew/*") == ""
    scenario.cli("approve", request["id"])
    scenario.wait()
    assert repo.show("main", ".github/ci.yml") == "on: push\n"


def test_a_partial_branch_leaves_gated_paths_out(scenario, repo, model):
    repo.commit({".github/old.yml": "on: never\n"})
    model.respond = coders(job=[f"{CI}; rm .github/old.yml; echo new > new.txt"])
    [request] = scenario.run(code=3, gate=GATED, budget={"turns": 1})["requests"]

    scenario.cli("reject", request["id"], "--reason", "Enough.")
    [task] = scenario.wait(code=1)["tasks"]

    assert repo.files(task["branch"]) == [".github/old.yml", "app.py", "new.txt"]
    assert ".github/ci.yml" in task["reason"]


def test_a_spent_budget_and_a_parked_merge_are_both_open_and_both_answered(scenario, repo, model):
    model.respond = coders()
    one_by_one = {"limits": {"concurrency": 1}, "budget": {"turns": 4, "task": {"turns": 9}}}

    status = scenario.run(code=3, deliver="merge", tasks=tasks("first", "second"), **one_by_one)

    merge, budget = status["requests"]
    assert (merge["kind"], budget["kind"]) == ("merge", "budget")
    scenario.cli("approve", merge["id"])
    assert scenario.wait(code=3)["requests"] == [budget]
    assert repo.files("main") == ["app.py", "first.txt"]
    scenario.cli("approve", budget["id"])
    scenario.cli("approve", asked(scenario.wait(code=3))["second"])
    assert scenario.wait()["status"] == "finished"
    assert repo.files("main") == ["app.py", "first.txt", "second.txt"]


def test_a_stopped_run_holds_an_approved_merge_and_a_drop_takes_the_approval_back(scenario, repo):
    cli = scenario.cli
    first = asked(scenario.run(code=3, deliver="merge"))["job"]
    cli("stop", scenario.id)
    cli("approve", first)
    assert scenario.wait(code=3)["status"] == "stopped"

    cli("drop", scenario.id, "job")
    cli("retry", scenario.id, "job")
    second = asked(scenario.wait(code=3))["job"]

    assert second != first
    assert repo.files("main") == ["app.py"]
    cli("pause", scenario.id)
    cli("approve", second)
    scenario.wait()
    assert repo.show("main", "new.txt") == "new\n"
