"""Each checker passes the evidence of a sound run, and names what is wrong with a doctored one."""

from dataclasses import replace

import pytest

from nightcrew.chaos.checkers import CHECKERS
from nightcrew.chaos.coverage import verdicts_on
from nightcrew.chaos.evidence import (
    SUBSCRIPTION,
    Approval,
    Call,
    Delivery,
    Evidence,
    Pull,
    Sighting,
)
from nightcrew.chaos.random_faults import draw_faults

REPLY = {"usd": 0.1, "input_tokens": 7, "output_tokens": 3}
EVENTS = [
    {"kind": "run.started", "pins": {"settings": {"tasks": [{"id": "job"}], "deliver": "merge"}}},
    {"kind": "model.sent", "task": "job", "step": "1.1.model", "attempt": 1},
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
CALL = Call(at=2, run="run", task="job", role="coder", turn=1, system="", usd=0.1, tokens=10)
ASKED, USED, MERGED = (
    Delivery("job", "1.1.model", 1, {"key": "1.1.tool1", "does": "tool"}),
    Delivery("job", "1.1.tool1", 2, {"key": "1.1.merge", "does": "merge"}),
    Delivery("job", "1.1.merge", 1, None),
)
MERGE, DEPLOY = Approval("merge job", too_late=False), Approval("effect deploy", too_late=False)


def journal(*more, of=EVENTS, **changed):
    """The sound run's events. `at5={...}` changes the fifth."""
    events = enumerate([*of, *more], 1)
    return [event | {"seq": n, "t": n} | changed.get(f"at{n}", {}) for n, event in events]


SOUND = Evidence(
    wanted={"job": "1a\n1b"},
    delivered={"job": "1a\n1b"},
    happened=["merge job", "effect deploy"],
    approvals=[MERGE, DEPLOY],
    grants=[(0, 0.1)],
    calls=[CALL],
    events=journal(),
    deliveries=[ASKED, USED, MERGED],
    sightings=[Sighting(5, PARKED)],
    commands=[],
    questions={},
)
DOCTORED = {
    "nothing doubled": {
        "job.txt holds": {"delivered": {"job": "1a\n1a\n1b"}},
        "merge job happened 2 times": {"happened": ["merge job", "merge job"]},
        "effect deploy happened 2 times": {"happened": ["effect deploy", "effect deploy"]},
        "repeats step job 1.1.model": {"events": journal(EVENTS[1])},
        "repeats step job 1.1.merge": {"events": journal(EVENTS[6])},
        "got 2 requests": {"calls": [CALL, replace(CALL, usd=0)]},
        "a reply of 10 tokens more often": {"calls": [replace(CALL, tokens=0)]},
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


# A run that meets a usage limit, asks a question, and opens a pull request.
JOB = {"task": "job"}
STARTED = JOB | {"kind": "step.started", "model": SUBSCRIPTION}
SENT = JOB | {"kind": "model.sent", "step": "1.1.model"}
QUESTION = JOB | {"kind": "request.opened", "id": "q", "about": "question"}
PUSH = JOB | {"kind": "request.opened", "id": "p", "about": "pull-request"}
PROPOSING = [
    EVENTS[0] | {"pins": {"settings": {"tasks": [{"id": "job"}], "deliver": "pull-request"}}},
    STARTED | {"attempt": 1},
    SENT | {"attempt": 1},
    JOB | {"kind": "step.failed", "step": "1.1.model", "fault": "usage_limit"},
    JOB | {"kind": "task.held", "cause": "usage_limit"},
    STARTED | {"attempt": 2},
    SENT | {"attempt": 2},
    JOB | {"kind": "question.asked"},
    QUESTION,
    JOB | {"kind": "question.answered"},
    SENT | {"step": "1.2.model", "attempt": 3},
    SENT | {"step": "1.3.model", "attempt": 4},
    PUSH | {"round": {"change": {"tree": "abc"}}},
    {"kind": "run.finished"},
]
FREE = replace(CALL, usd=0, subscribed=True)
REFUSED, ASKING = replace(FREE, at=3, resets=6, uses_up=True), replace(FREE, at=7)
HEARD, LATER = (replace(FREE, at=9 + n, turn=n, asked=True, answers=["job"]) for n in (2, 3))
PULL = Pull(1, "nightcrew/run/job", "", comments=["More."], replies=["Added."])
BEGUN = {"status": "running", "requests": [], "spent": {"usd": 0, "tokens": 0}}
PROPOSED = replace(
    SOUND,
    happened=["push job abc"],
    approvals=[Approval("push job abc", too_late=False)],
    calls=[REFUSED, ASKING, HEARD, LATER],
    events=journal(of=PROPOSING),
    deliveries=[],
    sightings=[Sighting(1, BEGUN | {"tasks": [{"id": "job", "status": "queued", "turns": 0}]})],
    questions={"job": True},
    pulls=[PULL],
)


def proposing(*more, **changed):
    return {"events": journal(*more, of=PROPOSING, **changed)}


def hearing(second, third):
    calls = [replace(HEARD, answers=second), replace(LATER, answers=third)]
    return {"calls": [REFUSED, ASKING, *calls]}


DOCTORED_PROPOSALS = {
    "nothing doubled": {"push job abc happened 2 times": {"happened": ["push job abc"] * 2}},
    "nothing unapproved": {"push job def happened": {"happened": ["push job def"]}},
    "each answer heard once": {
        "was asked 2 times": proposing(PROPOSING[7]),
        "was opened 2 times": proposing(QUESTION),
        "was answered 0 times": proposing(at10={"kind": "task.steered"}),
        "never got its answer": hearing([], []),
        "turn 2, job's coder had answers for []": hearing([], ["job"]),
        "turn 3, job's coder had answers for []": hearing(["job"], [])
        | {"questions": {"job": False}},
        "answers for ['job', 'job']": hearing(["job"], ["job", "job"]),
        "answers for ['other']": hearing(["other"], ["job"]),
    },
    "usage limits waited out": {
        "called again before": {"calls": [REFUSED, replace(ASKING, at=5.9), HEARD, LATER]},
        "pay for a call": proposing(at4={"spend": {"input_tokens": 7}}),
        "event 4 makes job pay": proposing(at4={"counted": True}),
        "was shelved": proposing(at5={"kind": "task.shelved"}),
    },
    "one pull request for each task": {
        "has 0 pull requests": {"pulls": []},
        "has 2 pull requests": {"pulls": [PULL, PULL]},
        "only the forge's refusal": {"pulls": [replace(PULL, duplicates=1)]},
        "has 0 replies": {"pulls": [replace(PULL, replies=[])]},
        "has 2 replies": {"pulls": [replace(PULL, replies=["Added."] * 2)]},
    },
}
CASES = [
    pytest.param(checker, said, replace(sound, **changes), id=said)
    for sound, doctored in ((SOUND, DOCTORED), (PROPOSED, DOCTORED_PROPOSALS))
    for checker, cases in doctored.items()
    for said, changes in cases.items()
]


def findings(evidence):
    return {name: found for name, check in CHECKERS.items() if (found := list(check(evidence)))}


def test_a_sound_run_passes_every_checker():
    assert findings(SOUND) == findings(PROPOSED) == {}
    assert DOCTORED.keys() | DOCTORED_PROPOSALS.keys() == CHECKERS.keys()


@pytest.mark.parametrize(("checker", "said", "evidence"), CASES)
def test_doctored_evidence_fails_its_own_checker_and_no_other(checker, said, evidence):
    found = findings(evidence)

    assert found.keys() == {checker}
    assert said in found[checker][0]


def test_a_task_that_is_sent_back_may_skip_one_step_and_no_more():
    reopened = replace(SOUND, events=journal(JOB | {"kind": "task.reopened"}))
    skipped = [replace(ASKED, key=key) for key in ("1.1.test1", "1.2.model")]

    assert findings(replace(reopened, deliveries=[*SOUND.deliveries, skipped[0]])) == {}
    assert findings(replace(reopened, deliveries=[*SOUND.deliveries, *skipped])) == {
        "fold matches workflow": ["the workflow went past step job 1.2.model, which has no outcome"]
    }


def test_the_summary_counts_what_was_exercised_and_fails_for_what_was_not():
    *_, questions, limits, pulls = verdicts_on({"a": SOUND, "b": PROPOSED, "c": PROPOSED})

    assert [(verdict.detail, verdict.surprises) for verdict in (questions, limits, pulls)] == [
        ("2 answered questions", []),
        ("2 usage limits", []),
        ("2 pull requests, 2 answered comments", []),
    ]
    assert [failure for verdict in verdicts_on({"a": SOUND}) for failure in verdict.surprises] == [
        f"no run had any {noun}"
        for noun in ("answered question", "usage limit", "pull request", "answered comment")
    ]


def test_a_seed_fixes_the_faults_and_a_longer_list_begins_as_the_shorter_did():
    faults = list(draw_faults(1, 200))

    assert list(draw_faults(1, 50)) == faults[:50] != list(draw_faults(2, 50))
    assert len({fault.kind for fault in faults}) == 15
