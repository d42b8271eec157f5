"""Each checker passes the evidence of a sound run, and names what is wrong with a doctored one."""

from dataclasses import replace

import pytest

from nightcrew.chaos.checkers import CHECKERS
from nightcrew.chaos.evidence import Approval, Call, Delivery, Evidence, Sighting
from nightcrew.chaos.random_faults import draw_faults

REPLY = {"usd": 0.1, "input_tokens": 7, "output_tokens": 3}
EVENTS = [
    {"kind": "run.started", "pins": {"settings": {"tasks": [{"id": "job"}]}}},
    {"kind": "model.sent", "task": "job", "step": "1.1.model"},
    {"kind": "model.replied", "task": "job", "step": "1.1.model", "spend": REPLY},
    {"kind": "tool.finished", "task": "job", "step": "1.1.tool1"},
    {"kind": "request.opened", "id": "a", "about": "merge", "task": "job"},
    {"kind": "request.closed", "id": "a", "answer": "approved"},
    {"kind": "change.merged", "task": "job", "step": "1.1.merge"},
    {"kind": "request.opened", "id": "b", "about": "effect", "effect": {"name": "deploy"}},
    {"kind": "request.closed", "id": "b", "answer": "approved"},
    {"kind": "effect.started", "effect": "deploy"},
    {"kind": "run.finished"},
]
PARKED = {
    "status": "parked",
    "requests": [{"id": "a"}],
    "spent": {"usd": 0.1, "tokens": 10},
    "tasks": [{"id": "job", "status": "waiting", "turns": 1}],
}
CALL = Call(at=2, run="run", task="job", role="coder", turn=1, system="", usd=0.1)
ASKED, USED, MERGED = (
    Delivery("job", "1.1.model", 1, {"key": "1.1.tool1", "does": "tool"}),
    Delivery("job", "1.1.tool1", 2, {"key": "1.1.merge", "does": "merge"}),
    Delivery("job", "1.1.merge", 1, None),
)
MERGE, DEPLOY = Approval("merge job", too_late=False), Approval("effect deploy", too_late=False)


def journal(*more, **changed):
    """The sound run's events. `at5={...}` changes the fifth."""
    events = enumerate([*EVENTS, *more], 1)
    return [event | {"seq": n, "t": n} | changed.get(f"at{n}", {}) for n, event in events]


SOUND = Evidence(
    wanted={"job": "1a\n1b"},
    delivered={"job": "1a\n1b"},
    commits=["job"],
    effects=["deploy"],
    approvals=[MERGE, DEPLOY],
    grants=[(0, 0.1)],
    calls=[CALL],
    events=journal(),
    deliveries=[ASKED, USED, MERGED],
    sightings=[Sighting(5, PARKED)],
    commands=[],
)
DOCTORED = {
    "nothing doubled": {
        "job.txt holds": {"delivered": {"job": "1a\n1a\n1b"}},
        "merge job happened 2 times": {"commits": ["job", "job"]},
        "effect deploy happened 2 times": {"effects": ["deploy", "deploy"]},
        "repeats step job 1.1.model": {"events": journal(EVENTS[1])},
        "repeats step job 1.1.merge": {"events": journal(EVENTS[6])},
        "got 2 requests": {"calls": [CALL, replace(CALL, usd=0)]},
    },
    "nothing unapproved": {
        "effect deploy happened": {"approvals": [MERGE]},
        "merge job happened": {"approvals": [replace(MERGE, too_late=True), DEPLOY]},
        "merges job": {"events": journal(at6={"answer": "rejected"})},
        "starts effect deploy": {"events": journal(at9={"answer": "withdrawn"})},
    },
    "no budget passed": {
        "server billed $0.11": {"calls": [replace(CALL, usd=0.11)]},
        "journal charged $0.15": {"events": journal(at7={"spend": {"usd": 0.05}})},
        "when $0.05 had been granted": {"grants": [(0, 0.05), (2.5, 1)]},
    },
    "fold matches workflow": {
        "never gave its status": {"sightings": []},
        "at event 6, open requests": {"sightings": [Sighting(6, PARKED)]},
        "usd is 0.1": {"sightings": [Sighting(5, PARKED | {"spent": {"usd": 0, "tokens": 10}})]},
        "no workflow scheduled": {"deliveries": [ASKED, USED]},
        "went on to 1.3.model": {
            "deliveries": [ASKED, replace(USED, next={"key": "1.3.model", "does": "model"}), MERGED]
        },
        "has no outcome": {"deliveries": [ASKED, USED, MERGED, replace(ASKED, key="1.2.model")]},
    },
    "no orphan": {"still running: sleep": {"commands": ["sleep (pid 7)"]}},
}


def findings(evidence):
    return {name: found for name, check in CHECKERS.items() if (found := list(check(evidence)))}


def test_a_sound_run_passes_every_checker():
    assert findings(SOUND) == {}
    assert DOCTORED.keys() == CHECKERS.keys()


@pytest.mark.parametrize(
    ("checker", "said"), [(checker, said) for checker in DOCTORED for said in DOCTORED[checker]]
)
def test_doctored_evidence_fails_its_own_checker_and_no_other(checker, said):
    found = findings(replace(SOUND, **DOCTORED[checker][said]))

    assert found.keys() == {checker}
    assert said in found[checker][0]


def test_a_seed_fixes_the_faults_and_a_longer_list_begins_as_the_shorter_did():
    faults = list(draw_faults(1, 200))

    assert list(draw_faults(1, 50)) == faults[:50] != list(draw_faults(2, 50))
    assert len({fault.kind for fault in faults}) == 12
