"""Commands that have a run start every night."""

import asyncio
import time
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from nightcrew.cli.arguments import By, Config, Json
from nightcrew.cli.commands.start.run import Labels, Tasks, backlog_of
from nightcrew.cli.terminal import print_json, say, show
from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.core.text import count, one_line

if TYPE_CHECKING:
    from nightcrew.cli.session import Session
    from nightcrew.core.schedules.schedule import Schedule
    from nightcrew.service.client import Temporal

app = Typer(help="Start a run every night.", no_args_is_help=True)

Name = Annotated[str, Argument(metavar="NAME", help="The schedule's name.")]


@app.command()
def create(
    name: Name,
    at: Annotated[str, Option(metavar="HH:MM", help="When each night starts.")],
    time_zone: Annotated[
        str | None, Option(metavar="ZONE", help="Such as Europe/Paris. Default: this machine's.")
    ] = None,
    catch_up: Annotated[
        str, Option(metavar="DURATION", help="How late a night may still start.")
    ] = "30m",
    config: Config = None,
    tasks: Tasks = None,
    label: Labels = None,
    as_json: Json = False,
) -> None:
    """Check the settings and the backlog, and work through what is new in it every night."""
    from nightcrew.cli.session import Session
    from nightcrew.journal.schedules import ScheduleStore
    from nightcrew.schedules.creation import ScheduleOptions, build_schedule
    from nightcrew.service import schedules

    session = Session()
    wish = ScheduleOptions(
        name, at, time_zone, catch_up, config, backlog_of(None, tasks, None, label)
    )
    schedule, waiting = build_schedule(session, wish)

    async def enter() -> "Schedule":
        temporal = await _connect(session)
        entered = schedule.but(queue=temporal.queue, since=time.time())
        with session.journal.write() as tx:
            if ScheduleStore(tx.connection).find(name):
                raise BadInput(
                    f"Schedule {name} exists. Each night reads its settings afresh. To change its "
                    f"time or its sources, first: nightcrew schedule remove {name}"
                )
            ScheduleStore(tx.connection).save(entered)
        try:
            await schedules.delete(temporal.client, entered)  # One that outlived its journal.
            await schedules.ensure(temporal.client, entered)
        except Unavailable:
            with session.journal.write() as tx:
                ScheduleStore(tx.connection).remove(name)
            raise
        return entered

    schedule = asyncio.run(enter())
    _hand_over(session, schedule)
    say(f"Its backlog has {count(waiting, 'task')} now, and its base is {schedule.base}.")
    _conclude(session, schedule, as_json)
    say(f"To try a night at once: nightcrew schedule now {name}", "dim")


