"""`checkout` and `fork`: going back to a checkpoint, and taking another way from there."""

import os
from contextlib import closing

import pytest

from nightcrew.core.errors import BadInput
from nightcrew.core.state.checkpoints import find_checkpoint
from nightcrew.core.state.past import rewind
from nightcrew.rewind.amendments import Amendment
from nightcrew.rewind.forks import plan_fork
from tests.support.cli import Repo, Scenario, write_toml
from tests.support.model_server import ACCEPT, SUBMIT, ModelServer, Say, bash, call, plays
from tests.support.replays import assert_replays

RULE = "Once notes.txt has both lines, stop checking and submit."
BRIEF = "Write the notes."
FIRST = bash("printf 'one\\r\\n' > notes.txt; echo x > run; chmod +x run; ln -s run link")
SECOND = Say([("bash", {"command": "echo two >> notes.txt; rm app.py"}), *bash("echo 7").calls])


def coder(request):
    """It checks its work for ever, unless something tells it when to stop."""
    if request.role == "reviewer":
        return ACCEPT
    if RULE in request.text:
        return SUBMIT
    return plays(FIRST, SECOND, bash("cat notes.txt"))(request)


@pytest.fixture(scope="module")
def stalled(cli, tmp_path_factory):
    files = {"app.py": "VALUE = 1\n", ".gitattributes": "* text=auto\n"}
    with closing(ModelServer()) as model:
        scenario = Scenario(cli, Repo(tmp_path_factory.mktemp("stalled") / "repo", files), model)
        model.respond = coder
        priced = model.settings(price={"input": 3, "output": 15})
        scenario.run(code=1, tasks=[{"id": "job", "brief": BRIEF}], model=priced)
        yield scenario
        assert not model.refused


def fork(scenario, checkpoint, *amendment, code=0, of=None):
    """The fork's status once it is idle, and the requests that it made."""
    before = len(scenario.model.requests)
    id = scenario.cli("fork", of or scenario.id, checkpoint, *amendment).stdout.strip()
    return scenario.cli.json("wait", id, code=code), scenario.model.requests[before:]


def spent_today(scenario):
    with scenario.cli.journal() as journal, journal.write() as tx:
        return tx.ledger.day(tx.run(scenario.id).pins.day_of(tx.now)).tokens


def test_a_stalled_task_forked_three_turns_back_with_a_stopping_rule_finishes(stalled):
    original, events, today = stalled.status(), stalled.events(), spent_today(stalled)
    (task,) = original["tasks"]
    assert task["status"] == "shelved" and "stalled" in task["reason"]
    turn = task["turns"] - 3

    status, requests = fork(stalled, f"job@{turn}", "--message", RULE, "--by", "maintainer")

    id, (done,) = status["id"], status["tasks"]
    assert (done["status"], done["turns"]) == ("done", turn + 2)
    assert stalled.repo.show(done["branch"], "notes.txt") == "one\ntwo\n"
    assert done["branch"] == f"nightcrew/{id}/job"
    then = stalled.model.of("coder")[turn - 1].messages
    assert requests[0].messages[: len(then)] == then and requests[0].turn == turn
    assert RULE in requests[0].messages[-1][1]
    assert stalled.events() == events

    own = sum(request.input_tokens + ModelServer.OUTPUT_TOKENS for request in requests)
    assert status["spent"]["tokens"] == done["spent"]["tokens"] == own
    assert spent_today(stalled) - today == own
    logged = [event["spend"] for event in stalled.cli.events(id) if "spend" in event]
    assert sum(spend["input_tokens"] + spend["output_tokens"] for spend in logged) == own

    futures = stalled.cli.json("futures", id)
    old, new = futures["original"], futures["fork"]
    assert (old["status"], old["turns"], new["status"], new["turns"]) == ("shelved", 3, "done", 2)
    since = stalled.model.of("coder")[turn : turn + 3]
    assert old["spent"]["input_tokens"] == sum(request.input_tokens for request in since)
    assert [line["did"] for line in new["lines"]] == ["submit", "verdict"]
    assert "+two" in old["diff"] and "+two" in new["diff"]
    assert stalled.cli.json("audit", id)[0]["by"] == "maintainer"
    assert assert_replays(stalled.cli, id).requests == 2


def test_a_fork_amends_a_result_and_its_own_fork_the_brief_and_then_the_model(stalled, model):
    status, requests = fork(stalled, "job@2", "--result", RULE, "--call", 2)
    assert requests[0].results[1:] == [stalled.model.of("coder")[2].results[1], RULE]

    status, requests = fork(stalled, "job@2", "--brief", "Write less.", of=status["id"])
    assert [request.brief for request in requests] == ["Write less."] * 2
    assert BRIEF not in requests[0].text and requests[0].results[-1] == RULE

    model.respond = coder
    other = {"test": "false", "model": model.settings("anthropic")}
    file = write_toml(stalled.config.with_name("other.toml"), other)
    status, requests = fork(stalled, "job@2", "--model", file, of=status["id"])
    assert not requests and status["model"] == "anthropic:claude-sonnet-4-6"
    assert (model.requests[0].brief, model.requests[0].results[-1]) == ("Write less.", RULE)
    assert_replays(stalled.cli, status["id"])


