"""What an operator's limits refuse, decided without a worker."""

import pytest
from jinja2 import TemplateError

from activities.runtime import operator_limits
from activities.runtime.operator_limits import resolved
from nightcrew.core.errors import BadInput
from nightcrew.core.limits.operator import (
    WorkerLimits,
    in_pins,
    in_repository,
    in_settings,
    refusal,
)
from nightcrew.core.settings import Issue, SandboxSettings, Settings
from nightcrew.core.state.events import RunStarted
from nightcrew.core.validation import validate
from nightcrew.intake.documents import read_document
from nightcrew.intake.pinning import pin
from nightcrew.intake.prompt_folders import prompts_for
from nightcrew.intake.settings_file import LoadedSettings
from nightcrew.journal import attempts
from nightcrew.journal.attempts import Attempt
from nightcrew.prompts import Prompts
from nightcrew.workspace.sandbox.limits.capacity import Share
from tests.support import simulator
from tests.support.cli import Repo, tasks
from tests.support.paths import ROOT

CLAUDE = {"name": "anthropic:claude-sonnet-4-6"}
LOCAL = {"name": "openai-chat:local", "base_url": "http://127.0.0.1:9/v1"}
FREE = {"input": 0, "output": 0}
ANTHROPIC = {"url": "https://api.anthropic.com/", "keys": ["ANTHROPIC_API_KEY"]}
EFFECT = {"deliver": "merge", "effects": [{"name": "ship", "run": "true", "secrets": ["SHIP"]}]}
GITHUB = {"url": "https://api.github.com", "keys": ["GITHUB_TOKEN"]}


@pytest.fixture(scope="module")
def refused(tmp_path_factory):
    """Why these limits refuse a run with these settings. Nothing is reached but its repository."""
    repo = str(Repo(tmp_path_factory.mktemp("limits") / "repo").path)

    def refused(asked, allowed=None, variables=()):
        settings = Settings(**{"repo": repo, "test": "true", "model": CLAUDE} | asked)
        plain = Settings(repo=repo, test="true", model=settings.model, tasks=tasks("job"))
        pins = pin(LoadedSettings(plain.but(roles=settings.roles), None), {}).pins.but(
            settings=settings
        )
        limits = {"repositories": [repo], "endpoints": [ANTHROPIC]} | (allowed or {})
        return refusal(in_pins(WorkerLimits(**limits), pins, resolved, variables))

    return refused


def test_the_operator_caps_what_a_command_may_use_and_the_defaults_too(refused, tmp_path):
    asked = {"sandbox": {"memory": "8GB"}}
    assert "8 GB of memory for a command (limit `memory`)" in refused(asked, {"memory": "4GB"})
    assert not refused(asked, {"memory": "8GB", "disk": "1GB"})
    assert Share(most={"processes": 20}).limits(SandboxSettings(), tmp_path)["processes"] == 20


def endpoints(*more):
    return {"endpoints": [ANTHROPIC, *more]}


