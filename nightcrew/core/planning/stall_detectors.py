"""Telling a stall from slow progress.

A detector measures how far an agent has gone down one dead end. At its threshold the agent is
told. If it goes on for `detectors.grace` more, the task is shelved. Running the tests after each
edit is no stall, because the files are part of a call's fingerprint; reading forty files is
none, because each result is new.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from nightcrew.core.settings import Detectors
from nightcrew.core.state.agents import StallState
from nightcrew.core.state.events import ToolFinished
from nightcrew.core.state.evidence import Round
from nightcrew.core.values import digest

_RECENT_KEPT = 150  # Enough for the highest threshold and grace that the settings allow.
_SEEN_KEPT = 200
_TIMING = re.compile(r"\b\d+(?:\.\d+)?\s?(?:ms|s|secs?|seconds)\b")


def result_fingerprint(text: str) -> str:
    """The same for two results that differ only in how long something took."""
    return digest(_TIMING.sub("", text))


def after_reply(state: StallState, silent: bool) -> StallState:
    told = {d.name: d.extent(state) for d in DETECTORS if d.name in state.warned}
    return state.but(
        idle_turns=state.idle_turns + 1,
        silent_turns=state.silent_turns + 1 if silent else 0,
        replied_to=told | state.replied_to,
    )


def after_call(state: StallState, call: ToolFinished, snapshot: str) -> StallState:
    news = [p for p in (call.result_print, snapshot[:12]) if p not in state.seen]
    progress = bool(news) and not call.invalid
    return state.but(
        recent=(*state.recent, digest(call.call_print, call.result_print, snapshot))[
            -_RECENT_KEPT:
        ],
        seen=(*state.seen, *news)[-_SEEN_KEPT:],
        idle_turns=0 if progress else state.idle_turns,
        bad_calls=state.bad_calls + 1 if call.invalid else 0,
        warned=() if progress else state.warned,
        replied_to={} if progress else state.replied_to,
    )


def after_answer(state: StallState, result_print: str) -> StallState:
    """A sub-agent's answer is news, although the call that asked for it brought none."""
    if result_print in state.seen:
        return state
    return state.but(seen=(*state.seen, result_print)[-_SEEN_KEPT:], idle_turns=0)


def _cycle_length(recent: Sequence[str], period: int) -> int:
    """How many of the latest calls go round the same `period` distinct ones."""
    if len(set(recent[-period:])) < period:
        return 0
    length = period
    while length < len(recent) and recent[-length - 1] == recent[-length - 1 + period]:
        length += 1
    return length


@dataclass(frozen=True)
class Detector:
    name: str
    extent: Callable[[StallState], int]
    threshold: Callable[[Detectors], int]
    detail: str


DETECTORS = (
    Detector(
        "bad_calls",
        lambda state: state.bad_calls,
        lambda limits: limits.bad_calls,
        "{} calls in a row could not run: an unknown tool, bad arguments or a reply cut off",
    ),
    Detector(
        "silent_turns",
        lambda state: state.silent_turns,
        lambda limits: limits.silent_turns,
        "{} replies in a row called no tool",
    ),
    Detector(
        "repeats",
        lambda state: _cycle_length(state.recent, 1),
        lambda limits: limits.repeats,
        "the same call was repeated {} times with the same result",
    ),
    Detector(
        "alternations",
        lambda state: _cycle_length(state.recent, 2),
        lambda limits: 2 * limits.alternations,
        "the last {} calls alternated between the same two, with the same results",
    ),
    Detector(
        "idle_turns",
        lambda state: state.idle_turns,
        lambda limits: limits.idle_turns,
        "{} turns in a row changed no file and read nothing new",
    ),
)


@dataclass(frozen=True)
class Stall:
    detector: str
    detail: str
    hopeless: bool


def find_stall(state: StallState, limits: Detectors) -> Stall | None:
    """A stall that the agent must be told of, or that it has ignored for too long."""
    if len(state.replied_to) < len(state.warned):
        return None  # The agent has yet to read the last warning.
    for detector in DETECTORS:
        extent, threshold = detector.extent(state), detector.threshold(limits)
        # One reply of many calls can go far past the threshold, so grace counts from the warning.
        told = detector.name in state.replied_to
        if extent >= (state.replied_to[detector.name] + limits.grace if told else threshold):
            return Stall(detector.name, detector.detail.format(extent), hopeless=told)
    return None


def is_narrow_rejection(round: Round) -> bool:
    verdict = round.verdict
    if verdict is None or verdict.accept:
        return False
    return len({finding.file for finding in verdict.findings if finding.file}) <= 1


def is_polishing(reviewed: Sequence[Round], limits: Detectors) -> bool:
    """Whether the latest reviews reject ever smaller revisions over one file at most."""
    latest = reviewed[-limits.polish_rounds :]
    return (
        len(latest) == limits.polish_rounds
        and all(map(is_narrow_rejection, latest))
        and all(after.revised < before.revised for before, after in pairwise(latest))
    )
