"""Command effects that fail or time out: `query`, a person or `undo` settles each."""

import os
import threading
from types import SimpleNamespace

import pytest

from activities import effects
from nightcrew.core.state.events import EffectEnded, EffectStarted, RequestOpened
from nightcrew.host.capture import KEPT_BYTES
from nightcrew.host.home import Home
from nightcrew.journal.attempts import record_all_pending_events
from nightcrew.views.document import Output
from nightcrew.views.report.audit import audit
from nightcrew.views.report.cards import card
from nightcrew.workspace.effect_shell import EffectShell
from tests.support.effects import statuses
from tests.support.simulator import at_the_gate

SECRET = "the-test's-own-deploy-token"


def test_a_secret_is_hidden_where_the_output_is_cut_or_its_line_break_is_dropped(tmp_path):
    shell = EffectShell(tmp_path, {"PATH": os.defpath}, {"TOKEN": f"{SECRET}\n"})
    filler = KEPT_BYTES - 2 * len(SECRET) + 5
    command = f"printf %s $TOKEN; head -c {filler} /dev/zero; printf %s $TOKEN"

    output = shell.run(command, 200, threading.Event(), None, str(tmp_path)).output

    assert output.replace(b"\0", b"") == b"[TOKEN]"


def test_an_effects_report_leaves_the_doubt_about_a_tool_call_open(sim, monkeypatch):
    [job] = sim.prepared(deliver="merge", effects=[{"name": "deploy", "run": "true"}])
    job.command("approve", request=at_the_gate(job))
    while job.step:
        job.run_step()
    with sim.write() as tx:
        [request] = record_all_pending_events(tx, job.id).open_requests
    job.command("approve", request=request.id)
    doubt = RequestOpened(id="doubt", about="in-doubt", task=None, subject="call", summary="")
    with sim.write() as tx:
        tx.append(job.id, [doubt])
    here = SimpleNamespace(journal=sim.journal, host=None)
    monkeypatch.setattr(effects, "this_worker", lambda: here)
    started = EffectStarted(effect="deploy", key="key")

    assert effects._Attempt(job.run, job.run.effect_in_hand)._record(started)

    assert doubt in job.run.open_requests


@pytest.mark.parametrize("undo", [None, "roll-back"])
def test_the_card_and_the_audit_name_the_command_that_a_request_was_about(sim, undo):
    specs = [{"name": "a", "run": "deploy", "undo": undo}, {"name": "b", "run": "announce"}]
    [job] = sim.prepared(deliver="merge", effects=specs)
    job.command("approve", request=at_the_gate(job))
    while job.step:
        job.run_step()

    def approve():
        with sim.write() as tx:
            [request] = record_all_pending_events(tx, job.id).open_requests
        job.command("approve", request=request.id)

    def perform(name, outcome, undo=False):
        approve()
        started = EffectStarted(effect=name, undo=undo, key="key")
        ended = EffectEnded(effect=name, undo=undo, outcome=outcome, detail="")
        with sim.write() as tx:
            tx.append(job.id, [started, ended])

    perform("a", "unknown")
    approve()
    perform("b", "failed")
    expected = ["deploy", "deploy", "announce"]
    if undo:
        perform("a", "unknown", undo=True)
        approve()
        expected += [undo, undo]

    _, *requests = job.run.requests.values()
    home = Home(sim.path.parent)
    blocks = [block for request in requests for block in card(sim.journal, job.run, request, home)]
    assert [block for block in blocks if isinstance(block, Output)] == list(map(Output, expected))
    assert [entry.evidence.command for entry in audit(sim.journal, job.run)[1:]] == expected


@pytest.mark.slow
@pytest.mark.linux
def test_a_timed_out_effect_is_killed_and_query_or_a_person_says_what_came_of_it(world):
    never, late = world.gate("never"), world.gate("late")
    daemon = f"(setsid sh -c '{never.command}' &)"
    world.merge(
        {"name": "a", "run": f"{world.mark('a')}; {daemon}; sleep 900", "query": world.has("a")},
        {"name": "b", "run": f"{late.command}; {world.mark('b')}"},
        {"name": "c", "run": "kill -9 $$", "query": f"{world.has('c')} || exit 7"},
        {"name": "d", "run": "exit 3", "query": "exit 7"},
        timeouts={"effect": "3s"},
    )

    world.approve("effect", "a")
    world.approve("effect", "b")
    assert "timed out" in world.card("in-doubt", "b")
    assert not never.processes() + late.processes()
    late.open()
    world.reject("in-doubt", "b")

    world.approve("effect", "c")
    world.asked("in-doubt", "c")
    assert world.lines == ["a", "b"]
    world.file.write_text("a\nb\nc\n")  # It lands after the person has looked.
    world.reject("in-doubt", "c")

    world.approve("effect", "d")
    world.reject("in-doubt", "d", "--final")

    assert statuses(world.scenario.wait(code=1)) == ["confirmed"] * 3 + ["declined"]
    assert [len(world.events("effect.started", name)) for name in "abcd"] == [1, 2, 1, 1]


def test_three_of_five_is_not_done_undo_goes_in_reverse_and_retry_finishes(world, tmp_path):
    scenario, mended = world.scenario, tmp_path / "mended"
    effects = [{"name": n, "run": world.mark(n), "undo": world.mark(f"un-{n}")} for n in "abcde"]
    effects[3]["run"] = f"ls {mended} && {world.mark('d')}"
    world.merge(*effects)

    for name in "abcd":
        world.approve("effect", name)
    assert "3/5" in world.asked("undo", "c").summary
    assert statuses(scenario.wait(code=3)) == ["confirmed"] * 3 + ["failed", "pending"]
    assert world.lines == ["a", "b", "c"]
    world.approve("undo", "c")
    world.reject("undo", "b")

    assert statuses(scenario.wait(code=1)) == [
        "confirmed",
        "confirmed",
        "undone",
        "failed",
        "pending",
    ]
    report = scenario.report()
    assert "2/5" in report and "No such file" in report
    assert "Name d" in scenario.cli("retry", scenario.id, "c", code=2).stderr

    mended.touch()
    scenario.cli("retry", scenario.id, "d")
    for name in "cde":
        world.approve("effect", name)

    assert scenario.wait()["effects_confirmed"] == 5
    assert world.lines == ["a", "b", "c", "un-c", "c", "d", "e"]
    done, undone, again = (event.key for event in world.events("effect.started", "c"))
    assert done == undone != again
