"""A conversation that grows too long goes on in a new one."""

import shutil
from collections import Counter
from contextlib import closing
from itertools import islice

import pytest

from tests.support.cli import Repo, Scenario, tasks
from tests.support.model_server import (
    ACCEPT,
    SUBMIT,
    ModelServer,
    Say,
    bash,
    call,
    one_provider_in_ci,
    refuse,
    reject,
)
from tests.support.odd_replies import OVERFLOWS

BRIEF = "Keep  this <b>brief</b>,\n\tword for word: {{ caf\u00e9 }}."
NOTE = "So far I have read a great deal."
WRITE = bash("echo new > new.txt")


def reading(n, word="line", lines=400):
    return bash(f"seq -f '{word} %g of part {n}' {lines}")


def in_order(*coder, reviews=(ACCEPT,), summary=None, window=None, overflow=None):
    """Replies that go on across conversations, from a server that may have a window."""
    given = Counter()
    scripts = {"coder": coder, "reviewer": reviews, "summary": [summary or Say(text=NOTE)]}

    def respond(request):
        if window and request.input_tokens > window:
            return overflow or OVERFLOWS["openai"]
        script = scripts[request.role]
        given[request.role, request.brief] += 1
        return script[min(given[request.role, request.brief], len(script)) - 1]

    return respond


def until_compacted(code):
    """A coder that submits as soon as it has been given a summary."""

    def respond(request):
        if request.role != "coder":
            return Say(text=NOTE) if request.role == "summary" else ACCEPT
        if NOTE in request.text:
            return SUBMIT
        return code(request)

    return respond


def openings(model, role="coder"):
    return [request for request in model.of(role) if not request.turn]


@pytest.fixture(scope="module")
def compacted(cli, tmp_path_factory):
    """Both roles read more than a window of 8,000 tokens holds, with a finding open."""
    readings = [reading(n) for n in range(7)]
    with closing(ModelServer()) as model:
        model.respond = in_order(
            *(WRITE, SUBMIT, *readings, bash("echo more >> new.txt"), SUBMIT),
            reviews=(reject("It needs a second line.", "new.txt"), *readings, ACCEPT),
        )
        repo = Repo(tmp_path_factory.mktemp("long") / "repo", {"AGENTS.md": "Be brief.\n"})
        scenario = Scenario(cli, repo, model)
        scenario.result = scenario.run(
            model=model.settings("anthropic", context_window=8_000),
            tasks=[{"id": "job", "brief": BRIEF}],
        )
    assert not model.refused
    return scenario


def test_context_stays_under_three_quarters_of_the_window(compacted):
    assert 3_000 < max(request.input_tokens for request in compacted.model.requests) <= 6_000
    assert compacted.delivered("new.txt") == "new\nmore\n"


def test_every_request_carries_the_brief_word_for_word(compacted):
    assert {request.brief for request in compacted.model.requests} == {BRIEF}


def test_the_coders_new_conversation_carries_findings_diff_and_summary(compacted):
    first, second, *_ = openings(compacted.model)

    assert (second.system, second.tools) == (first.system, first.tools)
    for carried in (NOTE, "new.txt: It needs a second line.", "+new\n"):
        assert carried in second.text
    assert "of part 0" not in second.text


def test_the_reviewers_new_conversation_carries_the_diff_and_summary(compacted):
    last = openings(compacted.model, "reviewer")[-1]

    assert NOTE in last.text and "+more" in last.text


def test_the_summary_is_made_from_the_conversation_and_has_no_tools(compacted):
    summary = compacted.model.of("summary")[0]

    assert "echo new > new.txt" in summary.text and "line 400 of part" in summary.text
    assert b"tool_choice" not in summary.body


def test_summaries_are_billed_and_reported(compacted):
    model = compacted.model
    counted = sum(request.input_tokens + model.OUTPUT_TOKENS for request in model.requests)

    assert compacted.result["spent"]["tokens"] == counted
    assert len(compacted.events("conversation.compacted")) == len(model.of("summary"))
    assert "conversation was compacted" in " ".join(compacted.report().split())


@pytest.mark.parametrize("word", ["line", "\u6f22\u5b57" * 20], ids=["latin", "han"])
@pytest.mark.slow
def test_context_stays_under_the_cap_in_any_script(scenario, model, word):
    """The worst of everything at once: results, diff, guide and summary."""
    flood = Say([call for n in range(4) for call in reading(n, word, 2_000).calls])
    scenario.repo.commit({"AGENTS.md": f"{word}\n" * 5_000})
    model.respond = in_order(
        bash(f"seq -f '{word} %g' 5000 > big.txt"),
        flood,
        SUBMIT,
        summary=Say(text=f"{word} " * 5_000),
    )

    scenario.run(limits={"context_tokens": 10_000})

    assert model.of("summary")
    assert max(request.input_tokens for request in model.requests) <= 10_000


