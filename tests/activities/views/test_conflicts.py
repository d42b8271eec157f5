"""Changes that conflict are marked before anyone approves, and one that comes back says why."""

import shutil

import pytest

from nightcrew.host.home import Home
from nightcrew.views import merged_by_hand
from nightcrew.views.conflicts import pairs
from nightcrew.views.document import as_markdown
from nightcrew.views.links import run_path
from nightcrew.views.report.cards import card as card_of
from nightcrew.views.temporal_ui import details
from tests.support.approvals import asked, card, coders
from tests.support.cli import tasks
from tests.support.model_server import SUBMIT, bash, call, plays
from tests.support.pull_requests import ENV, with_pull_requests
from tests.support.site import served_here

LINES = "".join(f"line {n}\n" for n in range(1, 41))
RESOLVE = "sed -i '/^[<=>]\\{7\\}/d' app.txt"


def edit(**words):
    return "; ".join(f"sed -i '{n}s/.*/{word}/' app.txt" for word, n in words.items())


def rivals(scenario):
    inbox = (r for r in scenario.cli.json("inbox") if r["run"] == scenario.id)
    return {r["task"]: [rival["task"] for rival in r["conflicts"]] for r in inbox}


def test_a_conflict_is_marked_and_the_order_that_is_advised_works(own_scenario, model, monkeypatch):
    scenario, cli = own_scenario, own_scenario.cli
    scenario.repo.commit({"app.txt": LINES})
    model.respond = coders(
        small=[edit(small=10), RESOLVE], large=[edit(large=10, more=20)], apart=[edit(apart=35)]
    )
    status = scenario.run(code=3, deliver="merge", tasks=tasks("small", "large", "apart"))
    requests = asked(status)

    assert rivals(scenario) == {"small": ["large"], "large": ["small"], "apart": []}
    monkeypatch.setattr(pairs, "open_versions", None)  # Git has been asked once, and that will do.
    order = "approve large first, then small. Approving small sends it back to the coder"
    with served_here(cli.home) as site:
        paths = ("/", "/inbox", run_path(scenario.id), f"/inbox/{requests['small']}")
        pages = [site.get(path) for path in paths]
    inbox = cli("inbox").stdout
    for shown in (inbox, scenario.report(), card(scenario, requests["large"])):
        assert order in shown
    assert all(order in page.text for page in pages)
    for listing in (inbox, pages[0].body, pages[1].body):
        assert listing.index(requests["large"]) < listing.index(requests["small"])
    assert "conflict" not in card(scenario, requests["apart"]).replace(str(scenario.repo.path), "")
    assert "It may conflict with large, apart." in details(
        scenario.state(), Home(scenario.cli.home)
    )
    monkeypatch.undo()

    cli("approve", requests["large"])
    scenario.wait(code=3)
    doomed = card(scenario, requests["small"])
    assert "conflicts with large, which is merged, in app.txt" in doomed
    assert "fast-forward" not in doomed and "--name reject" in doomed
    cli("approve", requests["small"])
    again = asked(scenario.wait(code=3))["small"]

    assert rivals(scenario) == {"small": [], "apart": []}
    run = scenario.state()
    with cli.journal() as journal:
        shown = as_markdown(card_of(journal, run, run.requests[again], Home(cli.home)))
    news = shown.partition("## Since you last looked")[2].partition("## What approving")[0]
    assert "It conflicted with newer commits in app.txt, and went back to the coder." in news
    changed = [line for line in news.splitlines() if line[:1] in ("+", "-")][2:]
    assert changed == ["-<<<<<<< earlier-change", "-=======", "->>>>>>> new-base"]


@pytest.mark.slow
def test_a_stack_does_not_conflict_with_itself_and_goes_first(own_scenario, model):
    scenario = own_scenario
    scenario.repo.commit({"app.txt": LINES})
    model.respond = coders(
        rival=[edit(rival=10, bigger=20)],
        base=[edit(base=10)],
        top=[edit(top=11)],
        far=[edit(far=35)],
    )
    stacked = [{"id": id, "brief": id, "after": "base"} for id in ("top", "far")]
    scenario.run(tasks=[*tasks("rival", "base"), *stacked])

    report = scenario.report()

    assert "rival conflicts with base in app.txt" in report
    assert "merge base, top, far first, then rival" in report.replace("far, top", "top, far")
    for pair in ("with far", "top conflicts with base", "far conflicts"):
        assert pair not in report


@pytest.mark.slow
def test_a_pull_request_that_conflicts_is_mended_by_the_steer_that_is_advised(
    own_scenario, model, github, monkeypatch
):
    scenario, cli = own_scenario, own_scenario.cli
    monkeypatch.setattr(merged_by_hand, "_REMOTE_EVERY", 0.001)
    model.respond = coders(a=["seq 3 > app.py"], b=["echo b > app.py", "seq 4 > app.py"])
    status = scenario.run(code=3, env=ENV, tasks=tasks("a", "b"), **with_pull_requests(github))
    shown = card(scenario, asked(status)["b"])
    assert "merge a first, then b" in shown
    assert f'nightcrew steer {scenario.id} b "Rebase it"' in shown
    cli("approve", *asked(status).values())
    scenario.wait()

    github.git("update-ref", "refs/heads/main", github.tip(scenario.branch("a")))
    assert "b conflicts with a, which is merged, in app.py" in scenario.report()
    cli("steer", scenario.id, "b", "Rebase it")
    again = asked(scenario.wait(code=3))["b"]

    assert "It conflicts with" not in card(scenario, again)
    cli("approve", again)
    scenario.wait()
    github.git("merge-base", "--is-ancestor", "main", scenario.branch("b"))