@app.command("list")
def list_(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Show this one's nights, of the last month.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the schedules, or the nights of one. It needs no Temporal."""
    from nightcrew.cli.session import Session
    from nightcrew.journal.schedules import all_schedules
    from nightcrew.schedules.listing import schedule_page, schedules_table
    from nightcrew.schedules.status import schedule_warnings, view_schedule

    session, now = Session(), time.time()
    chosen = all_schedules(session.journal) if name is None else [_find(session, name)]
    views = [view_schedule(session.journal, schedule, now) for schedule in chosen]
    if as_json:
        print_json(views if name is None else views[0])
    elif name is not None:
        show(schedule_page(views[0]))
    elif views:
        show([schedules_table(views)])
    else:
        say("There is no schedule. Create one: nightcrew schedule create NAME --at 22:00")
    for trouble in schedule_warnings(session):
        say(trouble, "yellow")


@app.command()
def now(name: Name, as_json: Json = False) -> None:
    """Start a night at once, as the schedule would. Exits 1 if it could not start."""
    from temporalio.client import WorkflowFailureError
    from temporalio.service import RPCError

    from nightcrew.cli.session import Session
    from nightcrew.core.schedules.schedule import ScheduledRun
    from nightcrew.schedules.listing import scheduled_run_page
    from nightcrew.schedules.status import view_scheduled_run
    from nightcrew.service.schedules import WORKFLOW, temporal_id

    session = Session()
    schedule = _find(session, name)

    async def launch() -> ScheduledRun:
        temporal = await _connect(session)
        _hand_over(session, schedule)
        id = f"{temporal_id(schedule)}-by-hand-{time.time_ns()}"
        night: ScheduledRun = await temporal.client.execute_workflow(
            WORKFLOW, name, id=id, task_queue=schedule.queue, result_type=ScheduledRun
        )
        return night

    try:
        night = asyncio.run(launch())
    except (WorkflowFailureError, RPCError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise Unavailable(f"The night was not tried: {cause}") from None
    view = view_scheduled_run(schedule, night)
    print_json(view) if as_json else show(scheduled_run_page(view))
    if night.run:
        say(f"`nightcrew wait {night.run}` follows it.", "dim")
    raise Exit(int(night.went_wrong))


@app.command()
def pause(name: Name, by: By = None, as_json: Json = False) -> None:
    """Skip every night until `schedule resume`. A run under way goes on. It needs no Temporal."""
    from nightcrew.cli.session import Session
    from nightcrew.service.session import login

    session = Session()
    schedule = _set_paused(session, name, f"paused by {one_line(by or login())}")
    _conclude(session, schedule, as_json)


@app.command()
def resume(name: Name, as_json: Json = False) -> None:
    """Let nights start again, after `schedule pause` or `stop --all`."""
    from nightcrew.cli.session import Session

    session = Session()
    schedule = _find(session, name)
    asyncio.run(_connect(session))
    _hand_over(session, schedule)
    _conclude(session, _set_paused(session, name, None), as_json)


@app.command()
def remove(name: Name) -> None:
    """Start no more nights. Their runs stay, and one that is under way goes on."""
    from nightcrew.cli.session import Session
    from nightcrew.journal.schedules import ScheduleStore
    from nightcrew.service import schedules
    from nightcrew.service.client import Temporal

    session = Session()
    schedule = _find(session, name)

    async def take_out() -> None:
        temporal = await Temporal.connect(session.home)
        with session.journal.write() as tx:  # First, or a worker would put it back.
            ScheduleStore(tx.connection).remove(name)
        await schedules.delete(temporal.client, schedule)

    asyncio.run(take_out())
    say(f"Removed schedule {name}.")


def _find(session: "Session", name: str) -> "Schedule":
    from nightcrew.journal.schedules import ScheduleStore

    return session.journal.ask(lambda connection: ScheduleStore(connection).schedule(name))


async def _connect(session: "Session") -> "Temporal":
    from nightcrew.service.client import Temporal

    temporal = await Temporal.connect(session.home)
    await session.warn_if_unserved(temporal)
    return temporal


def _hand_over(session: "Session", schedule: "Schedule") -> None:
    from nightcrew.service.schedule_variables import hand_over

    if session.embedded:
        hand_over(session.home, schedule)


def _set_paused(session: "Session", name: str, paused: str | None) -> "Schedule":
    from nightcrew.journal.schedules import ScheduleStore

    with session.journal.write() as tx:
        timetable = ScheduleStore(tx.connection)
        schedule = timetable.schedule(name)
        if bool(paused) != bool(schedule.paused):
            timetable.set_paused(schedule, paused, tx.now)
        return timetable.schedule(name)


def _conclude(session: "Session", schedule: "Schedule", as_json: bool) -> None:
    from nightcrew.schedules.status import view_schedule

    name, now = schedule.name, time.time()
    if schedule.paused:
        say(f"Schedule {name} is paused. To carry on: nightcrew schedule resume {name}")
    else:
        say(f"The next night of {name} starts at {schedule.when(schedule.next_due(now))}.")
    if as_json:
        print_json(view_schedule(session.journal, schedule, now))
