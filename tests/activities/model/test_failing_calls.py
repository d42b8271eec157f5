"""Every way in which a call can fail or outlast its time has a designed answer."""

import json
import random
import socket
import threading
from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import pytest

from nightcrew.core.state.events import RunReconfigured
from nightcrew.journal.blobs import Blob
from nightcrew.journal.store import Journal
from tests.support.approvals import set_curfew_soon, statuses
from tests.support.cli import tasks, wait_for
from tests.support.model_server import (
    ACCEPT,
    ONE_IN_CI,
    SUBMIT,
    ModelServer,
    Say,
    bash,
    one_provider_in_ci,
    plays,
    refuse,
)

WRITE = bash("echo new > new.txt")
AT_ONCE = Say([*WRITE.calls, *SUBMIT.calls])
DOWN = refuse(503, "Down for now.")
BRISK = {"backoff": "0.02s", "max_backoff": "0.2s"}
PRICE = {"input": 3.0, "output": 15.0}


def first(*answers, then=None):
    """These answers to the first requests, whoever sends them."""
    left, then = iter(answers), then or plays(AT_ONCE)
    return lambda request: next(left, None) or then(request)


def by_task(**responders):
    usual = plays(AT_ONCE)
    return lambda request: responders.get(request.brief, usual)(request)


def reasons(status):
    return {task["id"]: task["reason"] for task in status["tasks"]}


def total(events, measure):
    return sum(event.get("spend", {}).get(measure, 0) for event in events)


def tokens(events):
    return total(events, "input_tokens") + total(events, "output_tokens")


def of_kind(events, kind):
    return [event for event in events if event["kind"] == kind]


# --- Transient faults


@pytest.mark.parametrize("provider", ONE_IN_CI[:2])  # The others may be thinking while silent.
@pytest.mark.slow
def test_transient_faults_are_retried_and_those_that_cost_are_charged(scenario, model, provider):
    free = [refuse(500), refuse(529, type="overloaded_error"), refuse(408), refuse(429)]
    costly = [
        Say(fault="silence"),
        Say(fault="hangup"),
        replace(bash("echo half > half.txt"), fault="early"),
        Say(text="So", fault="error", error={"type": "overloaded_error", "message": "Overloaded"}),
    ]
    model.respond = first(*free, *costly)

    status = scenario.run(
        model=model.settings(provider, price=PRICE),
        retry=BRISK | {"attempts": 20, "breaker_failures": 20},
        timeouts={"model_idle": "3s"},
    )

    events = scenario.events()
    failed = of_kind(events, "step.failed")[:8]
    assert [event["fault"] for event in failed] == [*["outage"] * 3, "rate_limit", *["outage"] * 4]
    assert [total([event], "usd") > 0 for event in failed] == [False] * 4 + [True] * 4
    assert "timeouts.model_idle" in failed[4]["error"]
    assert len({request.body for request in model.requests[:9]}) == 1
    assert len(of_kind(events, "model.sent")) == len(model.requests), "the SDK retried by itself"
    assert status["spent"]["tokens"] == tokens(events)
    assert "half.txt" not in scenario.repo.files(scenario.branch())


def test_a_chat_stream_that_the_server_aborts_is_no_reply(scenario, model):
    model.respond = first(replace(bash("echo half > half.txt"), finish="abort"))

    scenario.run()

    assert "half.txt" not in scenario.repo.files(scenario.branch())
    assert len(scenario.events("step.failed")) == 1


@one_provider_in_ci
def test_a_reply_with_no_usage_is_charged_at_the_estimate(scenario, model, provider):
    thoughtful = replace(AT_ONCE, usage=False, thinking="Let me think. " * 300)
    model.respond = plays(thoughtful, reviews=[replace(ACCEPT, usage=False)])

    scenario.run(model=model.settings(provider, price=PRICE))

    replies = scenario.events("model.replied")
    for reply, request in zip(replies, model.requests, strict=True):
        assert reply["estimated"] and reply["spend"]["usd"] > 0
        assert request.input_tokens <= reply["spend"]["input_tokens"] < 2 * request.input_tokens
    assert replies[0]["spend"]["output_tokens"] > len(thoughtful.thinking) / 4