@pytest.mark.slow
def test_a_rejected_change_shows_only_what_is_new_even_on_a_moved_base(own_scenario, model):
    scenario, cli = own_scenario, own_scenario.cli
    scenario.repo.commit({"app.txt": LINES})
    model.respond = coders(job=[edit(first=5), edit(second=20)])
    first = asked(scenario.run(code=3, deliver="merge"))["job"]
    scenario.repo.commit({"app.txt": LINES.replace("line 35", "theirs"), "other.txt": "noise\n"})
    cli("reject", first, "--reason", "Do <b>more</b>.", "--by", "Ada")
    second = asked(scenario.wait(code=3))["job"]

    with served_here(cli.home) as site:
        page, patch = site.get(f"/inbox/{second}"), site.get(f"/inbox/{second}/interdiff").body
        site.get(f"/inbox/{first}/interdiff", 404)

    assert "Since you last looked Ada rejected an earlier request: Do <b>more</b>." in page.text
    assert [line for line in patch.splitlines() if line[0] in "+-"][2:] == ["-line 20", "+second"]
    assert "Since you last looked" not in card(scenario, first)


@pytest.mark.slow
def test_an_overturned_guess_and_a_steer_are_given_as_the_reason(own_scenario, model):
    scenario, cli = own_scenario, own_scenario.cli
    rounds = [
        step for word in ("red", "blue", "navy") for step in (bash(f"echo {word} > c"), SUBMIT)
    ]
    model.respond = plays(call("ask", question="Which colour?", guess="red"), *rounds)
    [question] = [
        r for r in scenario.run(code=3, deliver="merge")["requests"] if r["kind"] != "merge"
    ]

    cli("answer", question["id"], "blue")
    answered = card(scenario, asked(scenario.wait(code=3))["job"])
    cli("steer", scenario.id, "job", "Darker.")
    steered = card(scenario, asked(scenario.wait(code=3))["job"])

    assert "Its guess was wrong. Which colour? The answer: blue" in answered
    assert "-red +blue" in answered
    assert "It was steered: Darker." in steered
    assert "-blue +navy" in steered
    assert "guess was wrong" not in steered


@pytest.mark.slow
def test_cards_still_open_without_the_mirror_and_the_repository(own_scenario, model, tmp_path):
    scenario, cli = own_scenario, own_scenario.cli
    model.respond = coders(a=["echo a > app.py", "echo aa > app.py"], b=["echo b > app.py"])
    first = asked(scenario.run(code=3, deliver="merge", tasks=tasks("a", "b")))
    cli("reject", first["a"], "--reason", "Twice.")
    request = asked(scenario.wait(code=3))["a"]

    shutil.rmtree(cli.home / "mirrors")
    scenario.repo.path.rename(tmp_path / "away")
    blind = card(scenario, request)
    assert "could not be checked" in scenario.report()
    (tmp_path / "away").rename(scenario.repo.path)

    assert "It changes the same files as b. Whether they conflict could not be checked" in blind
    assert "It could not be compared with request" in blind
    assert "It conflicts with b in app.py" in card(scenario, request)
    assert "-a +aa" in card(scenario, request)


@pytest.mark.slow
def test_the_report_and_the_page_follow_what_a_person_does_with_the_branches(own_scenario, model):
    scenario, git = own_scenario, own_scenario.repo.git
    scenario.repo.commit({"old.txt": LINES})
    model.respond = coders(a=["echo a > app.py; mv old.txt new.txt"], b=["echo b > app.py"])
    scenario.run(test="echo 7 checks pass", tasks=tasks("a", "b"))
    before = scenario.report()
    with served_here(scenario.cli.home) as site:
        stamp = site.get("/").headers["etag"]

        git("merge", "-q", scenario.branch("a"))

        morning = site.get("/", if_none_match=stamp).text
        task = site.get(f"{run_path(scenario.id)}/tasks/a").text
    after = scenario.report()

    assert "merge a first, then b. When you merge b, git stops at the conflict" in before
    assert [f"merge {scenario.branch('a')}" in report for report in (before, after)] == [
        True,
        False,
    ]
    assert f"merge {scenario.branch('b')}" in after
    for shown in (after, morning):
        assert f"Merged into main with {git('rev-parse', 'main')[:10]}" in shown
        assert "b conflicts with a, which is merged, in app.py" in shown
    for shown in (after, task):
        assert shown.partition("The tests passed: echo 7 checks pass")[2].count("7 checks pass")
    # A rename adds and removes no line, wherever it is counted.
    assert all("2 files, +1 -1" in s for s in (after, scenario.cli("trace", scenario.id).stdout))
    assert "+41" not in morning
    assert "old.txt → new.txt +0 \N{MINUS SIGN}0" in task

    git("branch", "-D", scenario.branch("b"))
    scenario.cli("prune", scenario.id)
    pruned = scenario.report()
    assert f"Not merged, and {scenario.branch('b')} was deleted" in pruned
    assert "conflicts with" not in pruned
