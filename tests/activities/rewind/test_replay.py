"""`replay` names the first step at which today's code departs from a recording."""

import json
import socket

import pytest

from activities.model import prompting
from activities.providers import conversion
from activities.tools import call_tool
from nightcrew import prompts
from nightcrew.core.approvals import decisions, gate
from nightcrew.core.errors import BadInput
from nightcrew.core.fold import agents
from nightcrew.core.planning import failures, pending_events, stall_detectors
from nightcrew.core.state.task import Task
from nightcrew.journal import admission
from nightcrew.rewind import bottles
from tests.support.paths import ROOT
from tests.support.replays import replay

INCIDENTS = ROOT / "tests/incidents"
STALL, ROUGH, SECOND = (INCIDENTS / f"{n}.json" for n in ("stall", "rough-run", "second-thoughts"))


def altered(module, name, change):
    """`change` is given what the function returned, then its arguments."""
    real = getattr(module, name)
    return module, name, lambda *args, **more: change(real(*args, **more), *args)


HOPELESS = stall_detectors.Stall("strict", "one call was bad", hopeless=True)
CHANGES = {
    "a detector is lost": (STALL, (stall_detectors, "DETECTORS", ()), "slugs@4", "task.warned"),
    "a detector is added": (
        ROUGH,
        (pending_events, "find_stall", lambda watch, _: HOPELESS if watch.bad_calls else None),
        "slugs@",
        "Today: task.shelved",
    ),
    "a request is built otherwise": (
        ROUGH,
        (conversion, "_wire_id", lambda id, _: f"x{id}"),
        "slugs@2, step 1.2.model",
        "+id: xcall_1",
    ),
    "an opening prompt leaves out the guide": (
        STALL,
        altered(prompting.PromptBuilder, "_read", lambda text, *_: "" if "POSIX" in text else text),
        "slugs@1",
        "-Keep to POSIX sh.",
    ),
    "a compaction forgets the diff": (
        ROUGH,
        altered(prompting, "_clip", lambda text, *_: "" if text.startswith("diff") else text),
        "step 1.4.compact",
        "-diff --git",
    ),
    "a reply that was cut off is answered otherwise": (
        ROUGH,
        (call_tool, "_CUT_OFF", "Try again."),
        "step 1.1.tool1",
        "+text: Try again.",
    ),
    "an overflow is not compacted": (
        ROUGH,
        (failures, "_HALVINGS", 0),
        "slugs@",
        "Today: task.shelved",
    ),
    "the budget does not hold": (
        SECOND,
        (admission, "_check_budgets", lambda *_: None),
        "slugs@5",
        "Recorded: request.opened",
    ),
    "the gate lets a merge through": (
        SECOND,
        altered(gate, "needed_approval", lambda kind, *_: None if kind == "merge" else kind),
        "slugs@6",
        "Recorded: request.opened",
    ),
    "a rejection is not passed on": (
        SECOND,
        altered(decisions, "_reject", lambda events, *_: events[:1]),
        "slugs@6",
        "Recorded: task.steered",
    ),
    "the code fails": (STALL, (agents, "after_call", None), "slugs@1", "TypeError"),
    "the fold ends elsewhere": (
        STALL,
        altered(Task, "but", lambda t, *_: t.model_copy(update={"reason": None})),
        "the ending",
        "The coder stalled",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_of_behaviour_is_named_where_it_first_shows(name, monkeypatch):
    bottle, change, at, told = CHANGES[name]
    monkeypatch.setattr(*change)

    found = replay(bottle, pinned_prompts=True)

    assert not found.same
    assert at in found.difference.at
    assert told in f"{found.difference.what}\n{found.difference.diff}"


def test_a_reworded_prompt_differs_unless_the_pinned_ones_are_asked_for(monkeypatch):
    pinned = bottles.open_bottle(STALL)
    files = json.loads(pinned.blob(pinned.records[0].event.pins.prompts))
    monkeypatch.setattr(prompts, "shipped_files", lambda: files | {"stall.md": "Stop that."})

    difference = replay(STALL).difference

    assert difference.at == "slugs@5"
    assert "+text: Stop that." in difference.diff
    assert replay(STALL, pinned_prompts=True).same


def test_a_replay_opens_no_connection_and_starts_no_program(monkeypatch):
    reached = []
    monkeypatch.setattr(socket.socket, "connect", lambda *args: reached.append(args))
    monkeypatch.setattr("subprocess.Popen._execute_child", lambda *args: reached.append(args))

    assert replay(SECOND, pinned_prompts=True).same
    assert not reached


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda text: text[: len(text) // 2], "is damaged: its JSON cannot be read"),
        (lambda text: text.replace("Hello World", "Hello Earth"), "checksum does not match"),
        (lambda text: text.replace('"version": 1', '"version": 2', 1), "upgrade this one"),
        (lambda text: "", "is not a bottle"),
        (lambda text: "[" * 100_000, "is not a bottle"),
        (lambda text: '{"test": "true"}', "is not a bottle"),
    ],
)
def test_a_damaged_bottle_is_refused(spoil, told, tmp_path):
    (file := tmp_path / "bottle.json").write_text(spoil(STALL.read_text()))

    with pytest.raises(BadInput, match=told):
        bottles.open_bottle(file)


def test_an_oversized_bottle_is_refused_unread(tmp_path):
    with (file := tmp_path / "bottle.json").open("wb") as huge:
        huge.truncate(2**40)

    with pytest.raises(BadInput, match="over a bottle's limit"):
        bottles.open_bottle(file)


def test_a_bottle_survives_an_editor_on_windows(tmp_path):
    (file := tmp_path / "bottle.json").write_text(STALL.read_text(), "utf-8-sig", newline="\r\n")

    assert replay(file, pinned_prompts=True).same