@pytest.mark.slow
def test_waits_grow_and_honour_retry_after(scenario, model):
    model.respond = first(*[DOWN] * 4, refuse(503, headers={"Retry-After": "3"}))

    scenario.run(retry={"backoff": "0.05s", "breaker_failures": 20})

    with closing(Journal(scenario.cli.home / "journal.db")) as journal:
        failures = [r for r in journal.records(scenario.id) if r.event.kind == "step.failed"]
    waits = [record.event.retry_at - record.t for record in failures]
    for wait, least in zip(waits, (0.05, 0.1, 0.2, 0.4, 3), strict=True):
        assert least <= wait <= least * 1.5
    assert len({round(wait / 0.05 / 2**n, 4) for n, wait in enumerate(waits[:4])}) > 1, "no jitter"
    for wait, (failed, again) in zip(waits, pairwise(model.requests), strict=False):
        assert again.arrived - failed.ended >= wait


@pytest.mark.slow
def test_twenty_tasks_finish_with_three_calls_in_ten_failing(scenario, model):
    faults = [refuse(500), refuse(529), refuse(429), Say(text="So", fault="early")]
    usual, asked = plays(AT_ONCE), Counter()

    def respond(request):
        asked[request.brief] += 1
        dice = random.Random(f"{request.brief} {asked[request.brief]}")
        return dice.choice(faults) if dice.random() < 0.3 else usual(request)

    model.respond = respond

    status = scenario.run(
        tasks=tasks(*(f"t{n}" for n in range(20))),
        model=model.settings(price=PRICE),
        limits={"concurrency": 5},
        retry=BRISK,
    )

    events = scenario.events()
    failed, replied = of_kind(events, "step.failed"), of_kind(events, "model.replied")
    answered = [request for request in model.requests if request.answer not in faults]
    assert set(statuses(status).values()) == {"done"}
    assert len(failed) == len(model.requests) - len(answered) > 10
    assert tokens(replied) == sum(r.input_tokens + model.OUTPUT_TOKENS for r in answered)
    assert status["spent"]["tokens"] == tokens(replied) + tokens(failed) > tokens(replied)
    assert status["spent"]["usd"] == pytest.approx(total(replied + failed, "usd"))


def test_a_task_that_spends_its_retry_budget_is_shelved(scenario, model):
    turns = plays(WRITE, bash("ls"), bash("pwd"), SUBMIT)
    model.respond = lambda request: DOWN if len(model.requests) % 2 else turns(request)

    status = scenario.run(code=1, retry=BRISK | {"per_task": 2})

    assert "retry.per_task" in reasons(status)["job"] and "Down for now." in reasons(status)["job"]
    assert [request.answer for request in model.requests].count(DOWN) == 3

    scenario.cli("retry", scenario.id, "job")
    scenario.wait()
    assert [request.answer for request in model.requests].count(DOWN) == 5, "a retry renews it"


@pytest.mark.slow
def test_a_server_that_is_not_listening_costs_nothing(scenario, model):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        status = scenario.run(code=1, model=model.settings(base_url=url), retry={"per_task": 1})

    assert f"cannot connect to {url}" in reasons(status)["job"]
    assert status["spent"]["tokens"] == 0


# --- Faults that no retry mends


@one_provider_in_ci
def test_a_rejected_request_and_a_refusal_are_shelved_untried(scenario, model, provider):
    flagged = {"type": "invalid_prompt", "message": "Flagged: invalid_prompt."}
    model.respond = by_task(
        rejected=plays(refuse(400, "No such parameter.", type="invalid_request_error")),
        flagged=plays(Say(text="So", fault="error", error=flagged)),
        refused=plays(replace(WRITE, finish="refusal")),
    )

    bad = ["rejected", "refused", "flagged"]

    status = scenario.run(code=1, model=model.settings(provider), tasks=tasks(*bad, "fine"))

    assert statuses(status) == dict.fromkeys(bad, "shelved") | {"fine": "done"}
    assert "No such parameter." in reasons(status)["rejected"]
    assert "refused" in reasons(status)["refused"]
    assert len(model.of("coder")) == 4
    assert [task["spent"]["tool_calls"] for task in status["tasks"][:2]] == [0, 0]