def test_a_shorter_result_shrinks_a_request_whose_tokens_are_estimated(scenario, model):
    replies = bash("seq 3000 | tee numbers"), SUBMIT
    scenario.play(*(Say(reply.calls, usage=False) for reply in replies))

    status, (shorter, *_) = fork(scenario, "job@1", "--result", "short")

    first, second = (e["spend"]["input_tokens"] for e in scenario.events("model.replied")[:2])
    forked = scenario.cli.events(status["id"], "model.replied")[0]["spend"]["input_tokens"]
    assert shorter.results == ["short"]
    assert first < forked < first + 200 < second


def test_checkout_gives_the_files_byte_for_byte(stalled, tmp_path):
    def files_at(turn):
        stalled.cli("checkout", stalled.id, f"job@{turn}", folder := tmp_path / str(turn))
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    base = {".gitattributes": b"* text=auto\n"}
    assert files_at(0) == base | {"app.py": b"VALUE = 1\n"}
    assert files_at(2) == base | {"notes.txt": b"one\r\ntwo\n", "run": b"x\n", "link": b"x\n"}
    assert os.access(tmp_path / "2/run", os.X_OK) and (tmp_path / "2/link").is_symlink()

    refusal = stalled.cli("checkout", stalled.id, "job@2", tmp_path / "0", code=2).stderr
    assert "is not empty" in refusal and (tmp_path / "0/app.py").exists()


@pytest.mark.parametrize(
    ("checkpoint", "amendment", "told"),
    [
        ("job@2", {"message": "a", "brief": "b"}, "one thing, not --message and --brief"),
        ("job@2", {"result": "a"}, "--call:\n  1: bash echo two"),
        ("job@1", {"result": "a", "call": 2}, "Name one of the calls"),
        ("job@0", {"result": "a"}, "called no tool"),
        ("job@1", {"call": 1}, "together with --result"),
        ("job@1", {"brief": BRIEF}, "brief already"),
        ("job@1", {"model": "antropic:claude"}, "Did you mean `anthropic`"),
        ("job@99", {}, "has finished 8 turns"),
    ],
)
def test_an_amendment_that_cannot_be_made_is_refused(stalled, checkpoint, amendment, told):
    with stalled.cli.journal() as journal, pytest.raises(BadInput, match=told):
        run = journal.run(stalled.id)
        past = rewind(run, journal.records(run.id), find_checkpoint(run, checkpoint))
        plan_fork(journal, past, Amendment(**amendment), os.environ)


def test_a_branch_in_the_way_of_a_forks_is_named(scenario, repo):
    scenario.play(call("answer", text="Nothing is wrong."))

    for branch in ("nightcrew", "nightcrew/again", "nightcrew/again/job"):
        repo.git("branch", branch)
        refusal = scenario.cli("fork", scenario.id, "job@0", "--id", "again", code=2).stderr
        assert f"`{branch}` is in the way" in refusal
        repo.git("branch", "-D", branch)


def test_the_result_of_a_call_that_hands_in_the_work_cannot_be_replaced(scenario):
    scenario.play(call("answer", text="Nothing is wrong."))

    refusal = scenario.cli("fork", scenario.id, "job@1", "--result", "No.", code=2).stderr

    assert "`answer` takes effect whatever its result says" in refusal


def test_a_fork_inherits_no_approval_or_branch_and_repeats_no_effect(
    scenario, repo, model, tmp_path
):
    steps = (bash("echo 1 > one.txt"), SUBMIT, bash("echo 2 > two.txt"), SUBMIT)
    model.respond, deploys = plays(*steps), tmp_path / "deploys"

    def approve(status, code):
        scenario.cli("approve", status["requests"][0]["id"])
        return scenario.cli.json("wait", status["id"], code=code)

    effects = [{"name": "deploy", "run": f"echo once >> {deploys}"}]
    asked = scenario.run(code=3, deliver="merge", effects=effects)
    approve(approve(asked, code=3), code=0)
    refs = repo.git("show-ref")

    status, requests = fork(scenario, "job@3", code=3)  # The reviewer has just accepted.

    assert not requests and status["effects"] == [] and not status["tasks"][0]["merged"]
    assert [r["kind"] for r in status["requests"]] == ["merge"]
    assert status["requests"][0]["id"] != asked["requests"][0]["id"]
    assert set(refs.splitlines()) < set(repo.git("show-ref").splitlines())
    approve(status, code=0)
    assert deploys.read_text() == "once\n"
    assert_replays(scenario.cli, scenario.id)
    assert_replays(scenario.cli, status["id"])


@pytest.mark.slow
def test_a_chained_task_is_checked_out_and_forked_on_the_work_that_it_follows(
    scenario, repo, model, tmp_path
):
    def respond(request):
        name = request.brief + "-again" * ("Once more" in request.text)
        return plays(*[bash(f"echo 1 > {name}.txt"), SUBMIT] * 2)(request)

    model.respond = respond
    scenario.run(tasks=[{"id": "a", "brief": "a"}, {"id": "b", "brief": "b", "after": ["a"]}])

    scenario.cli("checkout", scenario.id, "b@1", tmp_path / "files")
    status, _ = fork(scenario, "b@0", "--brief", "c")
    scenario.cli("steer", status["id"], "b", "Once more")
    (task,) = scenario.cli.json("wait", status["id"])["tasks"]

    assert {path.name for path in tmp_path.glob("files/*")} == {"a.txt", "app.py", "b.txt"}
    assert repo.files(task["branch"]) == ["a.txt", "app.py", "c-again.txt", "c.txt"]
    assert repo.git("rev-parse", f"{task['branch']}~2") == repo.git(
        "rev-parse", scenario.branch("a")
    )