@pytest.mark.parametrize(
    ("asked", "limit", "allowed"),
    [
        ({"repo": "/srv/app"}, "repositories", {"repositories": ["/srv"]}),
        ({"model": LOCAL}, "endpoints", endpoints({"url": LOCAL["base_url"]})),
        (
            {"roles": {"reviewer": {"model": {"fallback": LOCAL}}}},
            "endpoints",
            endpoints({"url": LOCAL["base_url"]}),
        ),
        (
            {"model": CLAUDE | {"api_key_env": "SHIP"}},
            "endpoints.keys",
            endpoints(ANTHROPIC | {"keys": ["SHIP"]}),
        ),
        (
            {"model": CLAUDE | {"headers_env": {"X-Gate": "SHIP"}}},
            "endpoints.keys",
            endpoints(ANTHROPIC | {"keys": ["SHIP"]}),
        ),
        (
            {"sandbox": {"setup_secrets": ["ANTHROPIC_API_KEY"]}},
            "secrets",
            {"secrets": ["ANTHROPIC_API_KEY"]},
        ),
        ({"notify": {"urls_env": "URLS"}}, "secrets", {"secrets": ["URLS"]}),
        (EFFECT, "secrets", {"effects": True, "secrets": ["SHIP"]}),
        (EFFECT, "effects", {"effects": True, "secrets": ["SHIP"]}),
        ({"mcp": {"a": {"command": "serve"}}}, "effects", {"effects": True}),
        (
            {"mcp": {"a": {"url": GITHUB["url"], "token_env": "GITHUB_TOKEN"}}},
            "endpoints",
            {"endpoints": [ANTHROPIC, GITHUB]},
        ),
        ({"setup": "make"}, "setup", {"setup": True}),
        ({"commit": {"sign": True}}, "sign", {"sign": True}),
        ({"sandbox": {"kind": "none"}}, "no_sandbox", {"no_sandbox": True}),
        ({"sandbox": {"read": ["/opt/tools/go"]}}, "read", {"read": ["/opt/tools"]}),
        ({"sandbox": {"copy_files": [".env"]}}, "copy_files", {"copy_files": [".env"]}),
        ({"sandbox": {"forward_ports": [5432]}}, "forward_ports", {"forward_ports": [5432]}),
        ({"sandbox": {"allow_hosts": ["a.b.test"]}}, "allow_hosts", {"allow_hosts": ["*.b.test"]}),
        (
            {"deliver": "pull-request", "github": {"repository": "acme/app"}},
            "endpoints",
            endpoints(GITHUB) | {"github_repositories": ["Acme"]},
        ),
        (
            {"deliver": "pull-request", "github": {"repository": "acme/app"}},
            "github_repositories",
            endpoints(GITHUB) | {"github_repositories": ["acme/app"]},
        ),
    ],
)
def test_what_is_not_allowed_is_refused_by_the_name_of_its_limit(refused, asked, limit, allowed):
    assert f"(limit `{limit}`)" in refused(asked)
    assert refused(asked, allowed) is None


def test_the_usual_key_counts_where_it_would_be_sent(refused):
    allowed = endpoints({"url": LOCAL["base_url"]})

    assert "sending OPENAI_API_KEY" in refused({"model": LOCAL}, allowed, ["OPENAI_API_KEY"])


@pytest.mark.parametrize(
    ("model", "least", "said"),
    [
        (CLAUDE, None, None),
        (CLAUDE | {"price": {"input": 99, "output": 99}}, None, None),
        (CLAUDE | {"price": FREE}, None, "below the published one (limit `usd_per_day`)"),
        (CLAUDE | {"price": {"input": 99, "output": 99, "cache_read": 0}}, None, "below"),
        (LOCAL | {"price": FREE}, None, "does not know (limit `endpoints.price`)"),
        (LOCAL, {"input": 1, "output": 1}, "below its endpoint's"),
        (LOCAL, FREE, None),
    ],
)
def test_under_an_operators_limit_a_run_cannot_price_its_own_calls_down(
    refused, model, least, said
):
    allowed = endpoints({"url": LOCAL["base_url"], "price": least})
    reason = refused({"model": model}, allowed | {"usd_per_day": 5})

    assert said in reason if said else reason is None
    assert refused({"model": model}, allowed) is None


@pytest.mark.parametrize(
    ("entry", "repo", "allowed"),
    [
        ("/srv/repos/*", "/srv/repos/app", True),
        ("/srv/repos", "/srv/repos-old/app", False),
        ("/srv/repos", "/srv/repos/../private", False),
        ("/srv/app", "/srv/app.git", False),
        ("/srv/repos", "file:///srv/repos/app", False),
        ("https://git.test/acme/app", "https://git.test/acme/app.git", True),
        ("https://git.test/acme", "https://git.test/acme/../other/app", False),
        ("https://git.test/acme", "https://git.test/acme/%2e%2e/other", False),
        ("https://git.test", "https://git.test.example/app", False),
        ("git@git.test:acme", "git@git.test:acme/app", True),
        ("git@git.test:", "git@git.test:acme/app", True),
        ("*", "git@git.test:acme/app", True),
    ],
)
def test_an_entry_covers_only_what_lies_under_it(entry, repo, allowed):
    limits = WorkerLimits(repositories=[entry], endpoints=[])

    assert (not list(in_repository(limits, repo, resolved))) == allowed


