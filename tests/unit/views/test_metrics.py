"""The measures, on journals whose every figure is known."""

import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from nightcrew.core.limits.spend import Spend
from nightcrew.core.state import events as e
from nightcrew.host.home import Home
from nightcrew.views.context.growth import Growth
from nightcrew.views.metrics.alerts import alerts_of
from nightcrew.views.metrics.metrics import MetricsReader
from tests.support.reader import Reader, nodes
from tests.support.simulator import DAY, TaskDriver, Use, replied, shell, submission, used, verdict

ROOMY = {"budget": {"usd": 1_000}, "detectors": {"repeats": 3}}


@pytest.fixture
def reader(sim):
    return Reader(sim.path.parent)


def turn(driver, use, tokens=80, cached=0, seconds=1):
    usage = Spend(input_tokens=tokens, cache_read_tokens=cached, output_tokens=20)
    attempt = driver.begin()
    driver.send(attempt)
    driver.finish(attempt, replied(attempt, usage=usage), 2)
    attempt = driver.begin()
    driver.finish(attempt, used(attempt, use), seconds)


def scenario(sim, id, tokens, name="job"):
    """A run whose one task is done in two turns, which take this many tokens together."""
    sim.now += DAY
    [driver] = sim.prepared(id, [name], **ROOMY)
    turn(driver, submission("snapshot"), tokens - 120)
    driver.run_step()
    turn(driver, verdict(0))
    driver.run_step()
    assert (driver.task.status, driver.task.spent.tokens) == ("done", tokens)
    return driver


