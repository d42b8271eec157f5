"""A budget that runs out opens a request, and the run carries on from its checkpoint."""

import re
import shlex

import pytest

from tests.support.model_server import SUBMIT, bash, plays

THREE_LINES = plays(*(bash(f"echo {n} >> lines.txt") for n in range(3)), SUBMIT)


def test_the_card_shows_the_invoice_and_its_answers_carry_on_from_the_checkpoint(scenario, model):
    model.respond = THREE_LINES
    priced = model.settings(price={"input": 100, "output": 1_000}, max_output_tokens=100)

    status = scenario.run(code=3, model=priced, budget={"turns": 2})

    [request] = status["requests"]
    assert (status["status"], request["kind"]) == ("parked", "budget")
    card = scenario.cli("inbox", request["id"]).stdout
    read, written = sum(r.input_tokens for r in model.requests), 2 * model.OUTPUT_TOKENS
    usd = (100 * read + 1_000 * written) / 1e6
    for row in ("job", "All by the coder", "Total"):
        assert re.search(rf"{row} +2 +2 +{read:,} +0 +{written} +\S+ +\${usd:.2f}", card)

    top_up = shlex.split(re.search("nightcrew (top-up .*)", card)[1], comments=True)
    scenario.cli(*top_up, "--by", "Ada")
    [request] = scenario.wait(code=3)["requests"]
    assert "already approved by Ada" in scenario.cli(*top_up, code=2).stderr
    assert "with 2 turns more" in scenario.cli("approve", request["id"]).stderr
    scenario.wait()

    assert scenario.delivered("lines.txt") == "0\n1\n2\n"
    assert [request.turn for request in model.of("coder")] == [0, 1, 2, 3]


def test_a_run_that_cannot_afford_its_model_is_resumed_on_a_cheaper_one(scenario, model):
    model.respond = THREE_LINES
    # A call reserves $1 and costs $0.20, so two fit.
    dear = model.settings(price={"input": 0, "output": 10_000}, max_output_tokens=100)
    scenario.run(code=3, model=dear, budget={"usd": 1.3})

    scenario.configure(
        model=dear | {"name": "openai-chat:cheap", "price": {"input": 0, "output": 50}}
    )
    scenario.cli("resume", scenario.id, "--reload-config")

    assert scenario.wait()["spent"]["usd"] == pytest.approx(2 * 0.2 + 3 * 0.001)
    assert [b'"cheap"' in r.body for r in model.requests] == [False, False, True, True, True]
    assert scenario.delivered("lines.txt") == "0\n1\n2\n"


def test_declining_saves_a_partial_branch_and_a_retry_goes_on(scenario, model):
    model.respond = THREE_LINES
    [request] = scenario.run(code=3, budget={"task": {"turns": 2}})["requests"]

    scenario.cli("reject", request["id"], "--reason", "Too dear.")

    [task] = scenario.wait(code=1)["tasks"]
    assert (task["status"], task["branch"]) == ("shelved", f"{scenario.branch()}.partial")
    assert "Too dear." in task["reason"]
    assert scenario.repo.show(task["branch"], "lines.txt") == "0\n1\n"
    assert scenario.repo.git("log", "-1", "--format=%s", task["branch"]).startswith("PARTIAL")

    scenario.configure(budget={"task": {"turns": 9}})
    scenario.cli("retry", scenario.id, "job", "--reload-config")

    assert scenario.wait()["tasks"][0]["branch"] == scenario.branch()
    assert scenario.delivered("lines.txt") == "0\n1\n2\n"
