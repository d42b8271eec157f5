"""Workers with homes of their own, which share only a Temporal server and a Postgres journal."""

import subprocess
from contextlib import closing

import psutil

from nightcrew.host.home import Home
from nightcrew.host.journal_url import JournalUrl
from nightcrew.journal.store import Journal
from tests.support import databases
from tests.support.cli import NIGHTCREW, Cli, wait_for
from tests.support.processes import running
from tests.support.service import Workers


class Member(Cli):
    """A home that is aimed at the fleet's server and journal."""

    def __init__(self, home, settings):
        super().__init__(home)
        self.env |= settings
        self.worker = None

    def journal(self):
        return closing(Journal(JournalUrl(self.env["NIGHTCREW_JOURNAL"])))

    @property
    def name(self):
        return Home(self.home).host()

    @property
    def log(self):
        return self.home.with_suffix(".log")

    def workspaces(self):
        return {path.parts[-4] for path in self.home.glob("workspaces/*/*/coder/*/files")}


class Fleet:
    def __init__(self, folder, address, stack):
        self._folder, self._stack, self.url = folder, stack, databases.new_database()
        self._settings = {
            "TEMPORAL_ADDRESS": address,
            "NIGHTCREW_TASK_QUEUE": folder.name,
            "NIGHTCREW_JOURNAL": self.url.secret,
        }
        self.laptop = self.member("laptop")
        self.journal = stack.enter_context(self.laptop.journal())

    def member(self, name):
        return Member(self._folder / name, self._settings)

    def start(self, member, *before):
        """`before` is a command that the worker's own is added to."""
        if not before:
            member.log.touch()
            member.worker = Workers(member, self._stack).start()
            return member
        log = self._stack.enter_context(member.log.open("w"))
        program, *args = [*before, NIGHTCREW, "worker"]
        options = {"program": program, "stdout": log, "stderr": subprocess.STDOUT}
        worker = self._stack.enter_context(running(member, *args, **options))
        member.worker = psutil.Process(worker.pid)
        return member

    def ready(self, *members):
        wait_for(lambda: all("This is the host" in member.log.read_text() for member in members))

    def places(self):
        return dict(databases.execute(self.url, "SELECT work, host FROM places"))