@pytest.mark.parametrize("many", [6, pytest.param(20, marks=pytest.mark.slow)])
def test_a_bad_key_opens_one_request_for_many_tasks(scenario, model, many):
    usual, ids = plays(AT_ONCE), [f"t{n}" for n in range(many)]

    def respond(request):
        key = request.headers["authorization"].removeprefix("Bearer ")
        return usual(request) if key == "good-key" else refuse(401, f"Incorrect API key: {key}")

    model.respond = respond

    status = scenario.run(
        code=3,
        env={"THE_KEY": "stale-key"},
        model=model.settings(api_key_env="THE_KEY"),
        tasks=tasks(*ids),
        limits={"concurrency": 5},
    )

    [request] = status["requests"]
    assert (status["status"], request["kind"]) == ("parked", "provider")
    assert statuses(status) == dict.fromkeys(ids, "waiting")
    assert "Incorrect API key" in request["summary"]
    assert "stale-key" not in json.dumps(scenario.events())

    scenario.cli("resume", scenario.id, env={"THE_KEY": "good-key"})
    assert statuses(scenario.wait()) == dict.fromkeys(ids, "done")


@one_provider_in_ci
def test_what_only_a_person_can_mend_parks_the_run(scenario, model, provider):
    faults = {
        "credit": refuse(400, "Your credit balance is too low.", type="invalid_request_error"),
        "quota": refuse(429, "insufficient_quota", type="insufficient_quota"),
        "unpaid": refuse(402),
        "forbidden": refuse(403),
        "no-model": refuse(404),
        "moved": refuse(308, headers={"Location": f"{model.url}/v1/elsewhere"}),
    }
    model.respond = lambda request: faults[request.brief]

    status = scenario.run(
        code=3, model=model.settings(provider), tasks=tasks(*faults), limits={"concurrency": 6}
    )

    assert statuses(status) == dict.fromkeys(faults, "waiting")
    assert [request["kind"] for request in status["requests"]] == ["provider"]
    assert (len(model.requests), status["spent"]["tokens"]) == (len(faults), 0)


def test_a_key_that_cannot_be_sent_parks_the_run(scenario, model):
    settings = model.settings(api_key_env="THE_KEY")

    status = scenario.run(code=3, model=settings, env={"THE_KEY": "\u201cpasted-key\u201d"})

    assert "THE_KEY" in status["requests"][0]["summary"]
    assert not model.requests


def test_a_usd_budget_needs_a_price_and_zero_is_one(scenario, model):
    config = scenario.configure(budget={"usd": 5})

    assert "price" in scenario.cli("run", "--config", config, code=2).stderr
    assert not model.requests

    status = scenario.run(model=model.settings(price={"input": 0, "output": 0}))
    assert status["spent"]["usd"] == 0


# --- Timeouts


@pytest.mark.slow
def test_a_call_that_never_answers_times_out_and_is_retried(scenario, model):
    model.respond = first(replace(AT_ONCE, delay=250))

    scenario.run(timeouts={"model": "5s"})

    failed = scenario.events("step.failed")[0]
    assert "timeouts.model)" in failed["error"] and tokens([failed]) > 0


@pytest.mark.slow
def test_a_reply_that_never_ends_uses_up_its_attempts_and_is_no_outage(scenario, model):
    model.respond = plays(Say(text="again and again", fault="endless"))

    status = scenario.run(code=1, timeouts={"model": "5s"}, retry=BRISK | {"attempts": 2})

    assert "retry.attempts" in reasons(status)["job"] and "timeouts.model" in reasons(status)["job"]
    assert len(model.requests) == 2
    assert status["spent"]["output_tokens"] > 0


