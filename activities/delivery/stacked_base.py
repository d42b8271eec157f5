"""The commit from which a chained task starts: the accepted work of those that it follows."""

from activities.delivery.remote_branches import published_base
from activities.runtime.context import context
from activities.step.context import Job
from nightcrew.core.commit_messages import commit_message
from nightcrew.core.errors import BadInput
from nightcrew.core.names import branch_name
from nightcrew.core.state.evidence import Followed, Footing
from nightcrew.core.state.run import Task
from nightcrew.core.text import listed
from nightcrew.core.values import GitId
from nightcrew.workspace.git.changes import Bench, open_bench
from nightcrew.workspace.git.mirror import Mirror, mirror_of
from nightcrew.workspace.git.packs import unpack


def base_tip(job: Job) -> GitId:
    base = job.run.pins.base
    tip = published_base(job) or job.repository.tip(base)
    if tip is None and job.run.settings.deliver == "merge":
        raise BadInput(f"The base branch {base} is gone from {job.repository.location}.")
    return job.mirror_at(tip).commit if tip else _trusted(job.mirror)


def find_footing(job: Job) -> tuple[Mirror, Footing]:
    earlier = job.run.followed(job.task)
    # Of merged work, the base has the last word.
    unmerged = {task.id: task for task in earlier if not task.merged}
    roots = [base_tip(job)] if job.task.merged or len(unmerged) < len(earlier) else []
    roots += [_trusted(job.mirror), *(_trusted(_mirror(job, task)) for task in unmerged.values())]
    with open_bench(job.mirror, []) as bench:
        trusted = _heads(bench, roots)[0]
        commits = {id: _commit_of(job, bench, task) for id, task in unmerged.items()}
        commit = _joined(job, bench, _heads(bench, [trusted, *commits.values()]))
        revisions = f"{commit}\n^{trusted}\n".encode()
        pack = bench.git("pack-objects", "--revs", "--stdout", "-q", input=revisions)
    follows = {
        task.id: Followed(
            patch_id=task.rounds[-1].change.patch_id,
            commit=task.commit if task.written and task.commit else commits[task.id],
        )
        for task in earlier
    }
    mirror = job.mirror_at(trusted)
    if commit == trusted:
        return mirror, Footing(trusted=trusted, pack=None, follows=follows)
    footing = Footing(trusted=trusted, pack=job.keep(pack), follows=follows)
    return mirror.extended(commit, lambda: pack), footing


def _trusted(mirror: Mirror) -> GitId:
    return mirror.trusted or mirror.commit


def _mirror(job: Job, task: Task) -> Mirror:
    assert task.start
    return mirror_of(context().home, job.repository, task.start, context().journal.blob, job.halt)


def _commit_of(job: Job, bench: Bench, task: Task) -> GitId:
    """The one on its branch. If it has none yet, or no longer, the one that it would write."""
    assert task.start
    round = task.rounds[-1]
    unpack(bench.git, [context().journal.blob(round.change.pack)], like=bench.base)
    message = commit_message(job.run, task)
    own = bench.commit(round.change.tree, [task.start.commit], message, round.at)
    if task.written and task.commit:
        tip = job.repository.tip(branch_name(job.run.id, task.id))
        latest = tip if tip and tip != task.tip else task.commit  # A person may have amended it.
        if latest != own:
            return job.repository.fetch(bench.git, latest) or own
    return own


def _heads(bench: Bench, commits: list[GitId]) -> list[GitId]:
    """Those that no other one holds, in their order."""
    heads = bench.git.line("merge-base", "--independent", *commits).split()
    return [commit for commit in dict.fromkeys(commits) if commit in heads]


def _joined(job: Job, bench: Bench, heads: list[GitId]) -> GitId:
    names, joined = job.task.spec.after, heads[0]
    at = max(task.rounds[-1].at for task in job.run.followed(job.task))
    for head in heads[1:]:
        tree, conflicts = bench.merged(joined, head)
        if conflicts:
            raise BadInput(
                f"The work that it is after ({listed(names)}) conflicts in {listed(conflicts)}. "
                "Put one of those tasks `after` the other and use `retry --reload-config`, or "
                "`steer` one of them."
            )
        joined = bench.commit(tree, [joined, head], f"Merge the work of {', '.join(names)}\n", at)
    return joined
