"""A plain file for effects to act on, and the person who approves them."""

import pytest

from nightcrew.journal.store import Journal
from tests.support.cli import wait_for
from tests.support.processes import Gate, kill


class World:
    """What the effects act on, and the person who answers for them."""

    def __init__(self, scenario, folder):
        self.scenario, self.cli, self.folder = scenario, scenario.cli, folder
        self.file = folder / "world.txt"
        self.file.touch()
        self.gates = []

    def gate(self, name):
        self.gates.append(Gate(self.folder / "gates", name))
        return self.gates[-1]

    def mark(self, line):
        return f"echo {line} >> {self.file}"

    def has(self, line):
        return f"grep -qx {line} {self.file}"

    @property
    def lines(self):
        return self.file.read_text().splitlines()

    def merge(self, *effects, env=None, **settings):
        self.scenario.start(deliver="merge", effects=effects, env=env, **settings)
        self.journal = Journal(self.cli.home / "journal.db")
        self.approve("merge")

    @property
    def run(self):
        return self.journal.run(self.scenario.id)

    def asked(self, about, name=None):
        [request] = wait_for(lambda: self.run.open_requests, seconds=240)
        assert (request.about, request.effect and request.effect.name) == (about, name), request
        return request

    def card(self, about, name):
        return self.cli.json("inbox", self.asked(about, name).id)["card"]

    def approve(self, about, name=None, env=None):
        self.cli("approve", self.asked(about, name).id, env=env)

    def reject(self, about, name, *flags):
        self.cli("reject", self.asked(about, name).id, "--reason", "No.", *flags)

    def events(self, kind, name):
        events = (record.event for record in self.journal.records(self.scenario.id))
        return [event for event in events if event.kind == kind and event.effect == name]

    def outcomes(self, name):
        return [event.outcome for event in self.events("effect.ended", name)]


def world_of(scenario, folder):
    world = World(scenario, folder)
    yield world
    for gate in world.gates:
        kill(*gate.processes())


def statuses(status):
    return [effect["status"] for effect in status["effects"]]


@pytest.fixture
def world(scenario, tmp_path):
    yield from world_of(scenario, tmp_path)


@pytest.fixture
def own_world(own_scenario, tmp_path):
    yield from world_of(own_scenario, tmp_path)
