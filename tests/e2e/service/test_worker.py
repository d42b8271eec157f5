"""`nightcrew worker` as an operator runs it: on their own server, over TLS, under limits."""

import json
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest

from nightcrew.chaos.loopback import certificate
from nightcrew.host.programs import find_program
from tests.support.cli import Cli, Repo, Scenario, tasks, wait_for, write_toml
from tests.support.model_server import SUBMIT, ModelServer, bash, plays
from tests.support.processes import Gate, HeldReply, running, taken_port
from tests.support.service import Service, temporal_server
from tests.support.tls import NAME, tls_front

pytestmark = pytest.mark.timeout(900)

PRICE = {"input": 1, "output": 1}
KEY = "sk-the-operator's-own-1"
# Stands in for systemd-inhibit: the file exists while the command after it runs.
INHIBITOR = """sh -c 'touch "$0"; "$@"; rm "$0"' {}"""


def free_port():
    with taken_port() as free:
        return free.getsockname()[1]


def get(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    except ConnectionError:
        return None, ""
    finally:
        connection.close()


@contextmanager
def worker(site, name, *flags, env=None):
    health, log, awake = free_port(), site.folder / f"{name}.log", site.folder / f"{name}.awake"
    env = {"MY_KEY": KEY, "NIGHTCREW_KEEP_AWAKE": INHIBITOR.format(awake)} | (env or {})
    flags = ("--health", health, "--limits", site.limits, *flags)
    with log.open("w") as file, running(site.cli, "worker", *flags, env=env, stderr=file) as it:
        wait_for(lambda: it.poll() is not None or get(health, "/health")[0] == 200, seconds=200)
        assert it.poll() is None, log.read_text()
        it.health, it.awake = health, awake
        it.lines = lambda: [json.loads(line) for line in log.read_text().split("\n")[:-1]]
        yield it


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server behind a TLS front, a model, and one worker with limits."""
    folder = tmp_path_factory.mktemp("site")
    cli, model = Cli(folder / "home"), ModelServer()
    cert, key = certificate(folder / "tls", [NAME])
    endpoint = {"url": model.settings()["base_url"], "keys": ["MY_KEY"], "price": PRICE}
    limits = {"repositories": [str(folder.parent)], "endpoints": [endpoint], "usd_per_day": 5}
    limits |= {"read": [str(folder / "gates")], "effects": True}
    site = SimpleNamespace(folder=folder, cli=cli, model=model, metrics=free_port())
    site.limits = write_toml(folder / "limits.toml", limits)
    with ExitStack() as stack:
        stack.callback(model.close)
        site.front = stack.enter_context(
            tls_front(stack.enter_context(temporal_server(cli)), cert, key)
        )
        cli.env |= {
            "TEMPORAL_ADDRESS": site.front.address,
            "TEMPORAL_NAMESPACE": "team",
            "TEMPORAL_TLS_SERVER_NAME": NAME,
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(cert),
            "TEMPORAL_TLS_CLIENT_CERT_PATH": str(cert),
            "TEMPORAL_TLS_CLIENT_KEY_PATH": str(key),
        }
        site.worker = stack.enter_context(worker(site, "first", "--metrics", site.metrics))
        yield site


def scenario_at(site, repo, **model):
    site.model.respond, site.model.requests = plays(bash("echo new > new.txt"), SUBMIT), []
    scenario = Scenario(site.cli, repo, site.model)
    scenario.configure(model=site.model.settings(api_key_env="MY_KEY", **{"price": PRICE} | model))
    return scenario


@pytest.mark.slow
def test_a_worker_from_its_start_to_its_sigterm(site, repo):
    """One story, since a worker takes seconds to start."""
    scenario = holds_runs_to_its_limits(site, repo)
    shows_its_work(site, scenario)
    is_unhealthy_without_its_server(site)
    with ExitStack() as stack, refusing_a_run_from_another_journal(site, repo, scenario):
        hands_its_work_on(site, repo, lambda: stack.enter_context(worker(site, "second")))


def holds_runs_to_its_limits(site, repo):
    scenario, cli = scenario_at(site, repo, price={"input": 0, "output": 0}), site.cli
    status = scenario.run(code=3, sandbox={"kind": "none"})
    assert status["status"] == "stopped"
    for said in (status["reason"], cli("doctor", "--config", scenario.config, code=1).stdout):
        assert "(limit `no_sandbox`)" in said
        assert "(limit `usd_per_day`)" in said
    cli("resume", scenario.id)
    scenario.wait(code=3)
    assert not scenario.events("step.started")

    dear = scenario.settings["model"] | {"price": {"input": 1, "output": 1_000}}  # $16 at worst.
    scenario.configure(model=dear, sandbox={})
    assert "usd_per_day" in cli("doctor", "--config", scenario.config, code=1).stdout
    cli("resume", scenario.id, "--reload-config")
    [request] = scenario.wait(code=3)["requests"]
    cli("top-up", scenario.id, "--usd", 1_000)
    cli("approve", request["id"])
    [again] = scenario.wait(code=3)["requests"]
    assert "(limit `usd_per_day`)" in cli("inbox", again["id"]).stdout
    assert not site.model.requests

    scenario.configure(model=dear | {"price": PRICE})
    cli("resume", scenario.id, "--reload-config")
    scenario.wait()
    assert scenario.delivered("new.txt") == "new\n"

    free = scenario.configure(model=dear | {"price": {"input": 0, "output": 0}})
    cli("fork", scenario.id, "job@1", "--id", "fork", "--model", free)
    assert "(limit `usd_per_day`)" in cli.json("wait", "fork", code=3)["reason"]
    return scenario


def shows_its_work(site, scenario):
    lines = site.worker.lines()
    steps = [line["step"] for line in lines if line.get("run") == scenario.id]
    assert steps == [event["step"] for event in scenario.events("step.started")]
    assert any(line["level"] == "warning" and "no_sandbox" in line["message"] for line in lines)
    assert 'activity_type="call_model"' in get(site.metrics, "/metrics")[1]
    wait_for(lambda: not site.worker.awake.exists())


def is_unhealthy_without_its_server(site):
    site.front.open = False
    status, body = get(site.worker.health, "/health")
    site.front.open = True
    assert status == 503
    assert [name for name, said in json.loads(body)["checks"].items() if said != "ok"] == [
        "temporal"
    ]
    wait_for(lambda: get(site.worker.health, "/health")[0] == 200)


@contextmanager
def refusing_a_run_from_another_journal(site, repo, ours):
    """Even one with the name of a run that it has."""
    stranger = Cli(site.folder / "stranger")
    stranger.env = site.cli.env | {"NIGHTCREW_HOME": str(stranger.home)}
    scenario, before = (
        Scenario(stranger, Repo(repo.path.with_name("theirs")), site.model),
        ours.events(),
    )

    run = ("run", "--config", scenario.configure(), "--id", ours.id)
    with running(stranger, *run, stderr=subprocess.PIPE) as command:
        wait_for(lambda: any("another journal" in x.get("error", "") for x in site.worker.lines()))
        yield
        assert "belongs to another journal" in " ".join(command.communicate()[1].split())
    assert ours.events() == before
    query = [find_program("temporal"), "workflow", "query", "-w", ours.id, "--name", "status"]
    asked = subprocess.run(query, env=site.cli.env, capture_output=True, text=True)
    assert "belongs to another journal" in asked.stderr


def hands_its_work_on(site, repo, start_another):
    scenario, gate = scenario_at(site, repo), Gate(site.folder / "gates", "command")
    quick = plays(bash("echo once >> f"), SUBMIT)
    slow = plays(bash(f"echo once >> f; {gate.command}"), SUBMIT)
    site.model.respond = lambda request: (slow if request.brief == "slow" else quick)(request)
    held = HeldReply(site.model, turn=1)
    scenario.start(tasks=tasks("slow", "quick"), sandbox={"read": [str(site.folder / "gates")]})
    commands = gate.reached()
    held.reached()
    wait_for(site.worker.awake.exists)
    second = start_another()

    site.worker.send_signal(signal.SIGTERM)
    assert site.worker.wait() == 0
    gate.reached(but=commands)
    gate.open()
    held.release()
    scenario.wait()

    assert {line["task"] for line in second.lines() if "task" in line} == {"slow", "quick"}
    assert [event["fault"] for event in scenario.events("step.failed")] == ["cut", "cut"]
    assert [scenario.delivered("f", task) for task in ("slow", "quick")] == ["once\n", "once\n"]
    assert not site.worker.awake.exists()


@pytest.mark.slow
def test_sigterm_lets_an_effect_end(site, repo):
    scenario, gate = scenario_at(site, repo), Gate(site.folder / "gates", "effect")
    queue = {"NIGHTCREW_TASK_QUEUE": "effects"}
    scenario.cli = Cli(site.cli.home)
    scenario.cli.env = site.cli.env | queue
    with worker(site, "effects", env=queue) as leaving:
        scenario.start(
            deliver="merge", effects=[{"name": "ship", "run": f"{gate.command}; sleep 8"}]
        )
        for _ in ("merge", "effect"):
            scenario.cli("approve", scenario.wait(code=3)["requests"][0]["id"])
        gate.reached()
        leaving.send_signal(signal.SIGTERM)
        wait_for(lambda: get(leaving.health, "/health")[0] == 503)
        gate.open()
        assert leaving.wait() == 0

    assert [event["outcome"] for event in scenario.events("effect.ended")] == ["happened"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "env", "said"),
    [
        (["--limits", "nowhere.toml"], {}, "Cannot read nowhere.toml"),
        (["--limits", ""], {}, "is empty"),
        (["--health", "http"], {}, "must be a port"),
        (["--health", "{taken}"], {}, "Cannot serve --health"),
        (["--metrics", "{taken}"], {}, "Cannot serve --metrics"),
        (["--log-format", "xml"], {}, "`json` or `text`"),
        ([], {"TEMPORAL_NAMESPACE": "nobody's"}, "TEMPORAL_NAMESPACE"),
        ([], {"TEMPORAL_TLS_SERVER_NAME": "another.test"}, "Cannot reach Temporal"),
    ],
)
def test_a_worker_that_is_set_up_wrongly_says_why_and_exits(site, flags, env, said):
    with taken_port() as taken:
        flags = [flag.format(taken=taken.getsockname()[1]) for flag in flags]
        assert said in site.cli("worker", *flags, env=env, code=2).stderr


@pytest.mark.slow
def test_a_worker_that_starts_the_embedded_service_gives_it_its_limits_but_not_its_ports(
    own_scenario,
):
    cli, health, metrics = own_scenario.cli, free_port(), free_port()
    write_toml(cli.home.parent / "limits.toml", {"repositories": ["/srv"], "endpoints": []})
    flags = ("--limits", "limits.toml", "--health", health, "--metrics", metrics)

    with running(cli, "worker", *flags) as it:
        wait_for(lambda: it.poll() is not None or get(health, "/health")[0] == 200)
        assert it.poll() is None
        assert not {"NIGHTCREW_HEALTH", "NIGHTCREW_METRICS"} & Service(cli).worker.environ().keys()

    assert "(limit `repositories`)" in own_scenario.run(code=3)["reason"]
