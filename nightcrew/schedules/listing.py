"""The tables that `schedule list` and `schedule now` print."""

from nightcrew.core.durations import format_duration
from nightcrew.core.text import count
from nightcrew.schedules.status import ScheduledRunView, ScheduleView
from nightcrew.views.document import Block, Heading, Paragraph, Table


def schedules_table(views: list[ScheduleView]) -> Table:
    return Table(["Schedule", "At", "Next", "Last run", "Backlog"], list(map(_row, views)))


def scheduled_run_page(scheduled: ScheduledRunView) -> list[Block]:
    head = f"Started run {scheduled.run}" if scheduled.run else scheduled.outcome.capitalize()
    return [Paragraph(f"{head}: {scheduled.detail}"), *_left_out(scheduled)]


def schedule_page(view: ScheduleView) -> list[Block]:
    rows = [[f"{n.due:%Y-%m-%d %H:%M}", n.outcome, n.run or "", n.detail] for n in view.nights]
    when = _interval(view) or f"every day at {view.at}"
    page: list[Block] = [
        Heading(f"Schedule {view.name}: {when}, {view.time_zone}", 1),
        Paragraph(f"Settings: {view.config}\nBacklog: {_sources(view)}"),
        Table(["Due", "Outcome", "Run", ""], rows) if rows else Paragraph("No run was due yet."),
    ]
    return page + (_left_out(view.nights[0]) if view.nights else [])


def _interval(view: ScheduleView) -> str | None:
    return f"every {format_duration(view.every)}" if view.every else None


def _row(view: ScheduleView) -> list[str]:
    last = next((n for n in view.nights if not (view.every and n.outcome == "skipped")), None)
    return [
        view.name,
        _interval(view) or f"{view.at} {view.time_zone}",
        f"{view.next:%Y-%m-%d %H:%M}" if view.next else "paused",
        (last.run or last.outcome) if last else "",
        _sources(view),
    ]


def _sources(view: ScheduleView) -> str:
    labels = [f"issues labelled {' and '.join(view.labels)}"] if view.labels else []
    repeat = f", repeated after {count(view.repeat_days, 'day')}" if view.repeat_days else ""
    return (", ".join(filter(None, [view.tasks, *labels])) or view.config) + repeat


def _left_out(scheduled: ScheduledRunView) -> list[Block]:
    rows = [list(entry) for entry in scheduled.left_out.items()]
    return [Table(["Left out", ""], rows)] if rows else []
