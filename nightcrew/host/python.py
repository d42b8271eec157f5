"""Running one of this install's modules as a program."""

import sys


def module_command(module: str, *arguments: str) -> list[str]:
    # -P and -E keep a `worker.py` or `workflows/` in the user's folder from shadowing ours.
    return [sys.executable, "-P", "-E", "-m", module, *arguments]
