"""A release's service, with a model, a GitHub and a notification endpoint on loopback."""

import asyncio
import json
import threading
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from tests.journals.record import STAGE, stage
from tests.support.approvals import coders
from tests.support.cli import tasks, wait_for, write_toml
from tests.support.github_server import TOKEN, GitHubServer
from tests.support.model_server import ModelServer


class _Notified(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def staged(commit):
    with ExitStack() as stack:
        cli, repo = stack.enter_context(stage(commit))
        model = stack.enter_context(closing(ModelServer()))
        github = stack.enter_context(closing(GitHubServer(STAGE)))
        github.host(repo)
        phone = stack.enter_context(HTTPServer(("127.0.0.1", 0), _Notified))
        threading.Thread(target=phone.serve_forever, daemon=True).start()
        cli.env |= {"GITHUB_TOKEN": TOKEN, "URLS": f"json://127.0.0.1:{phone.server_port}"}
        yield Stage(cli, repo, model, github, stack.enter_context(asyncio.Runner()))


class Stage:
    """It uses only what every release keeps: the commands, and the public names in Temporal."""

    def __init__(self, cli, repo, model, github, loop):
        self.cli, self.repo, self.model, self.github = cli, repo, model, github
        self.address, self.call = cli.json("up")["address"], loop.run
        self.client = self.call(Client.connect(self.address))
        model.respond = coders()

    def config(self, **settings):
        usual = {"repo": "repo", "test": "true", "model": self.model.settings()}
        return write_toml(STAGE / "nightcrew.toml", usual | {"tasks": tasks("job")} | settings)

    def run(self, id, code=0, **settings):
        return self.cli.json("run", "--config", self.config(**settings), "--id", id, code=code)

    def start(self, id, **settings):
        self.cli("run", "--config", self.config(**settings), "--id", id, "--detach")

    def wait(self, id, code=0):
        return self.cli.json("wait", id, code=code)

    def workflow(self, id):
        return self.client.get_workflow_handle(id)

    def latest(self, id):
        """Unlike `workflow`, it stays with that execution when another takes the id."""
        run_id = self.call(self.workflow(id).describe()).run_id
        return self.client.get_workflow_handle(id, run_id=run_id)

    def histories(self, query=None):
        async def fetch():
            return [found async for found in self.client.list_workflows(query).map_histories()]

        return self.call(fetch())

    def schedules(self):
        async def fetch():
            return [found async for found in await self.client.list_schedules()]

        return wait_for(lambda: self.call(fetch()))

    def running(self, type, prefix=""):
        """The open workflow of this type whose id starts so."""

        def find():
            listed = self.histories(f"WorkflowType = '{type}' AND ExecutionStatus = 'Running'")
            ids = {found.workflow_id for found in listed if found.workflow_id.startswith(prefix)}
            # The list lags behind.
            return [w for w in map(self.latest, ids) if not self.call(w.describe()).close_time]

        [workflow] = wait_for(find)
        return workflow

    def shows(self, workflow, text):
        return text in json.dumps(self.call(workflow.fetch_history()).to_json_dict())

    def wait_until_shown(self, workflow, text):
        wait_for(lambda: self.shows(workflow, text))

    def wait_until_closed(self, workflow):
        wait_for(lambda: self.call(workflow.describe()).close_time)

    def fail_activity(self, workflow, name):
        """End that activity with an error that Temporal does not retry."""
        described = self.call(workflow.describe())
        in_hand = described.raw_description.pending_activities
        [pending] = (each for each in in_hand if each.activity_type.name == name)
        activity = self.client.get_async_activity_handle(
            workflow_id=workflow.id, run_id=described.run_id, activity_id=pending.activity_id
        )
        self.call(activity.fail(ApplicationError("It broke.", non_retryable=True)))
