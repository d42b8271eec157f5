"""Keeping the machine from going to sleep."""

import logging
import os
import shlex
import subprocess

from nightcrew.core.errors import BadInput
from nightcrew.core.text import decode_output, one_line
from nightcrew.host.platform import sleep_inhibitor

_log = logging.getLogger(__name__)


def inhibitor_command() -> list[str]:
    """The one that NIGHTCREW_KEEP_AWAKE names, or the platform's."""
    if written := os.environ.get("NIGHTCREW_KEEP_AWAKE", "").strip():
        try:
            return [] if written == "off" else shlex.split(written)
        except ValueError as error:
            raise BadInput(f"NIGHTCREW_KEEP_AWAKE must be `off` or a command: {error}.") from None
    return sleep_inhibitor()


class Inhibitor:
    """It runs `cat` on a pipe from this process, so that even kill -9 lets the machine sleep."""

    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._wanted = False
        self._process: subprocess.Popen[bytes] | None = None

    def set(self, wanted: bool) -> None:
        """If the program fails, that is logged, and it is not tried again until work restarts."""
        if self._process and (not wanted or self._process.poll() is not None):
            process, self._process = self._process, None
            said = process.communicate()[1]
            if wanted:
                self._complain(decode_output(said) or f"it exited with {process.returncode}")
        if wanted and not self._wanted:
            try:
                self._process = subprocess.Popen(
                    [*self._command, "cat"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
            except OSError as error:
                self._complain(str(error.strerror))
        self._wanted = wanted

    def _complain(self, why: str) -> None:
        _log.warning("%s cannot keep the machine awake: %s", self._command[0], one_line(why, 300))
