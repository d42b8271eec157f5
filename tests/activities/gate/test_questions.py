"""The coder asks: a question, a guess, a registry. And it answers, where no change is wanted."""

import pytest

from nightcrew.core.limits.registries import hosts_for
from tests.support.cli import tasks, wait_for
from tests.support.model_server import ACCEPT, SUBMIT, Say, bash, call, plays, reject
from tests.support.network import fetching, registry
from tests.support.phone import NOTIFY

WHICH = "Which unit?"
GUESS = call("ask", question=WHICH, options=["metres", "feet"], guess="metres")
FINDING = "It is the cache.\n\n    lookup(key)  # Never expires.\n" + "More. " * 1_000 + "The end."


def write(text):
    return bash(f"echo {text} > unit.txt")


def of_kind(status, kind):
    return [request["id"] for request in status["requests"] if request["kind"] == kind]


def replays(scenario):
    scenario.cli.settle()
    return scenario.cli.json("replay", scenario.id)["same"]


@pytest.mark.slow
def test_without_a_guess_it_waits_and_an_answer_counts_once(scenario, model):
    hasty = Say([*call("ask", question=WHICH).calls, *write("no").calls, *SUBMIT.calls])
    model.respond = plays(hasty, write("feet"), SUBMIT)

    [asked] = of_kind(scenario.run(code=3), "question")

    assert len(model.requests) == 1 and WHICH in scenario.cli("inbox").stdout
    assert f"nightcrew answer {asked}" in scenario.report()
    assert "no guess" in scenario.cli("approve", asked, code=2).stderr
    scenario.cli("answer", asked, "Feet, please.", "--by", "Ada")
    assert "already answered by Ada" in scenario.cli("answer", asked, "No.", code=2).stderr
    scenario.wait()
    assert "Held back until" in scenario.told() and scenario.told().count("Feet, please.") == 1
    assert "Feet, please." in scenario.told("reviewer")
    assert replays(scenario)


def test_an_answer_that_differs_from_the_guess_withdraws_the_change(scenario, model, phone):
    noted = call("submit", summary="Add it", notes="Mind the gap.")
    usual = plays(GUESS, write("metres"), noted, write("feet"), SUBMIT)

    def respond(request):
        if request.turn == 1:  # People hear of it while the task is still at work.
            wait_for(lambda: phone.got)
        return usual(request)

    model.respond = respond
    status = scenario.run(code=3, deliver="merge", notify=NOTIFY, env={"NIGHT_URLS": phone.url})
    [asked], [stale] = of_kind(status, "question"), of_kind(status, "merge")
    assert WHICH in phone.got[0]["message"] and "metres" in scenario.told("reviewer")
    assert "It rests on a guess" in scenario.cli("inbox", stale).stdout

    scenario.cli("answer", asked, "feet")
    [merge] = scenario.wait(code=3)["requests"]

    assert "stale" in scenario.cli("approve", stale, code=2).stderr
    assert "rests on a guess" not in scenario.cli("inbox", merge["id"]).stdout
    scenario.cli("approve", merge["id"])
    scenario.wait()
    assert scenario.repo.show("main", "unit.txt") == "feet\n"
    report = scenario.report()
    assert "The answer: feet" in report and "an earlier submission: Mind the gap." in report
    assert replays(scenario)


