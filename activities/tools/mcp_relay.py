"""Passes on an MCP server's output, since the SDK would read a line of any length.

    mcp_relay.py LIMIT COMPLAINT

At a line of over LIMIT bytes it prints COMPLAINT, and kills its process group, which is the
server's. It runs without site-packages, to be quick to start.
"""

import os
import signal
import sys


def main(limit: int, complaint: str) -> None:
    while line := sys.stdin.buffer.readline(limit + 1):
        if len(line) > limit:
            print(f"\n{complaint}", file=sys.stderr, flush=True)
            os.killpg(0, signal.SIGKILL)  # At once, so that these are the last words.
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
