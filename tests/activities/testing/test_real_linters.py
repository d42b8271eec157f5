"""From `init` to a commit with the real tools, which `setup` fetches and which then run offline."""

import json
import os
import subprocess

import pytest

from nightcrew.intake.init import draft
from tests.support.cli import Repo
from tests.support.model_server import SUBMIT, bash, call

pytestmark = pytest.mark.slow

HOOKS = """repos:
  - repo: local
    hooks:
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: python
        additional_dependencies: [ruff]
        types: [python]
      - id: ruff
        name: ruff
        entry: ruff check
        language: python
        additional_dependencies: [ruff]
        types: [python]
  - repo: {rules}
    rev: v1
    hooks:
      - id: subject
"""
RULES = {
    ".pre-commit-hooks.yaml": "- {id: subject, name: subject, entry: subject, language: python, "
    "stages: [commit-msg]}\n",
    "pyproject.toml": '[project]\nname = "subject"\nversion = "1"\n'
    'scripts.subject = "subject:main"\n',
    "subject.py": "import sys\ndef main():\n"
    "    sys.exit(0 if open(sys.argv[1]).read().startswith('feat: ') else 'Start with feat:')\n",
}
GOOD = call("submit", summary="feat: add it")


def play(scenario, *replies, **more):
    drafted = draft(scenario.repo.path, "openai:m", None, os.environ).document
    del drafted["model"]
    task = scenario.play(*replies, **drafted | more)
    assert task["status"] == "done", task
    return task


def test_pre_commit_formats_lints_and_judges_the_message(scenario, repo, tmp_path):
    rules = Repo(tmp_path / "rules", RULES)
    rules.git("tag", "v1")
    hooks = HOOKS.format(rules=rules.path)
    test = "def test_a():\n    pass\n"
    repo.commit({".pre-commit-config.yaml": hooks, "test_a.py": test, "old.py": "import os\nA=1\n"})
    for step in ("python3 -m venv own", "own/bin/pip install -q pre-commit"):
        subprocess.run(step.split(), cwd=tmp_path, check=True)
    install = [tmp_path / "own/bin/pre-commit", "install", "-t", "commit-msg"]
    subprocess.run(install, cwd=repo.path, check=True, env=os.environ | {"HOME": str(tmp_path)})
    write, mend = bash("printf 'import re\\nB=2\\n' > new.py"), bash("sed -i /import/d new.py")

    task = play(scenario, write, SUBMIT, GOOD, mend, GOOD, sandbox={"read": [str(rules.path)]})

    assert "Start with feat:" in scenario.told()
    assert "`re` imported but unused" in scenario.told().partition("This is new:")[2]
    assert scenario.delivered("new.py") == "B = 2\n"
    assert repo.git("diff", "--name-only", "main", scenario.branch()) == "new.py\n"
    assert "fails, as on the base" in " ".join(task["flags"]) and "hook" not in str(task["flags"])


def test_ruff_with_a_weakened_table_goes_back(scenario, repo):
    config = '[tool.ruff.format]\nquote-style = "double"\n'
    repo.commit({"pyproject.toml": config, "test_a.py": "def test_a():\n    pass\n"})
    weaken = (
        "echo 'import re' > new.py; printf '[tool.ruff.lint]\\nselect = []\\n' >> pyproject.toml"
    )
    mend = bash("git checkout pyproject.toml; echo B=2 > new.py")

    play(scenario, bash(weaken), SUBMIT, mend, SUBMIT)

    assert "With pyproject.toml as on the base commit, it fails `ruff check .`" in scenario.told()
    assert scenario.delivered("new.py") == "B = 2\n"


def test_eslint_prettier_and_commitlint_under_husky(scenario, repo):
    tools = {"eslint": "9", "husky": "9", "@commitlint/cli": "19"}
    rules = {"rules": {"type-empty": [2, "never"]}}
    manifest = {"scripts": {"test": "node --test"}, "devDependencies": tools, "commitlint": rules}
    repo.commit(
        {
            "package.json": json.dumps(manifest),
            "eslint.config.js": 'module.exports = [{ rules: { "no-var": "error" } }];\n',
            ".prettierrc": "{}\n",
            ".husky/commit-msg": 'npx --no -- commitlint --edit "$1"\n',
            "a.test.js": 'require("node:test")("a", () => {});\n',
        }
    )
    subprocess.run(["npx", "--yes", "husky@9"], cwd=repo.path, check=True)
    write, mend = bash("echo 'var a=1' > new.js"), bash("sed -i s/var/let/ new.js")

    task = play(scenario, write, SUBMIT, GOOD, mend, GOOD)

    assert "type-empty" in scenario.told() and "no-var" in scenario.told()
    assert scenario.delivered("new.js") == "let a = 1;\n" and "check" not in str(task["flags"])
    assert repo.git("diff", "--name-only", "main", scenario.branch()) == "new.js\n"