@pytest.mark.slow
def test_a_turn_that_runs_out_of_time_is_cut_short_and_the_next_goes_on(scenario, model):
    slow = Say([*bash("echo begun; sleep 250").calls, *bash("touch never").calls])
    model.respond = plays(slow, WRITE, SUBMIT)

    scenario.run(timeouts={"turn": "8s"})

    killed, skipped = model.of("coder")[-1].results[:2]
    assert "begun" in killed and "timed out" in killed
    assert "Not run: this turn timed out" in skipped
    assert "never" not in scenario.repo.files(scenario.branch())


@pytest.mark.slow
def test_a_task_that_runs_out_of_time_is_shelved_and_a_retry_carries_on(scenario, model):
    model.respond = plays(bash("echo once >> log; sleep 8"), SUBMIT)

    status = scenario.run(code=1, timeouts={"task": "8s"})

    assert status["status"] == "finished" and "timeouts.task" in reasons(status)["job"]
    assert "+once" in scenario.cli("diff", scenario.id, "job").stdout

    scenario.configure(timeouts={"task": "1h"})
    scenario.cli("retry", scenario.id, "job", "--reload-config")
    scenario.wait()

    assert scenario.delivered("log") == "once\n"
    assert "timeouts.task" in model.of("coder")[-1].messages[-1][1], "the coder is told why"
    [reloaded] = scenario.events("run.reconfigured")
    assert "timeouts.task" in " ".join(reloaded["changes"])


@pytest.mark.slow
def test_a_slow_suite_passes_its_second_try_and_a_hung_one_is_shelved(scenario, model):
    model.respond = plays(AT_ONCE)
    suites = {"hung": "echo stuck here; sleep 250", "slow": "sleep 1.5", "quick": "true"}

    status = scenario.run(
        code=1,
        tasks=[{"id": id, "brief": id, "test": test} for id, test in suites.items()],
        timeouts={"test": ["1s", "8s"]},
    )

    assert statuses(status) == {"hung": "shelved", "slow": "done", "quick": "done"}
    assert "timeouts.test" in reasons(status)["hung"] and "stuck here" in scenario.report()
    tested = scenario.events("change.tested")
    for task, last in (("hung", "timed_out"), ("slow", "passed")):
        assert [e["result"]["outcome"] for e in tested if e["task"] == task] == ["timed_out", last]
    assert not model.of("reviewer", "hung")


def test_a_clean_test_failure_goes_to_the_coder_and_is_not_run_again(scenario, model):
    model.respond = plays(AT_ONCE, bash("touch mended"), SUBMIT)

    scenario.run(test="test -e mended")

    outcomes = [event["result"]["outcome"] for event in scenario.events("change.tested")]
    assert outcomes == ["failed", "passed"]


@pytest.mark.slow
def test_the_curfew_lets_the_turn_finish_and_resume_carries_on(scenario, model):
    go, turns = threading.Event(), plays(bash("echo once >> log"), SUBMIT)
    model.respond = lambda request: go.wait(250) and turns(request)
    scenario.start()
    wait_for(lambda: model.requests)
    set_curfew_soon(scenario)
    wait_for(lambda: scenario.state().paused)
    go.set()

    status = scenario.wait(code=3)
    assert (status["status"], status["tasks"][0]["turns"], len(model.requests)) == ("paused", 1, 1)

    scenario.cli("resume", scenario.id)
    scenario.wait()
    assert scenario.delivered("log") == "once\n"


# --- Outages


