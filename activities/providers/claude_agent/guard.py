"""Runs Claude Code, and lets it call the API once for each call that the worker makes.

    guard.py LOCK PROGRAM ARGUMENT...

Left alone, the program calls the API by itself: after a reply that is cut off, empty or refused, or
that names an unknown tool, and again and again once its input is closed. No journal would hold
those calls. So this stands in its pipes, passes on every line, and kills it when it is
about to make one, or when the worker is gone. The next turn then starts another.

It runs without site-packages, to be small and quick to start.
"""

import fcntl
import json
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROMPT_FILE = "--system-prompt-file="
_LONGEST_LINE = 8_000_000
"""The SDK takes only 1 MB, so it reports a line that is cut here as too long."""
_LONGEST_RECAP = 100_000


class Guard:
    def __init__(self, lock: str, command: list[str]) -> None:
        self._alive = os.open(lock, os.O_RDONLY)
        fcntl.flock(self._alive, fcntl.LOCK_SH)
        self._input, self._output = os.pipe(), os.pipe()
        self._program = subprocess.Popen(command, stdin=self._input[0], stdout=self._output[1])
        # If this process is killed, the watchdog keeps the program's input open until it is dead.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", f"read -r _; kill -9 {self._program.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._input[1]],
        )
        os.close(self._input[0])
        os.close(self._output[1])
        self._may_call = False
        self._tools: list[str] = []
        self._will_answer_itself = False

    def end(self) -> None:
        """The lock tells the worker that the program lives."""
        self._program.kill()
        self._watchdog.kill()  # Before the program's id is free for another process.
        self._program.wait()
        self._watchdog.wait()
        fcntl.flock(self._alive, fcntl.LOCK_UN)

    def pass_input(self) -> None:
        """The program's input is never closed."""
        try:
            with suppress(OSError):
                to_program = os.fdopen(self._input[1], "wb", closefd=False)
                for line in os.fdopen(0, "rb", closefd=False):
                    if _asks_for_a_reply(_parse(line)):
                        self._may_call = True
                    to_program.write(line)
                    to_program.flush()
        finally:
            self._program.kill()

    def pass_output(self) -> None:
        for line in self._lines():
            message = _parse(line)
            if not (may_go_on := self._may_go_on(message)):
                self.end()
            if len(line) > _LONGEST_RECAP and _is_recap(message):
                line = json.dumps(json.loads(line, object_hook=_shortened)).encode()
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.buffer.flush()
            if not may_go_on:
                return

    def _may_go_on(self, message: object) -> bool:
        match message:
            case {"type": "system", "subtype": "init", "tools": list(tools)}:
                self._tools = tools
            case {"type": "system", "status": "requesting"}:
                allowed, self._may_call = self._may_call, False
                return allowed
            case {"event": {"content_block": {"type": "tool_use", "name": name}}}:
                self._will_answer_itself |= name not in self._tools
            case {"event": {"type": "message_stop"}}:
                return not self._will_answer_itself
            case _:
                pass
        return True

    def _lines(self) -> Iterator[bytes]:
        """On Linux, each write stops the program until its lines have been looked at.

        Elsewhere it runs on meanwhile, and has a few milliseconds in which it might be quicker.
        """
        output, pid, rest = self._output[0], self._program.pid, b""
        stops, on_signal = os.pipe()
        os.set_blocking(on_signal, False)
        signal.set_wakeup_fd(on_signal)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        if hasattr(fcntl, "F_SETSIG"):
            fcntl.fcntl(output, fcntl.F_SETSIG, signal.SIGSTOP)
            fcntl.fcntl(output, fcntl.F_SETOWN, pid)
            fcntl.fcntl(output, fcntl.F_SETFL, os.O_ASYNC)
        while True:
            if stops in select.select([output, stops], [], [])[0]:
                os.read(stops, 4096)
            stopped = self._has_stopped()
            while select.select([output], [], [], 0)[0]:
                if not (chunk := os.read(output, 2**20)):
                    return
                *lines, rest = (rest + chunk).split(b"\n")
                yield from lines
                if len(rest) > _LONGEST_LINE:
                    self._program.kill()
                    yield rest
                    return
            if stopped:
                self._program.send_signal(signal.SIGCONT)

    def _has_stopped(self) -> bool:
        if hasattr(os, "waitid"):
            with suppress(ChildProcessError):
                return bool(os.waitid(os.P_PID, self._program.pid, os.WSTOPPED | os.WNOHANG))
        return False


def _parse(line: bytes) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _is_recap(message: object) -> bool:
    """It repeats in one line what was streamed, or tells of an error. Only its start matters."""
    return isinstance(message, dict) and message.get("type") in ("assistant", "result")


def _shortened(fields: dict[str, object]) -> dict[str, object]:
    return {k: v[:10_000] if isinstance(v, str) else v for k, v in fields.items()}


def _asks_for_a_reply(message: object) -> bool:
    """A prompt or a tool's result does. A result that is an error comes only from closing."""
    match message:
        case {"type": "user", "shouldQuery": False}:
            return False
        case {"type": "user"}:
            return True
        case {"response": {"response": {"mcp_response": {"result": {"content": _} as result}}}}:
            return not result.get("isError")
        case _:
            return False


def main(lock: str, *command: str) -> None:
    guard = Guard(lock, list(command))
    try:
        threading.Thread(target=guard.pass_input, daemon=True).start()
        guard.pass_output()
    finally:
        guard.end()
        for argument in command:
            if argument.startswith(_PROMPT_FILE):  # A worker that was killed cannot remove it.
                Path(argument.removeprefix(_PROMPT_FILE)).unlink(missing_ok=True)
        os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
