"""Show what a task has changed so far. When piped, it prints a patch for `git apply`."""

import sys

from nightcrew.cli.arguments import Json, RunId, TaskId
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say, show
from nightcrew.core.approvals.decisions import find_task
from nightcrew.views.document import Output
from nightcrew.views.task_files import task_diff
from nightcrew.workspace.git.changes import readable


def command(id: RunId, task: TaskId, as_json: Json = False) -> None:
    session = Session()
    run = session.journal.run(id)
    patch = task_diff(session.home, session.journal, run, find_task(run, task))
    if as_json:
        print_json({"run": id, "task": task, "diff": patch.decode(errors="replace")})
    elif not patch:
        say(f"Task {task} has changed no file.")
    elif sys.stdout.isatty():
        show([Output(readable(patch), diff=True)])
    else:
        sys.stdout.buffer.write(patch)