@pytest.mark.parametrize(
    ("deliver", "reply"),
    [
        ("merge", lambda status: ("approve", *of_kind(status, "merge"))),
        ("branch", lambda status: ("answer", *of_kind(status, "question"), "metres.")),
        pytest.param(
            "branch",
            lambda status: ("approve", *of_kind(status, "question")),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_guess_that_is_confirmed_costs_no_call(scenario, model, deliver, reply):
    model.respond = plays(GUESS, write("metres"), SUBMIT)
    status = scenario.run(code=3, deliver=deliver)

    scenario.cli(*reply(status))

    [task] = scenario.wait()["tasks"]
    assert (task["status"], task["flags"], len(model.requests)) == ("done", [], 4)


@pytest.mark.slow
def test_questions_are_limited_and_a_message_or_a_drop_ends_the_wait(scenario, model):
    model.respond = plays(
        call("ask", question="One?"), call("ask", question="Two?"), write("x"), SUBMIT
    )
    scenario.run(code=3, limits={"questions": 1}, tasks=tasks("job", "other"))

    scenario.cli("steer", scenario.id, "job", "Use feet.")
    scenario.cli("drop", scenario.id, "other")

    assert scenario.wait(code=1)["requests"] == []
    assert "a task may ask 1 time" in scenario.told() and "Use feet." in scenario.told()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("deliver", "kind", "code"), [("merge", "merge", 1), ("branch", "question", 0)]
)
def test_a_final_rejection_leaves_no_guess_open(scenario, model, deliver, kind, code):
    model.respond = plays(GUESS, write("metres"), SUBMIT)
    [request] = of_kind(scenario.run(code=3, deliver=deliver), kind)

    scenario.cli("reject", request, "--reason", "Never.", "--final")

    assert scenario.wait(code=code)["requests"] == [] and len(model.requests) == 4


@pytest.mark.slow
def test_an_answer_reaches_a_coder_that_asked_and_gave_up_in_one_reply(scenario, model):
    both = Say([*call("ask", question=WHICH).calls, *call("give_up", reason="I must know.").calls])
    model.respond = plays(both, write("feet"), SUBMIT)

    scenario.cli("answer", *of_kind(scenario.run(code=3), "question"), "feet")

    assert scenario.wait()["tasks"][0]["status"] == "done"


@pytest.mark.slow
def test_a_host_is_opened_for_the_task_that_asked_and_no_other(scenario, model):
    host = registry(model)
    fetch = bash(fetching(f"tunnel:{host}"))
    ask = call("request_host", host=host, reason="It needs a package.")
    wild = call("request_host", host="*.example.com", reason="All of it.")
    model.respond = plays(wild, ask, fetch, write("x"), SUBMIT)
    requests = scenario.run(code=3, tasks=tasks("job", "other"))["requests"]
    asked = {request["task"]: request["id"] for request in requests}

    assert "not one of the public" in " ".join(scenario.cli("inbox", asked["job"]).stdout.split())
    scenario.cli("approve", asked["job"])
    wait_for(lambda: model.of("reviewer"))
    scenario.cli("reject", asked["other"], "--reason", "Do without.")
    scenario.wait()

    opened, closed = (model.of("coder", task)[-1] for task in ("job", "other"))
    assert "no `*`" in opened.results[0] and "a package" in opened.results[2]
    assert "a package" not in closed.results[2] and "Do without." in closed.text
    assert replays(scenario)


def test_a_registry_stands_for_all_of_its_hosts_or_for_the_users_mirror():
    assert hosts_for("pypi.org", {}) == ("pypi.org", "files.pythonhosted.org")
    mirror = {"PIP_INDEX_URL": "https://me:secret@Mirror.test:8443/simple"}
    assert hosts_for("pypi.org", mirror) == ("mirror.test:8443",)
    assert hosts_for("proxy.golang.org", {"GOPROXY": "off"}) == (
        "proxy.golang.org",
        "sum.golang.org",
    )


def test_a_finding_is_reviewed_shown_whole_and_passed_to_the_task_after_it(scenario, model):
    answer = call("answer", text=FINDING)
    steps = (write("x"), answer, bash("rm unit.txt"), call("answer", text="No idea."), answer)
    finder, usual = plays(*steps, reviews=(reject("Say why."), ACCEPT)), model.respond
    model.respond = lambda request: (finder if request.brief == "why" else usual)(request)

    found, fixed = scenario.run(
        tasks=[*tasks("why"), {"id": "job", "brief": "job", "after": ["why"]}]
    )["tasks"]

    assert (found["status"], found["answer"], found["branch"]) == ("answered", FINDING, None)
    assert (fixed["status"], fixed["answer"]) == ("done", None)
    told = model.of("coder", "why")[-1].text
    assert "you have changed unit.txt" in told and "Say why." in told
    assert "for no change" in model.of("reviewer", "why")[-1].text
    assert FINDING in model.of("coder", "job")[0].text
    report = scenario.report()
    assert "1 of 2 tasks done, 1 answered" in report and "The end." in report
    assert replays(scenario)


@pytest.mark.slow
def test_a_finding_that_is_never_accepted_is_shelved(scenario, model):
    model.respond = plays(call("answer", text="Done."), reviews=(reject("It asks for a change."),))

    [task] = scenario.run(code=1, limits={"review_rounds": 2})["tasks"]

    assert "answer was not accepted in 2 rounds" in task["reason"] and task["answer"] is None


@pytest.mark.slow
def test_an_answered_task_can_be_told_to_make_the_change(scenario, model):
    model.respond = plays(call("answer", text="It is the cache."), write("x"), SUBMIT)
    scenario.run()

    scenario.cli("steer", scenario.id, "job", "Mend it.")

    [task] = scenario.wait()["tasks"]
    assert (task["status"], task["answer"]) == ("done", None)