def test_the_worker_reads_a_script_only_where_a_run_may_read(monkeypatch):
    limits = WorkerLimits(repositories=["/srv"], endpoints=[{"url": "scripted"}], read=["/opt"])
    monkeypatch.setattr(operator_limits, "limits", lambda: limits)

    def check(script):
        settings = Settings(repo="/srv/app", test="true", model={"name": f"scripted:{script}"})
        operator_limits.check_settings("night", settings)

    check("/srv/app/replies.toml")
    check("/opt/replies.toml")
    with pytest.raises(BadInput, match="refuse reading /elsewhere/env"):
        check("/elsewhere/env")


def test_a_link_does_not_lead_out(tmp_path):
    (tmp_path / "repos").mkdir()
    (tmp_path / "repos/link").symlink_to(tmp_path)
    limits = WorkerLimits(repositories=[f"{tmp_path}/repos"], endpoints=[])

    assert list(in_repository(limits, f"{tmp_path}/repos/link/private", resolved))


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ({"repositories": ["repos"]}, "absolute path"),
        ({"repositories": ["/srv/*/app"]}, "absolute path"),
        ({"usd_a_day": 5}, "usd_per_day"),
        ({"no_sandbox": "false"}, "no_sandbox"),
        ({"endpoints": [{"url": "api.anthropic.com"}]}, "must be a URL"),
    ],
)
def test_a_mistake_in_the_file_is_named(written, said):
    shipped = read_document(ROOT / "deploy/limits.toml")

    with pytest.raises(BadInput, match=said):
        validate(WorkerLimits, shipped | written, "limits.toml")


def test_the_daily_limit_holds_across_runs_and_time_zones_until_the_day_ends(sim):
    """Each call reserves $0.20 and uses $0.10."""

    def call(driver):
        with sim.write() as tx:
            return attempts.begin(tx, driver.step, simulator._estimates, daily_limit=0.25)

    [home] = sim.prepared()
    with sim.write() as tx:
        tx.append("abroad", [RunStarted(pins=home.run.pins.but(utc_offset=-12 * 3600))])
    abroad = simulator.TaskDriver(sim, "abroad", "job")
    abroad.run_step()

    in_flight = call(home)
    assert call(abroad).wait and abroad.task.held == "budget"
    home.finish(in_flight, simulator.replied(in_flight))
    assert call(abroad).step is None
    [request] = abroad.run.open_requests
    assert "$0.10 is spent" in request.summary

    sim.now += simulator.DAY
    abroad.command("resume")
    assert isinstance(call(abroad), Attempt)


def settings(folder, **more):
    return Settings(test="true", model={"name": "openai:a"}, prompts=str(folder), **more)


def test_prompts_read_no_file_that_the_limits_do_not_allow(tmp_path):
    (folder := tmp_path / "repo/prompts").mkdir(parents=True)
    (tmp_path / "other").write_text("{}")

    def breaches(prompts, **allowed):
        limits = WorkerLimits(repositories=[str(tmp_path)], endpoints=[], **allowed)
        return list(in_settings(limits, settings(prompts, repo=str(folder.parent)), resolved))

    assert not breaches(folder) and not breaches(tmp_path, read=[str(tmp_path)])
    assert "limit `read`" in breaches(tmp_path)[0]
    (folder / "coder.md").symlink_to(tmp_path / "other")
    with pytest.raises(BadInput, match="not a link out of it"):
        prompts_for(settings(folder))
    reading = Prompts('{"coder.md": "{{ issue.parse_file(path) }}"}')
    with pytest.raises(TemplateError, match="unsafe"):
        reading.render("coder", issue=Issue(number=1, url="http://a"), path=tmp_path / "other")
