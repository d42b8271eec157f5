"""`metrics` asks the repository what became of each done task."""

import shutil
from contextlib import closing

import pytest

from nightcrew.core.state import events as e
from nightcrew.host.home import Home
from nightcrew.journal.blobs import Blob
from nightcrew.journal.store import Journal
from tests.support.cli import Repo, Scenario, tasks
from tests.support.model_server import ACCEPT, SUBMIT, ModelServer, bash, call
from tests.support.reader import Reader

LINES = "".join(f"line {n}\n" for n in range(1, 21))


@pytest.fixture(scope="module")
def delivered(cli, tmp_path_factory):
    """`a` and `b` each change line 10 of their file. `c` is shelved, and `d` skipped."""

    def respond(request):
        if request.role == "reviewer":
            return ACCEPT
        end = call("give_up", reason="No.") if request.brief == "c" else SUBMIT
        return end if request.turn else bash(f"sed -i 's/line 10/ten/' {request.brief}.txt")

    repo = Repo(tmp_path_factory.mktemp("landed") / "repo", {f"{n}.txt": LINES for n in "abc"})
    with closing(ModelServer()) as model:
        model.respond = respond
        scenario = Scenario(cli, repo, model)
        scenario.run(code=1, tasks=[*tasks("a", "b", "c"), {"id": "d", "brief": "d", "after": "c"}])
    return scenario


class Afterwards:
    """A copy of the repository to merge in, and a copy of the run that points at it."""

    def __init__(self, scenario, folder):
        self.scenario, self.folder = scenario, folder
        self.a, self.b = scenario.branch("a"), scenario.branch("b")
        self.repo = self.copy("repo")
        self.git = self.repo.git

    def copy(self, name):
        repo = object.__new__(Repo)
        repo.path = shutil.copytree(self.scenario.repo.path, self.folder / name)
        return repo

    def metrics(self, *options, pruned=False, **settings):
        home = Home(self.folder / "home")
        shutil.rmtree(home.path, ignore_errors=True)
        home.path.mkdir()
        with self.scenario.cli.journal() as source, closing(Journal(home.journal)) as journal:
            run = source.run(self.scenario.id)
            _, *rest = source.records(run.id)
            moved = run.settings.but(**{"repo": str(self.repo.path)} | settings)
            with journal.write(run.started) as tx:
                tx.append(run.id, [e.RunStarted(pins=run.pins.but(settings=moved))])
                tx.append(run.id, [record.event for record in rest])
                tx.append(run.id, [e.RunPruned()] * pruned)
                for task in () if pruned else "ab":
                    tx.put(Blob.of(source.blob(run.tasks[task].checks.rounds[-1].change.diff)))
        return Reader(home.path).json("metrics", *options)["runs"][0]

    def landings(self, **options):
        return {task["id"]: task["landing"] for task in self.metrics(**options)["by_task"]}

    def outcomes(self, **options):
        return [landing["outcome"] for landing in self.landings(**options).values() if landing]

    def squash(self, *branches, message="Squashed"):
        for branch in branches:
            self.git("cherry-pick", "--no-commit", branch)
        self.git("commit", "-q", "-m", message)

    def edit(self, old, new, name="a.txt"):
        self.repo.commit({name: (self.repo.path / name).read_text().replace(old, new)})

    def forget(self, branch):
        self.git("branch", "-D", branch)
        self.git("reflog", "expire", "--expire=now", "--all")
        self.git("gc", "-q", "--prune=now")

    @property
    def head(self):
        return self.git("rev-parse", "HEAD").strip()


@pytest.fixture
def afterwards(delivered, tmp_path):
    return Afterwards(delivered, tmp_path)


def test_only_done_tasks_can_land_and_skipped_is_not_done(afterwards):
    run = afterwards.metrics()

    assert {k: n for k, n in run["tasks"].items() if n} == {"done": 2, "shelved": 1, "skipped": 1}
    assert {k: n for k, n in run["landed"].items() if n} == {"open": 2}
    assert [task["landing"] for task in run["by_task"][2:]] == [None, None]


