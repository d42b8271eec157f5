"""`prune` gives space back and keeps the record. What stays is its owner's alone."""

import random
import stat
import time

import pytest

from nightcrew.core.errors import Pruned
from nightcrew.core.state import events as e
from nightcrew.journal import pruning
from nightcrew.journal.blobs import Blob
from tests.support.cli import Cli
from tests.support.simulator import DAY, Simulator


def noise(seed, size=1_000):
    return random.Random(seed).randbytes(size)


def holding(sim, id, *blobs, finished=True, **settings):
    """A run whose events name these blobs."""
    sim.start(id, **settings)
    with sim.write() as tx:
        told = e.Briefed(task="job", role="coder", messages=tuple(map(tx.put, blobs)), size=1)
        tx.append(id, [told, *[e.RunFinished()] * finished])


def size_of(sim):
    return sum(path.stat().st_size for path in sim.path.parent.glob("journal.db*"))


def test_only_what_no_other_run_can_reach_is_dropped(sim):
    own, shared, base, quoted = (Blob.of(noise(n)) for n in range(4))
    delta = Blob.after(base.id, noise(2), noise(2) + noise(3), [noise(3)])
    holding(sim, "old", own, shared, base, quoted)
    holding(sim, "live", shared, delta, finished=False)

    assert pruning.dry_run(sim.journal, ["old"]).bodies == 1
    assert sim.journal.blob(own.id) == noise(0)
    assert pruning.prune(sim.journal, ["old", "live"]) == pruning.Pruning(["old"], 1, len(own.data))

    assert sim.journal.blob(shared.id) == noise(1)
    assert sim.journal.blob(delta.id) == noise(2) + noise(3)
    with pytest.raises(Pruned):
        sim.journal.blob(own.id)

    with sim.write() as tx:
        tx.append("live", [e.RunFinished()])
    assert pruning.prune(sim.journal, ["live"]).bodies == 4


def test_a_body_that_was_pruned_can_be_stored_again(sim):
    holding(sim, "old", blob := Blob.of(noise(0)))
    pruning.prune(sim.journal, ["old"])

    holding(sim, "new", blob)

    assert sim.journal.blob(blob.id) == noise(0)


def test_a_run_that_comes_back_to_life_during_a_prune_is_left_whole(sim, monkeypatch):
    holding(sim, "old", blob := Blob.of(noise(0)))
    write = sim.journal.write

    def after_a_retry():
        with write() as tx:
            tx.append("old", [e.TaskRetried(task="job")])
        return write()

    monkeypatch.setattr(sim.journal, "write", after_a_retry)

    assert pruning.prune(sim.journal, ["old"]).runs == []
    assert sim.journal.blob(blob.id) == noise(0)


def test_age_counts_from_the_end_and_each_run_has_its_own_setting(sim):
    holding(sim, "kept")
    holding(sim, "brief", retention={"bodies": "2d"})
    holding(sim, "late", finished=False, retention={"bodies": "2d"})
    holding(sim, "live", finished=False, retention={"bodies": "1s"})
    sim.now += 3 * DAY
    with sim.write() as tx:
        tx.append("late", [e.RunFinished()])

    assert sorted(pruning.ended_before(sim.journal, sim.now - DAY)) == ["brief", "kept"]
    assert pruning.expired(sim.journal, sim.now) == ["brief"]
    pruning.prune(sim.journal, ["brief"])
    assert pruning.expired(sim.journal, sim.now + 2 * DAY) == ["late"]


@pytest.mark.parametrize(("count", "size"), [(3, 2**20), (2_000, 1_500)])
def test_the_files_shrink_and_hold_no_trace(sim, count, size):
    holding(sim, "old", *(Blob.of(noise(n, size)) for n in range(count)))
    assert size_of(sim) > count * size

    pruning.prune(sim.journal, ["old"])

    assert size_of(sim) < count * size / 5
    left = b"".join(path.read_bytes() for path in sim.path.parent.glob("journal.db*"))
    assert not [n for n in range(0, count, 7) if noise(n, size)[100:132] in left]


def test_prune_by_age_says_what_went(tmp_path):
    own_cli = Cli(tmp_path / "home")
    own_cli.home.mkdir()
    sim = Simulator(own_cli.home / "journal.db")
    sim.now = time.time() - 3 * DAY
    holding(sim, "old", blob := Blob.of(noise(0)))
    sim.now += 2 * DAY
    holding(sim, "new")
    sim.path.chmod(0o644)

    assert "needs a unit" in own_cli("prune", "--older-than", "30", code=2).stderr
    pruned = own_cli.json("prune", "--older-than", "2d")

    sizes = {"runs": ["old"], "bodies": 1, "bytes": len(blob.data)}
    assert pruned.pop("space")["journal"] > 0
    assert pruned == sizes | {"branches": [], "kept": {}, "setups": 0}
    assert stat.S_IMODE(sim.path.stat().st_mode) == 0o600
