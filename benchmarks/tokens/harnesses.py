"""Running a repository's tasks, one after another, through each harness."""

import os
import subprocess
from pathlib import Path

from benchmarks.bench import Bench, environment
from benchmarks.installation import Installation
from benchmarks.model import Stalled
from benchmarks.tokens.prompt_cache import MODEL
from benchmarks.tokens.repository import TEST, Repository
from benchmarks.tokens.scripted import Call, ScriptedModel
from benchmarks.tokens.server import serve
from nightcrew.workspace.git.command import Git

_MINI_ENVIRONMENT = {
    # litellm would download each of these lists. It has no telemetry unless it is given a callback.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MODE": "PRODUCTION",  # Otherwise it loads any .env in a folder above its own.
    "HF_HUB_OFFLINE": "1",
    "MSWEA_CONFIGURED": "true",
    "MSWEA_COST_TRACKING": "ignore_errors",  # Its own pricing fails on this litellm.
    "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "1",
    "ANTHROPIC_API_KEY": "none",
    "GIT_CONFIG_GLOBAL": os.devnull,
}


def through_nightcrew(
    installation: Installation, repository: Repository, folder: Path
) -> list[Call]:
    repo = repository.make(folder / "nightcrew" / repository.name)
    with serve(ScriptedModel(repository, ("coder", "reviewer"))) as server:
        settings = {
            "repo": str(repo),
            "test": TEST,
            "model": {"name": f"anthropic:{MODEL}", "base_url": server.url},
            "limits": {"concurrency": 1},
            "tasks": [{"id": task.id, "brief": task.brief} for task in repository.tasks],
        }
        installation.submit(repository.name, settings)
        installation.finish()
    for task in repository.tasks:
        Git(repo)("checkout", "--quiet", f"nightcrew/{repository.name}/{task.id}")
        repository.check(task, repo, "nightcrew")
    return server.model.calls


def through_mini(bench: Bench, repository: Repository, folder: Path) -> list[Call]:
    """Its `mini` command, whose default configuration is its own mini.yaml."""
    mini = [str(bench.peers_python.with_name("mini")), "--yolo", "--exit-immediately"]
    with serve(ScriptedModel(repository, ("mini-swe-agent",))) as server:
        own = {"ANTHROPIC_API_BASE": server.url, "MSWEA_GLOBAL_CONFIG_DIR": str(folder / "config")}
        for task in repository.tasks:
            repo = repository.make(folder / "mini" / task.id / repository.name)
            done = subprocess.run(
                [*mini, "--model", f"anthropic/{MODEL}", "--task", task.brief],
                cwd=repo,
                env=environment() | _MINI_ENVIRONMENT | own,
                input="",
                capture_output=True,
                text=True,
            )
            if done.returncode:
                raise Stalled(f"mini-swe-agent exited {done.returncode}: {done.stderr[-1000:]}")
            repository.check(task, repo, "mini-swe-agent")
    return server.model.calls