def test_a_fast_forward_and_a_merge_commit(afterwards):
    afterwards.git("merge", "-q", "--ff-only", afterwards.a)
    first = afterwards.head
    afterwards.git("merge", "-q", "--no-edit", afterwards.b)
    found = afterwards.landings()

    assert (found["a"]["outcome"], found["a"]["commit"]) == ("landed", first)
    assert (found["b"]["outcome"], found["b"]["commit"]) == ("landed", afterwards.head)


def test_a_rebase_whose_conflict_was_mended_by_hand_is_known_by_its_trailers(afterwards):
    afterwards.edit("line 10", "TEN")
    (afterwards.repo.path / "a.txt").write_text(LINES.replace("line 10", "Ten"))
    afterwards.git("commit", "-q", "-a", "-C", afterwards.a)
    found = afterwards.landings()

    assert (found["a"]["commit"], found["b"]["outcome"]) == (afterwards.head, "open")
    assert "trailers" in found["a"]["detail"]


@pytest.mark.parametrize("pruned", [False, True])
def test_one_reworded_squash_of_two_branches_that_are_gone(afterwards, pruned):
    afterwards.squash(afterwards.a, afterwards.b)
    squashed = afterwards.head
    afterwards.edit("ten", "eleven minus one")
    afterwards.forget(afterwards.a)
    found = afterwards.landings(pruned=pruned)

    assert [found[task]["commit"] for task in "ab"] == [squashed, squashed]


def test_a_reworded_squash_among_other_edits_to_the_file(afterwards):
    afterwards.edit("line 8", "eight")
    afterwards.git("cherry-pick", "--no-commit", afterwards.a)
    afterwards.edit("line 19", "nineteen")
    squashed = afterwards.head
    afterwards.edit("ten", "eleven minus one")
    found = afterwards.landings()["a"]

    assert (found["commit"], "content" in found["detail"]) == (squashed, True)


def test_another_edit_of_the_same_line_is_not_the_change(afterwards):
    afterwards.edit("line 10", "TEN")
    afterwards.forget(afterwards.b)

    assert afterwards.outcomes() == ["open", "closed"]


def test_a_revert_and_a_revert_of_that(afterwards):
    afterwards.squash(afterwards.a)
    afterwards.git("revert", "--no-edit", "HEAD")
    afterwards.git("merge", "-q", "--no-edit", afterwards.b)
    afterwards.git("revert", "--no-edit", "-m", "1", "HEAD")
    assert afterwards.outcomes() == ["reverted", "reverted"]

    afterwards.git("revert", "--no-edit", "HEAD")
    assert afterwards.outcomes() == ["reverted", "landed"]


def test_a_merge_on_the_remote_of_a_clone(afterwards):
    hub = afterwards.copy("hub")
    afterwards.git("remote", "add", "origin", hub.path)
    hub.git("merge", "-q", "--squash", afterwards.a)
    hub.git("commit", "-q", "-m", "Title (#1)")
    hub.git("branch", "-D", afterwards.a, afterwards.b)
    refs = afterwards.git("for-each-ref")

    assert afterwards.outcomes() == ["open", "open"]
    assert afterwards.outcomes(deliver="pull-request") == ["landed", "closed"]
    assert afterwards.outcomes(repo=f"file://{hub.path}") == ["landed", "closed"]
    assert (afterwards.git("for-each-ref"), afterwards.git("status", "--porcelain")) == (refs, "")

    afterwards.git("fetch", "-q", "origin")
    afterwards.git("branch", "-q", "--set-upstream-to", "origin/main")
    assert afterwards.outcomes() == ["landed", "open"]


def test_a_repository_that_is_gone_leaves_the_other_measures(afterwards):
    shutil.rmtree(afterwards.repo.path)
    run = afterwards.metrics()

    assert (run["landed"]["unknown"], run["review_rounds"]) == (2, 2)
    assert "is not a folder" in run["by_task"][0]["landing"]["detail"]
    assert not any(afterwards.metrics("--offline")["landed"].values())
