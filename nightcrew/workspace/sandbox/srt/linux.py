"""srt on Linux, where it writes options for bubblewrap."""

import os
from contextlib import AbstractContextManager
from itertools import pairwise

from nightcrew.core.errors import Unavailable
from nightcrew.workspace.sandbox.backend import Access, Command
from nightcrew.workspace.sandbox.bubblewrap import find_bwrap, launch_in_namespaces
from nightcrew.workspace.sandbox.processes import Launch
from nightcrew.workspace.sandbox.srt.view import View
from nightcrew.workspace.sandbox.srt.wrap import wrap


def launch(command: Command, access: Access, view: View) -> AbstractContextManager[Launch]:
    if command.workspace.is_relative_to("/dev"):
        raise Unavailable("srt shows nothing under /dev. Put NIGHTCREW_HOME somewhere else.")
    enter = [*entry(view), "--chdir", str(command.workspace / "files")]
    return launch_in_namespaces(enter, command, access)


def entry(view: View) -> list[str]:
    *words, _ = wrap(
        "Linux",
        hidden=view.hidden,
        shown=view.shown,
        writable=view.writable,
        bwrapPath=find_bwrap(),
        needsNetworkRestriction=True,
        allowAllUnixSockets=True,  # Tests use their own, and the host's are hidden.
        allowNestedUserNamespaces=True,
    )
    covers = [path for option, path in pairwise(words) if option == "--tmpfs"]
    for link in sorted(view.links):  # srt would show what it leads to.
        words += ["--symlink", os.path.realpath(link), str(link)]
    for cover in covers:  # Or a write there would seem to work, and be gone with the command.
        words += ["--remount-ro", cover]
    return [*words, "--unshare-ipc"]
