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


class Morning:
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
def morning(delivered, tmp_path):
    return Morning(delivered, tmp_path)


def test_only_done_tasks_can_land_and_skipped_is_not_done(morning):
    run = morning.metrics()

    assert {k: n for k, n in run["tasks"].items() if n} == {"done": 2, "shelved": 1, "skipped": 1}
    assert {k: n for k, n in run["landed"].items() if n} == {"open": 2}
    assert [task["landing"] for task in run["by_task"][2:]] == [None, None]


def test_a_fast_forward_and_a_merge_commit(morning):
    morning.git("merge", "-q", "--ff-only", morning.a)
    first = morning.head
    morning.git("merge", "-q", "--no-edit", morning.b)
    found = morning.landings()

    assert (found["a"]["outcome"], found["a"]["commit"]) == ("landed", first)
    assert (found["b"]["outcome"], found["b"]["commit"]) == ("landed", morning.head)


def test_a_rebase_whose_conflict_was_mended_by_hand_is_known_by_its_trailers(morning):
    morning.edit("line 10", "TEN")
    (morning.repo.path / "a.txt").write_text(LINES.replace("line 10", "Ten"))
    morning.git("commit", "-q", "-a", "-C", morning.a)
    found = morning.landings()

    assert (found["a"]["commit"], found["b"]["outcome"]) == (morning.head, "open")
    assert "trailers" in found["a"]["detail"]


@pytest.mark.parametrize("pruned", [False, True])
def test_one_reworded_squash_of_two_branches_that_are_gone(morning, pruned):
    morning.squash(morning.a, morning.b)
    squashed = morning.head
    morning.edit("ten", "eleven minus one")
    morning.forget(morning.a)
    found = morning.landings(pruned=pruned)

    assert [found[task]["commit"] for task in "ab"] == [squashed, squashed]


def test_a_reworded_squash_among_other_edits_to_the_file(morning):
    morning.edit("line 8", "eight")
    morning.git("cherry-pick", "--no-commit", morning.a)
    morning.edit("line 19", "nineteen")
    squashed = morning.head
    morning.edit("ten", "eleven minus one")
    found = morning.landings()["a"]

    assert (found["commit"], "content" in found["detail"]) == (squashed, True)


def test_another_edit_of_the_same_line_is_not_the_change(morning):
    morning.edit("line 10", "TEN")
    morning.forget(morning.b)

    assert morning.outcomes() == ["open", "closed"]


def test_a_revert_and_a_revert_of_that(morning):
    morning.squash(morning.a)
    morning.git("revert", "--no-edit", "HEAD")
    morning.git("merge", "-q", "--no-edit", morning.b)
    morning.git("revert", "--no-edit", "-m", "1", "HEAD")
    assert morning.outcomes() == ["reverted", "reverted"]

    morning.git("revert", "--no-edit", "HEAD")
    assert morning.outcomes() == ["reverted", "landed"]


def test_a_merge_on_the_remote_of_a_clone(morning):
    hub = morning.copy("hub")
    morning.git("remote", "add", "origin", hub.path)
    hub.git("merge", "-q", "--squash", morning.a)
    hub.git("commit", "-q", "-m", "Title (#1)")
    hub.git("branch", "-D", morning.a, morning.b)
    refs = morning.git("for-each-ref")

    assert morning.outcomes() == ["open", "open"]
    assert morning.outcomes(deliver="pull-request") == ["landed", "closed"]
    assert morning.outcomes(repo=f"file://{hub.path}") == ["landed", "closed"]
    assert (morning.git("for-each-ref"), morning.git("status", "--porcelain")) == (refs, "")

    morning.git("fetch", "-q", "origin")
    morning.git("branch", "-q", "--set-upstream-to", "origin/main")
    assert morning.outcomes() == ["landed", "open"]


def test_a_repository_that_is_gone_leaves_the_other_measures(morning):
    shutil.rmtree(morning.repo.path)
    run = morning.metrics()

    assert (run["landed"]["unknown"], run["review_rounds"]) == (2, 2)
    assert "is not a folder" in run["by_task"][0]["landing"]["detail"]
    assert not any(morning.metrics("--offline")["landed"].values())
