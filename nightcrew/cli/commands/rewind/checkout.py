"""Write a task's files to a folder, as they were at a checkpoint."""

from nightcrew.cli.arguments import Checkpoint, EmptyFolder, Json, RunId
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say, warn
from nightcrew.core.text import count
from nightcrew.rewind.checkout import check_out


def command(run: RunId, checkpoint: Checkpoint, folder: EmptyFolder, as_json: Json = False) -> None:
    session = Session()
    past = session.state_at(run, checkpoint, "checked out")
    files = check_out(session.home, session.journal, past, folder := folder.absolute())
    say(f"{folder} holds the {count(files, 'file')} of {past.checkpoint}.")
    if past.task.files.left_out:
        warn(f"Left out of the snapshot: {'; '.join(past.task.files.left_out)}")
    if as_json:
        where = {"run": run, "checkpoint": str(past.checkpoint), "folder": str(folder)}
        print_json({**where, "files": files})
