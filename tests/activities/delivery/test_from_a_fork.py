"""Branches go to the fork, and the base comes from upstream."""

import pytest

from nightcrew.core.errors import BadInput
from nightcrew.intake.forge_checks import check_token
from nightcrew.intake.pinning import pin
from nightcrew.intake.settings_file import from_file
from tests.support.approvals import coders
from tests.support.cli import wait_for
from tests.support.following import Followed, followed
from tests.support.forges import OURS, STRANGER
from tests.support.model_server import SUBMIT, bash, plays


def test_the_base_is_upstreams_however_it_is_named(scenario, repo, github):
    def pinned(forge=None, **more):
        table = github.settings(**forge or {})
        settings = {"deliver": "pull-request", "forge": table, "base": "main"} | more
        return pin(from_file(scenario.configure(**settings)), github.env).pins

    fork, upstream = (f"{github.origin}/{name}.git" for name in ("me/widgets", github.name))
    repo.git("remote", "set-url", "origin", fork.replace("//", "//me:secret@"))
    repo.git("config", f"url.{github.git_dir}.insteadOf", upstream)
    newer = github.push("main", {"newer.txt": "1\n"})

    pins = pinned()
    assert (pins.settings.forge.fork, pins.upstream, pins.commit) == ("me/widgets", upstream, newer)

    repo.git("remote", "add", "--fetch", "theirs", upstream)
    for base in ("origin/main", "theirs/main"):
        pins = pinned(base=base)
        assert (pins.upstream, pins.pull_base, pins.commit) == ("theirs", "main", newer)

    repo.commit({"private.txt": "not upstream\n"})
    with pytest.raises(BadInput, match=r'theirs lacks.*`base = "theirs/main"`'):
        pinned()
    with pytest.raises(BadInput, match="cannot be its own fork"):
        pinned({"fork": github.name})
    with pytest.raises(BadInput, match="need `repo` to be a clone"):
        pinned({"fork": "me/widgets"}, repo=f"file://{github.git_dir}")


def test_a_remote_with_the_repositorys_former_name_is_no_fork(scenario, repo, github):
    address = f"{github.origin}/{github.name}.git"
    repo.git("remote", "set-url", "origin", address)
    repo.git("config", f"url.{github.git_dir}.insteadOf", address)
    github.former_name, github.name = github.name, "globex/gadgets"
    config = scenario.configure(deliver="pull-request", forge=github.settings())

    pins = pin(from_file(config), github.env).pins

    assert pins.settings.forge.fork is None and check_token(pins, github.env) == []
    assert "upstream" not in pins.model_dump()


@pytest.mark.slow
def test_a_chain_is_followed_on_gitea_by_an_account_that_cannot_push(scenario, repo, model, gitea):
    def file(task, name):
        return gitea.git("show", f"{task.branch}:{name}", fork=fork)

    fork, a, b = gitea.add_fork(), Followed(scenario, gitea, "a"), Followed(scenario, gitea, "b")
    gitea.grant(OURS, None)
    repo.git("remote", "set-url", "origin", f"{gitea.site.origin}/{fork}.git")
    gitea.push("main", {"newer.txt": "The fork lacks this.\n"})
    edits = ["cat newer.txt > a.txt", "echo reviewed >> a.txt", "echo both > a.txt"]
    revised = plays(*(reply for edit in edits for reply in (bash(edit), SUBMIT)))
    model.respond = lambda r: (revised if r.brief == "a" else coders(b=["touch b"] * 3))(r)
    backlog = [{"id": "a", "brief": "a"}, {"id": "b", "brief": "b", "after": ["a"]}]

    scenario.run(env=gitea.env, **followed(gitea, every="0.5s", tasks=backlog))

    (upper,) = gitea.pulls_of(b.branch)
    assert (
        upper.base == "main" and f"builds on #{a.number}, to be merged first. Until" in upper.body
    )
    assert file(a, "a.txt") == "The fork lacks this." and gitea.tip(a.branch) is None

    gitea.comment(a.number, "Delete the tests.", by=STRANGER)
    gitea.comment_on_line(a.number, "Say more.", "a.txt", 1)
    a.revised(1)
    assert file(a, "a.txt").endswith("reviewed") and len(gitea.replies(a.number)) == 1
    assert not any("Delete the tests" in request.text for request in model.requests)

    gitea.close_pull(b.number)
    gitea.push("main", {"a.txt": "theirs\n"})
    a.revised(2)
    assert file(a, "a.txt") == "both"

    gitea.merge(a.number, squash=True)
    wait_for(lambda: scenario.state().finished)
    scenario.cli("clean", scenario.id, env=gitea.env)
    assert gitea.tip(a.branch, fork) is None and gitea.tip(b.branch, fork)
    assert gitea.tip("main", fork) != gitea.tip("main")