@pytest.mark.slow
def test_an_outage_opens_the_breaker_to_one_probe_at_a_time_and_shelves_nothing(scenario, model):
    ids, usual, probes = ["a", "b", "c", "d"], plays(AT_ONCE), []
    together = threading.Barrier(len(ids))

    def respond(request):
        if model.requests.index(request) < len(ids):
            together.wait(120)
            return DOWN
        if len(probes) == 5:
            return usual(request)
        probes.append(request)
        # Held for longer than the others wait between looks, so that a second probe would show.
        return replace(usual(request) if len(probes) == 5 else DOWN, delay=1.2)

    model.respond = respond

    status = scenario.run(
        tasks=tasks(*ids),
        limits={"concurrency": 4},
        retry={"attempts": 2, "backoff": "0.3s", "max_backoff": "0.5s"},
    )

    assert statuses(status) == dict.fromkeys(ids, "done")
    # The first may be the retry of a call that failed before the breaker opened.
    for probe in probes[1:]:
        assert not [r for r in model.requests if probe.arrived < r.arrived < probe.ended]
    for probe, following in pairwise(probes[1:]):
        assert following.arrived - probe.ended >= 0.5
    assert "circuit breaker" in scenario.report()


def test_an_outage_leaves_the_tasks_retry_budget_alone(scenario, model):
    model.respond = first(*[DOWN] * 6, WRITE, DOWN, SUBMIT)

    scenario.run(retry=BRISK | {"breaker_failures": 2, "per_task": 2})

    assert len(scenario.events("step.failed")) == 7


def test_rejections_and_rate_limits_leave_the_breaker_closed(scenario, model):
    model.respond = first(refuse(400), refuse(429), refuse(429))

    status = scenario.run(
        code=1, tasks=tasks("a", "b"), limits={"concurrency": 1}, retry=BRISK | {"attempts": 1}
    )

    assert statuses(status) == {"a": "shelved", "b": "done"}
    assert not scenario.events("task.held")


def test_the_coder_falls_back_in_an_outage_and_the_reviewer_waits(scenario, model):
    turns, back = plays(None, bash("echo spare >> log"), SUBMIT), threading.Event()
    opening = Say(bash("echo main >> log").calls, thinking="Hmm.", call_id="functions.bash:0")
    model.respond = first(opening, then=lambda request: turns(request) if back.is_set() else DOWN)

    with closing(ModelServer()) as spare:
        spare.respond = turns
        scenario.start(
            model=model.settings(fallback=spare.settings("anthropic")),
            retry={"attempts": 2, "backoff": "0.3s", "max_backoff": "1s"},
        )
        wait_for(lambda: len(model.of("reviewer")) > 1 or spare.refused)
        back.set()
        scenario.wait()

    assert not spare.refused and {request.role for request in spare.requests} == {"coder"}
    assert scenario.delivered("log") == "main\nspare\n"
    report = " ".join(scenario.report().split())
    assert "The coder called the fallback model anthropic:claude-sonnet-4-6" in report
    assert "Waited out an outage" in report and "reviewer called the fallback" not in report


def test_the_reviewer_falls_back_when_it_is_given_a_fallback(scenario, model):
    model.respond = plays(AT_ONCE, reviews=[DOWN])

    with closing(ModelServer()) as spare:
        scenario.run(
            roles={"reviewer": {"model": {"fallback": spare.settings("openai")}}},
            retry={"attempts": 1, "backoff": "1m"},
        )

    assert [request.role for request in spare.requests] == ["reviewer"]
    assert "The reviewer called the fallback model" in " ".join(scenario.report().split())


def test_a_prompt_that_an_older_worker_cannot_fill_in_shelves_the_task_with_the_way_on(scenario):
    scenario.run()
    with scenario.cli.journal() as journal, journal.write() as tx:
        prompts = tx.put(Blob.of('{"steered.md": "{{ from_a_later_release }}"}'))
        pins = tx.run(scenario.id).pins.but(prompts=prompts)
        tx.append(scenario.id, [RunReconfigured(pins=pins, changes=())])

    scenario.cli("steer", scenario.id, "job", "More.")

    reason = scenario.wait(code=1)["tasks"][0]["reason"]
    assert "from_a_later_release" in reason and "upgrade the workers" in reason
