"""The guard's rules, on a program that is far quicker to break them than Claude Code is."""

import json
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from tests.support.paths import ROOT
from tests.support.processes import kill, wait_until_gone

GUARD = ROOT / "activities/providers/claude_agent/guard.py"
PROGRAM = """
import os, sys, time
calls = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
def call():
    os.write(1, b'{"type": "system", "status": "requesting"}\\n')
    os.write(calls, b".")
    os.write(1, b'{"event": {"type": "message_stop"}}\\n')
os.write(1, b"%d\\n" % os.getpid())
for line in sys.stdin:
    for _ in range(1 + ("twice" in line)):
        call()
call()
time.sleep(200)
"""


def result(**fields):
    return {"response": {"response": {"mcp_response": {"result": {"content": [], **fields}}}}}


@contextmanager
def guarded(folder):
    (calls := folder / "calls").touch()
    command = [sys.executable, "-IS", GUARD, calls, sys.executable, "-ISc", PROGRAM, calls]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as guard:
        first = guard.stdout.readline()
        program = psutil.Process(json.loads(first))
        try:
            yield guard, program, calls
        finally:
            kill(program)


def send(guard, message):
    guard.stdin.write(json.dumps(message).encode() + b"\n")
    guard.stdin.flush()


@pytest.mark.linux
@pytest.mark.parametrize(
    ("last", "allowed"),
    [
        ({"type": "user", "message": "twice"}, 1),
        ({"type": "user", "shouldQuery": False}, 0),
        (result(isError=True), 0),
    ],
)
def test_a_call_that_the_worker_did_not_ask_for_is_never_made(tmp_path, last, allowed):
    with guarded(tmp_path) as (guard, program, calls):
        for asking in ({"type": "user"}, result(isError=False)):
            send(guard, asking)
            assert b"message_stop" in guard.stdout.readline() + guard.stdout.readline()

        send(guard, last)

        guard.wait(30)
        wait_until_gone([program])
        assert len(calls.read_text()) == 2 + allowed


@pytest.mark.parametrize("end", [lambda guard: guard.stdin.close(), subprocess.Popen.kill])
def test_the_program_outlives_neither_the_worker_nor_the_guard(tmp_path, end):
    with guarded(tmp_path) as (guard, program, calls):
        end(guard)

        guard.wait(30)
        wait_until_gone([program])
        assert not calls.read_text()
