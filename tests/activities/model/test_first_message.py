"""What agents are told of the repository: its guides and its map, in a prefix that tasks share."""

import pytest

from tests.support.cli import Repo, Scenario, tasks
from tests.support.model_server import ACCEPT, SUBMIT, ModelServer, Say, bash, call, plays
from tests.support.replays import assert_replays

FILES = {
    "CLAUDE.md": "\ufeffTOP. See @docs/rules.md, @../secret, @docs/out and @docs/alias.\r\n",
    "docs/rules.md": "RULES @more.md",
    "docs/more.md": "MORE",
    "docs/real.md": "ALIASED",
    "pkg/AGENTS.md": "PKG",
    "pkg/web/AGENTS.md": "WEB",
    "pkg/web/page.js": "let a;\n",
    "pkg/api/CLAUDE.md": "API",
    "pkg/api/app.py": "A = 1\n",
    "pkg/db/AGENTS.md": "DATABASE",
    "pkg/db/schema.sql": "select 1;\n",
    "pkg/cli/AGENTS.md": "TERMINAL",
}
LOOKS = [
    ("bash", {"command": "echo FORGED > pkg/web/AGENTS.md; git checkout -q pkg"}),
    ("read_file", {"path": "/workspace/pkg/web/page.js"}),
    ("bash", {"command": "cd pkg && cat api/app.py"}),
    ("bash", {"command": "sed -i s/1/2/ */*/*.sql"}),
]
CODERS = {
    "looks": plays(Say(LOOKS), SUBMIT),
    "forges": plays(bash("echo FORGED > CLAUDE.md"), SUBMIT),
    "follows": plays(Say([*call("write_file", path="pkg/x", content="x").calls, *SUBMIT.calls])),
}


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guides")
    scenario = Scenario(cli, Repo(folder / "repo", FILES), ModelServer())
    (folder / "secret").write_text("OUTSIDE")
    (folder / "repo/docs/out").symlink_to(folder / "secret")
    (folder / "repo/docs/alias").symlink_to("real.md")
    scenario.repo.git("add", "docs")
    scenario.repo.git("commit", "-m", "Links")
    scenario.model.respond = lambda r: CODERS[r.brief](r) if r.role == "coder" else ACCEPT
    follower = {"id": "follows", "brief": "follows", "after": ["forges"]}
    scenario.run(tasks=[*tasks("looks", "forges"), follower])
    yield scenario
    scenario.model.close()


def test_every_role_gets_the_top_guide_with_its_imports_as_the_user_committed_it(run):
    for request in run.model.requests:
        assert all(word in request.system for word in ("\nTOP", "RULES", "MORE", "ALIASED"))
        assert not any(word in request.system for word in ("OUTSIDE", "FORGED", "PKG"))


@pytest.mark.linux
def test_a_folders_guide_is_shown_once_when_a_file_in_it_is_first_touched(run):
    guides = ("PKG", "WEB", "API", "DATABASE", "TERMINAL", "FORGED")
    results = run.model.of("coder", "looks")[1].results
    shown = [[guide for guide in guides if guide in result] for result in results]
    assert shown == [["PKG", "WEB"], [], ["API"], ["DATABASE"]]


def test_a_submission_waits_for_a_guide_that_came_too_late_to_be_read(run):
    _, second = run.model.of("coder", "follows")
    assert "PKG" in second.results[0] and "Held back" in second.results[1]


def test_the_reviewer_gets_the_guides_of_the_changed_files(run):
    told = run.model.of("reviewer", "looks")[0].text
    assert told.index("PKG") < told.index("DATABASE") and "WEB" not in told


@pytest.mark.parametrize("role", ["coder", "reviewer"])
def test_tasks_differ_only_from_their_briefs_on(run, role):
    one, other = (run.model.of(role, brief)[0] for brief in ("looks", "forges"))
    assert (one.system, one.tools) == (other.system, other.tools)
    assert ("pkg/api/: CLAUDE.md app.py" in one.system) == (role == "coder")


def test_it_replays(run):
    assert_replays(run.cli, run.id)
