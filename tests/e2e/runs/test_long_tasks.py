"""A task may outgrow any one of Temporal's histories, and its transcript is in none of them."""

import asyncio
import json

import pytest

from tests.support.model_server import SUBMIT, Say, plays
from tests.support.processes import running
from tests.support.service import Service, histories_of, payloads_of

SAID, PRINTED = "words-of-the-model", "output-of-the-command"
OUTPUT_BYTES = 4096


def turns_of_4_kb(count):
    """The output is random, so that the journal cannot owe its size to compression."""
    noise = f"base64 /dev/urandom | head -c {OUTPUT_BYTES}"
    commands = (f"echo {n} >> count.txt; cat mark.txt; {noise}" for n in range(count))
    return plays(*(Say([("bash", {"command": c})], text=SAID) for c in commands), SUBMIT)


def work_a_long_task(scenario, turns, history_events):
    model = scenario.model
    scenario.repo.commit({"mark.txt": f"{PRINTED}\n"})
    script, asked = turns_of_4_kb(turns), []

    def respond(request):
        del model.requests[:-2]  # A thousand of them would take gigabytes.
        asked.append((request.role, request.turn))
        return script(request)

    model.respond = respond
    config = scenario.configure(
        model=model.settings(context_window=10**7),
        limits={
            "history_events": history_events,
            "context_tokens": 10**7,
            "tokens_per_minute": 10**12,
        },
        budget={"turns": 2 * turns, "tokens": 10**10},
    )

    with running(scenario.cli, "run", "--config", config, "--id", scenario.id, "--json") as command:
        assert command.wait() == 0

    assert scenario.delivered("count.txt").split() == [str(n) for n in range(turns)]
    assert asked == [*(("coder", turn) for turn in range(turns + 1)), ("reviewer", 0)]
    assert model.of("coder")[-1].text.count(PRINTED) == turns
    runs, children = asyncio.run(histories_of(Service(scenario.cli).address, scenario.id))
    assert len(runs) > 1, "Run never continued as new"
    assert len(children) > 1
    payloads = [payload for history in runs + children for payload in payloads_of(history)]
    assert len(payloads) > 4 * turns
    assert max(map(len, payloads)) < OUTPUT_BYTES / 2
    told = [json.loads(p) for p in payloads if SAID.encode() in p or PRINTED.encode() in p]
    assert max(len(plan["did"]["result"]) for plan in told) < 400  # Only a preview.


@pytest.mark.slow
def test_a_task_carries_on_across_continue_as_new(scenario):
    work_a_long_task(scenario, turns=16, history_events=40)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_a_task_of_a_thousand_turns_finishes_with_a_journal_in_proportion(own_scenario):
    work_a_long_task(own_scenario, turns=1000, history_events=200)

    stored = sum(path.stat().st_size for path in own_scenario.cli.home.glob("journal.db*"))
    print(f"The journal takes {stored / 2**20:.1f} MB.")
    assert stored < 10 * 1000 * OUTPUT_BYTES  # Every request stored whole would take 2 GB.