@one_provider_in_ci
def test_a_providers_overflow_error_is_answered_by_compaction(scenario, model, provider):
    briefs = list(OVERFLOWS)[:6]
    model.respond = until_compacted(
        lambda request: OVERFLOWS[request.brief] if request.turn else WRITE
    )

    scenario.run(model=model.settings(provider), tasks=tasks(*briefs), limits={"concurrency": 6})

    for task in briefs:
        assert (len(model.of("coder", task)), len(model.of("summary", task))) == (3, 1)


@pytest.mark.parametrize("lost", [False, True], ids=["from the workspace", "from the journal"])
def test_the_diff_holds_every_steps_work_and_none_of_setups(scenario, model, lost):
    def code(request):
        if request.turn < 2:
            return bash(f"echo step {request.turn} >> new.txt")
        if lost:
            [workspace] = scenario.cli.home.glob(f"workspaces/{scenario.id}*/job/coder")
            shutil.rmtree(workspace)
        return OVERFLOWS["openai"]

    model.respond = until_compacted(code)

    scenario.run(setup="echo SET_UP = 1 >> app.py")

    opening = openings(model)[-1].text
    assert "+step 0\n+step 1\n" in opening
    assert "+SET_UP" not in opening


def test_a_window_far_smaller_than_the_settings_say_is_found_by_halving(scenario, model):
    flood = Say([call for n in range(8) for call in reading(n, lines=2_000).calls])
    model.respond = in_order(
        bash("seq 8000 > big.txt"), flood, bash("echo small > big.txt"), SUBMIT, window=4_000
    )

    scenario.run()

    sizes = [request.input_tokens for request in model.of("summary")]
    assert len(sizes) > 1 and sizes == sorted(set(sizes), reverse=True)
    assert scenario.delivered("big.txt") == "small\n"


def test_a_brief_that_alone_overflows_is_shelved_until_it_is_mended(scenario, model):
    model.respond = in_order(WRITE, SUBMIT, window=3_000, overflow=OVERFLOWS["llama-server"])
    briefs = {"by-count": "word " * 10_000, "by-server": "word " * 2_500}

    status = scenario.run(
        code=1,
        model=model.settings(context_window=12_000),
        tasks=[{"id": id, "brief": brief} for id, brief in briefs.items()],
    )

    by_count, by_server = (task["reason"] for task in status["tasks"])
    for reason in (by_count, by_server):
        assert "brief and the system prompt alone" in reason
    assert "Try a larger one." in by_server
    assert len(model.requests) == 1

    scenario.configure(tasks=tasks(*briefs))
    for task in briefs:
        scenario.cli("retry", scenario.id, task, "--reload-config")
    scenario.wait()


def test_compaction_never_loops(scenario, model):
    too_long = OVERFLOWS["openai"]

    def respond(request):
        if request.role == "summary":
            return too_long if request.brief == "no-summary" else Say(text=NOTE)
        return too_long if request.turn or NOTE in request.text else WRITE

    model.respond = respond

    status = scenario.run(code=1, tasks=tasks("no-summary", "no-opening"))

    assert all("overflow" in task["reason"] for task in status["tasks"])
    assert len(model.of("summary", "no-opening")) == 1
    assert len(model.of("summary", "no-summary")) == 6


def test_a_summary_that_fails_or_is_empty_is_asked_for_again(scenario, model):
    usual = in_order(WRITE, OVERFLOWS["openai"], SUBMIT)
    summaries = iter([refuse(503), Say(), Say(text="It is written.")])
    model.respond = lambda request: next(summaries) if request.role == "summary" else usual(request)

    scenario.run()

    assert "+new" in openings(model)[-1].text
    assert len(scenario.events("conversation.compacted")) == 1


@pytest.mark.slow
def test_context_shows_what_was_sent_after_several_summaries(scenario, model):
    halves = (bash(f"seq {n} {n + 290}; echo {n} > n").calls for n in range(1_000, 9_000, 500))
    work = (Say(first + next(halves)) for first in halves)
    coder = iter([*islice(work, 4), SUBMIT, call("delegate", question="Why?"), *work, SUBMIT])
    others = {"summary": Say(text="So far."), "subagent": call("answer", text="Because.")}
    reviews = iter([reject("Again."), ACCEPT])
    model.respond = lambda r: others.get(r.role) or next(coder if r.role == "coder" else reviews)
    turns = scenario.run(limits={"context_tokens": 3_000, "spawn_depth": 1})["spent"]["turns"]

    assert len(model.of("summary")) > 2
    for turn in (turns - 1, turns):
        shown = scenario.cli.json("context", scenario.id, f"job@{turn}")["messages"]
        sent = model.requests[turn - 1].messages
        assert [m["text"] for m in shown if m["speaker"] in ("user", "result")] == [
            text for kind, text in sent if kind != "assistant"
        ]
