"""Which host has a task's workspace, or last started an effect's command."""

from sqlalchemy import Connection, bindparam, delete, insert, select

from nightcrew.journal.db.schema import places

_OF_WORK = (places.c.run == bindparam("run")) & (places.c.work == bindparam("work"))
_HOST = select(places.c.host).where(_OF_WORK)


def host_of(connection: Connection, run: str, work: str) -> str | None:
    host: str | None = connection.scalar(_HOST, {"run": run, "work": work})
    return host


def place(connection: Connection, run: str, work: str, host: str) -> None:
    connection.execute(delete(places).where(_OF_WORK), {"run": run, "work": work})
    connection.execute(insert(places), {"run": run, "work": work, "host": host})


def unplace(connection: Connection, run: str, work: str, host: str) -> None:
    """Leave the work to any host, if this one still has it."""
    gone = delete(places).where(_OF_WORK, places.c.host == host)
    connection.execute(gone, {"run": run, "work": work})
