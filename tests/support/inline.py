"""A run whose steps are taken in this process, one by one, as the workflows would take them.

Git, the sandbox, the journal and the activities are real. Only Temporal's scheduling is left out,
which makes a night cost a second.
"""

import asyncio
import os
import time
from functools import cache

from activities.runtime.context import context
from nightcrew.core.planning.plans import next_step
from nightcrew.intake import new_run
from nightcrew.intake.reload import reconfigure, reload_settings
from nightcrew.intake.settings_file import from_file
from nightcrew.journal.attempts import record_all_pending_events
from nightcrew.journal.commands import record_command
from nightcrew.views.document import as_markdown
from nightcrew.views.report.report import report
from nightcrew.views.status import view_run
from tests.support.cli import Scenario
from tests.support.model_server import plays
from workflows import task as task_workflow

_loop = cache(asyncio.new_event_loop)  # The providers keep their connections, as in a worker.


class Inline(Scenario):
    """Use the `inline` fixture, which gives it a home."""

    def __init__(self, repo, model):
        super().__init__(None, repo, model)

    @property
    def journal(self):
        return context().journal

    @property
    def state(self):
        return self.journal.run(self.id)

    def play(self, *replies, **settings):
        """One task, whose coder gives these replies. Returns its status."""
        self.model.respond = plays(*replies)
        return self.run(**settings)["tasks"][0]

    def start(self, **settings):
        written = from_file(self.configure(**settings))
        pinned = new_run.prepare_run(self.id, written, os.environ)
        new_run.open_run(self.journal, self.id, written, pinned)

    def run(self, **settings):
        self.start(**settings)
        return self.wait()

    def wait(self):
        while step := self.next_step():
            time.sleep(_loop().run_until_complete(task_workflow.Task()._take(step)).wait)
        return self.status()

    def next_step(self):
        with self.journal.write() as tx:
            run = record_all_pending_events(tx, self.id)
        return next(filter(None, (next_step(run, task) for task in run.tasks.values())), None)

    def say(self, name, reload=None, **fields):
        """A person's word, with these settings reloaded first. Then the run goes on."""
        if reload is not None:
            self.configure(**reload)
            pinned = reload_settings(self.journal, self.state, None, os.environ)
        with self.journal.write() as tx:
            if reload is not None:
                reconfigure(tx, self.id, pinned)
            assert record_command(tx, self.id, name, {"by": "tester", **fields}, "cli") is None
        return self.wait()

    def status(self):
        return view_run(self.state, context().home).model_dump(mode="json")

    def events(self, kind):
        return [r.event for r in self.journal.records(self.id) if r.event.kind == kind]

    def report(self):
        return as_markdown(report(self.journal, self.state)).replace("\\", "")

    def told(self, role="coder"):
        """All that the role's last request held."""
        return self.model.of(role)[-1].text


def inline_scenario(repo, model, home, monkeypatch):
    monkeypatch.setenv("NIGHTCREW_HOME", str(home))
    monkeypatch.delenv("NIGHTCREW_JOURNAL", raising=False)
    monkeypatch.setattr(task_workflow, "execute_step", lambda activity, _, step: activity(step))
    context.cache_clear()
    yield Inline(repo, model)
    context().journal.close()
    context.cache_clear()
