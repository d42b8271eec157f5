"""Print a run's events, one per line."""

from nightcrew.cli.arguments import Json, OnlyTask, RunId
from nightcrew.cli.session import Session
from nightcrew.core.approvals.decisions import find_task
from nightcrew.views import log


def command(id: RunId, task: OnlyTask = None, as_json: Json = False) -> None:
    journal = Session().journal
    run = journal.run(id)
    wanted = task and find_task(run, task).id
    for record in journal.records(id):
        if not wanted or getattr(record.event, "task", None) == wanted:
            line = log.as_json(record) if as_json else log.as_line(record)
            if line:
                print(line)
