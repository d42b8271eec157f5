"""An approval covers what its card showed, and what can spend or run elsewhere needs one."""

import os

import pytest

from nightcrew.core.errors import BadInput
from nightcrew.intake.new_run import prepare_run
from nightcrew.intake.settings_file import from_file
from tests.support.approvals import asked
from tests.support.model_server import SUBMIT, bash
from tests.support.soak import first_in_ci

BLOCKS = "a\nb\nc\nd\ne\nf\n" * 2 + "".join(f"{n}\n" for n in range(9))
ONE, OTHER = ("sed -i 3aNEW blocks", "git checkout -q main blocks; sed -i 9aNEW blocks")


def approve(scenario):
    scenario.cli("approve", asked(scenario.status())["job"])
    return scenario.wait(code=None)


@pytest.mark.parametrize(
    ("work", "edit"),
    first_in_ci(
        [
            (
                "printf '\\0\\1' > a.bin; printf '\\0\\2' > c.bin",
                "mkdir deploy; git mv c.bin deploy",
            ),
            ("printf '\\0\\1' > a.bin; printf '\\0\\2' > c.bin", "git mv c.bin b.bin"),
            (ONE, OTHER),
        ]
    ),
    ids=["into a gated path", "a rename", "a hunk elsewhere"],
)
def test_a_commit_on_the_branch_that_git_takes_for_the_same_patch_is_asked_about(
    scenario, repo, work, edit
):
    repo.commit({"blocks": BLOCKS})
    scenario.play(bash(work), SUBMIT, deliver="merge", gate={"paths": ["deploy/"]})
    base = repo.git("rev-parse", "main")
    script = f"git switch -q {scenario.branch()}; {edit}; git commit -qam Edit; git switch -q main"
    repo.git("-c", f"alias.edit=!{script}", "edit")
    status = approve(scenario)
    assert repo.git("rev-parse", "main") == base
    assert status["tasks"][0]["status"] == "waiting" and status["requests"]


def test_an_approval_survives_a_rebase_that_moves_its_lines(scenario, repo):
    repo.commit({"blocks": BLOCKS})
    scenario.play(bash("echo NEW >> blocks; printf '\\0' > a.bin"), SUBMIT, deliver="merge")
    repo.commit({"blocks": f"first\n{BLOCKS}"})
    assert approve(scenario)["tasks"][0]["merged"]
    assert repo.show("main", "blocks") == f"first\n{BLOCKS}NEW\n"
    assert "Took in newer commits." in scenario.report()


@pytest.mark.parametrize(
    ("file", "url", "asks"),
    first_in_ci(
        [
            (".github/workflows/ci.yml", True, True),
            (".gitlab-ci.yml", True, True),
            (".github/CODEOWNERS", True, False),
            (".github/workflows/ci.yml", False, False),
        ],
        2,
    ),
)
def test_the_files_of_ci_are_never_pushed_unasked(scenario, repo, file, url, asks):
    work = bash(f"mkdir -p .github/workflows; date > {file}")
    task = scenario.play(work, SUBMIT, repo=repo.path.as_uri() if url else str(repo.path))
    assert task["status"] == ("waiting" if asks else "done")
    assert bool(repo.git("branch", "--list", "nightcrew/*")) != asks


@pytest.mark.parametrize(
    "unknown",
    [
        {"name": "openai:next-years"},
        {"name": "openai-chat:x", "base_url": "https://llm.test/v1"},
        {"name": "openai-chat:x", "base_url": "http://localhost:1/v1", "api_key_env": "MY_KEY"},
    ],
)
def test_a_model_that_takes_a_key_needs_a_price_or_a_cap(scenario, monkeypatch, unknown):
    monkeypatch.setenv("OPENAI_API_KEY", "key")

    def prepare(**settings):  # It is never started, since these addresses lead nowhere.
        return prepare_run(scenario.id, from_file(scenario.configure(**settings)), os.environ)

    with pytest.raises(BadInput, match="nothing would cap the bill"):
        prepare(model=unknown)
    assert prepare(budget={"tokens": 1_000})
    assert prepare(budget={}, model=unknown | {"price": {"input": 1, "output": 1}})
