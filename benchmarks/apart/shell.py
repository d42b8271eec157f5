"""The peers' one tool. It has no sandbox and takes no snapshot."""

import subprocess

BRIEF = "Append the lines."


def bash(command: str) -> str:
    """Run a shell command."""
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