def samples(text):
    families = text_string_to_metric_families(text)
    return {
        (sample.name.removeprefix("nightcrew_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_every_measure_of_a_run(sim, reader):
    good, stuck, dropped = sim.prepared(names=("good", "stuck", "dropped"), **ROOMY)
    assert not good.command("top_up", usd=5)
    for seconds in (1, 2, 9):
        turn(good, shell("make", result=str(seconds)), cached=40, seconds=seconds)
    turn(good, Use(tool="<made up>", invalid=True))
    good.round(revised=5, files=2)
    good.round(revised=9, files=0)
    good.run_step()
    while stuck.task.status != "shelved":
        stuck.turn(Use(tool="read_file")) if stuck.step.does == "model" else stuck.run_step()
    dropped.command("drop", task="dropped")
    turns = 8 + stuck.task.agents.turns

    [run] = reader.json("metrics", "--offline")["runs"]
    tools = {tool.pop("name"): tool for tool in run["tools"]}

    assert {k: n for k, n in run["tasks"].items() if n} == {"done": 1, "shelved": 1, "skipped": 1}
    assert run["budget"]["usd"] == {"spent": pytest.approx(good.run.spent.usd), "limit": 1_005}
    assert run["budget"]["tokens"]["spent"] == 100 * turns
    assert run["tokens_per_turn"] == 100
    assert run["cache_hit_rate"] == round(120 / (80 * turns), 4)
    assert [tools["bash"][figure] for figure in ("calls", "seconds", "p50", "p95")] == [3, 12, 2, 9]
    assert tools["bash"]["share"] == round(3 / turns, 4)
    assert set(tools) == {"bash", "read_file", "submit", "verdict", "invalid"}
    assert [(m["name"], m["calls"]) for m in run["models"]] == [("openai-chat:local", turns)]
    assert (run["review_rounds"], run["rounds_per_task"], run["rejections"]) == (2, 2, 1)
    assert (run["shelvings"], run["detector_hits"]) == (1, {"repeats": 1})
    assert "1 of 3 tasks done" in reader("metrics", "--offline")

    scraped = samples(reader("metrics", "--offline", "--prometheus"))
    assert scraped["turns_total",] == turns
    assert scraped["tasks", "done"] == scraped["tasks", "skipped"] == 1
    assert scraped["run_budget", "usd", "night"] == 1_005
    assert scraped["detector_hits_total", "repeats"] == 1
    assert scraped["tool_seconds", "0.95", "bash"] == 9
    assert ("done_tasks", "landed") not in scraped


def test_a_job_that_doubles_raises_an_alert_until_it_is_back_to_usual(sim, reader):
    for id, tokens in {"mon": 1_000, "tue": 1_900, "wed": 1_100}.items():
        scenario(sim, id, tokens)
    scenario(sim, "another", 9_000, name="another-job")
    assert not reader.json("metrics", "--offline")["alerts"]

    thu = scenario(sim, 'thu "\\\n', 3_300)
    [alert] = reader.json("metrics", thu.id, "--offline")["alerts"]

    assert (alert["usual_tokens"], alert["compare_with"], alert["latest"]) == (1_100, "wed", True)
    assert "3.0 times the usual 1,100" in reader("metrics", "--offline")
    assert [found.summary for found in alerts_of(sim.journal, thu.run)] == [alert["summary"]]
    assert not reader.json("metrics", "wed", "--offline")["alerts"]
    firing = ("job_token_jump_ratio", thu.id, "job")
    assert samples(reader("metrics", "--offline", "--prometheus"))[firing] == 3

    scenario(sim, "fri", 1_000)
    assert firing not in samples(reader("metrics", "--offline", "--prometheus"))
    assert [alert["latest"] for alert in reader.json("metrics", "--offline")["alerts"]] == [False]


def test_a_run_that_failed_early_sets_no_standard(sim, reader):
    [driver] = sim.prepared("mon")
    driver.turn(shell("ls"))
    scenario(sim, "tue", 5_000)

    assert not reader.json("metrics", "--offline")["alerts"]


def test_the_trend_and_the_choice_of_runs(sim, reader):
    sim.now = time.time() - 3.5 * DAY
    for id, tokens in {"mon": 800, "tue": 1_000, "wed": 1_200}.items():
        scenario(sim, id, tokens)
    found = reader.json("metrics", "--offline")

    assert [run["tokens_per_turn"] for run in found["runs"]] == [600, 500, 400]
    assert (found["trend"], found["total"]["spent"]["tokens"]) == (0.2, 3_000)
    assert "trending +20% a run" in reader("metrics", "--offline")
    recent = reader.json("metrics", "--since", "2d", "--offline")["runs"]
    assert [run["id"] for run in recent] == ["wed", "tue"]
    assert "Did you mean `wed`?" in reader.refusal("metrics", "weds")
    assert "is not a duration" in reader.refusal("metrics", "--since", "lately")


def test_an_empty_journal_has_metrics(reader):
    assert reader.json("metrics")["runs"] == []
    assert samples(reader("metrics", "--prometheus"))["cost_usd_total",] == 0


def test_a_meter_that_is_kept_agrees_with_a_new_one(sim):
    home = Home(sim.path.parent)
    kept = MetricsReader(sim.journal, home)
    [driver] = sim.prepared()
    for n in range(1, 4):
        turn(driver, shell("ls", result=str(n)), tokens=80 * n)
        reading = kept.read()

    assert reading == MetricsReader(sim.journal, home).read()
    assert (reading.total.tools[0].calls, reading.total.added_per_turn) == (3, 80)


def test_a_fork_counts_only_what_it_did_itself(sim, reader):
    scenario(sim, "mon", 1_000)
    origin = scenario(sim, "tue", 1_000)
    records = [r for r in sim.journal.records("tue") if isinstance(r.event, e.TaskFact)]
    submitted = next(n for n, r in enumerate(records) if isinstance(r.event, e.Submitted))
    sim.now += 1
    with sim.write() as tx:
        inherited = [e.Inherited.wrap(r.event, r.t) for r in records[: submitted + 1]]
        forked = e.RunForked(origin="tue", task="job", turn=1)
        tx.append("fork", [e.RunStarted(pins=origin.run.pins), *inherited, forked])
    fork = TaskDriver(sim, "fork", "job")
    fork.run_step()
    turn(fork, verdict(0), tokens=4_980)

    found = reader.json("metrics", "--offline")
    tree = reader.json("trace", "fork")

    assert (found["total"]["spent"]["tokens"], found["total"]["review_rounds"]) == (7_000, 3)
    assert {tool["name"]: tool["calls"] for tool in found["total"]["tools"]}["submit"] == 2
    assert (found["alerts"], found["trend"]) == ([], 0)
    assert [node["name"] for node in nodes(tree, kind="turn")] == ["job@2"]
    assert nodes(tree, name="forked")[0]["detail"] == "from tue job@1"
    assert "forked from: tue job@1" in reader.refusal("context", "fork", "job@1")


@pytest.mark.parametrize(
    ("sizes", "jumps"),
    [
        ([2_000, 2_100, 2_200, 9_000, 9_100, 16_000], [9_000, 16_000]),
        ([8_000, 10_000, 12_500, 14_000, 17_000], []),
        ([2_000, 2_010, 2_020, 2_900], []),
        ([2_000, 9_000], [9_000]),
    ],
)
def test_a_jump_is_growth_that_is_large_and_unusual(sizes, jumps):
    growth = Growth()

    assert [size for size in sizes if growth.take("1.1.model", size, "coder")[1]] == jumps
    for step in ("1.2.compact", "2.3.model"):
        assert growth.take(step, 99_000, "coder") == (None, False)


def test_metrics_and_the_trace_judge_a_jump_by_what_is_usual_for_its_role(sim, reader):
    [driver] = sim.prepared("night", ["job"], **ROOMY)
    turn(driver, shell("make", result="1"), 2_000)
    turn(driver, shell("make", result="2"), 2_100)
    turn(driver, submission("snapshot"), 2_200)
    driver.run_step()
    turn(driver, shell("make", result="3"), 8_000)
    turn(driver, verdict(0), 10_000)  # Far more than the coder adds, and little for the reviewer.

    turns = nodes(reader.json("trace", "night"), kind="turn")

    assert [(node["role"], node["added"]) for node in turns][-1] == ("reviewer", 2_000)
    assert not any(node["jump"] for node in turns)
    assert reader.json("metrics", "--offline")["total"]["jumps"] == 0
