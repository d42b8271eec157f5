"""The part of the fold that follows a task's snapshots."""

from nightcrew.core.state import events as e
from nightcrew.core.state.evidence import Rewrite
from nightcrew.core.state.task import Files, Task
from nightcrew.core.values import BlobId


def apply(task: Task, event: e.TaskEvent) -> Files:
    files = task.files
    match event:
        case e.ToolFinished():
            return files.but(
                snapshot=event.snapshot or files.snapshot,
                packs=_with_pack(files, event.pack),
                left_out=files.left_out if event.left_out is None else event.left_out,
            )
        case e.Prepared():
            packs = _with_pack(files, event.pack)
            return files.but(start=event, snapshot=event.snapshot, packs=packs)
        case e.Submitted():
            return files.but(conflicts=())
        case e.Tested() if event.rewrite:
            return with_rewrite(files, event.rewrite)
        case e.Joined():
            packs = _with_pack(files, event.pack)
            return files.but(snapshot=event.snapshot, packs=packs, conflicts=event.conflicts)
        case e.Rebased():
            return files.but(
                start=event.start,
                snapshot=event.snapshot,
                packs=tuple(filter(None, [event.start.pack, event.pack])),
                conflicts=event.conflicts,
            )
        case _:
            return files


def with_rewrite(files: Files, rewrite: Rewrite) -> Files:
    return files.but(snapshot=rewrite.change.snapshot, packs=_with_pack(files, rewrite.pack))


def _with_pack(files: Files, pack: BlobId | None) -> tuple[BlobId, ...]:
    return (*files.packs, pack) if pack else files.packs
