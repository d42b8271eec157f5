"""srt on macOS, where it writes a Seatbelt profile. There is no process or network namespace."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from nightcrew.core.limits.network import LOOPBACK_NAMES
from nightcrew.workspace.sandbox.backend import Access, Command
from nightcrew.workspace.sandbox.gateway import gateway_for
from nightcrew.workspace.sandbox.none import launch_marked
from nightcrew.workspace.sandbox.processes import Launch
from nightcrew.workspace.sandbox.promises import Gaps
from nightcrew.workspace.sandbox.srt.view import View
from nightcrew.workspace.sandbox.srt.wrap import wrap

GAPS: Gaps = {
    "keys": "Commands can call the keychain's service and read apps' preferences. Only the "
    "keychain's own locks guard what is in it.",
    "loopback": "Commands can reach this machine's ports, such as a database's or another task's "
    "proxy, and can listen on its network.",
    "survivors": "A process that leaves its group and clears its environment can outlive its "
    "command, still in the sandbox. So does one that leaves its group and whose environment macOS "
    "hides, as it may for Apple's own programs.",
}
SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_DEVICES = ("null", "stdout", "stderr", "fd", "dtracehelper", "autofs_nowait")
_RESOLVER = Path("/private/var/run/mDNSResponder")


@contextmanager
def launch(command: Command, access: Access, view: View) -> Iterator[Launch]:
    is_setup, env = command.purpose == "setup", dict(command.env)
    program, flag, profile = entry(view, is_setup, is_setup or bool(access.settings.allow_hosts))
    # srt has no option for either of these. The last rule that matches is the one that counts.
    if is_setup:
        profile += '\n(allow network-outbound (remote ip "*:*"))'
    for port in sorted({h.port for h in access.guarded() if h.port and h.name in LOOPBACK_NAMES}):
        profile += f'\n(deny network-outbound (remote ip "localhost:{port}"))'
    # The loader's variables must not act on the programs that come before the sandbox.
    inner = [f"{name}={env.pop(name)}" for name in list(env) if name.startswith(("DYLD_", "LD_"))]
    argv = [program, flag, profile, "/usr/bin/env", *inner, *command.argv]
    with ExitStack() as stack:
        if gateway := gateway_for(access, command.purpose):
            env = stack.enter_context(gateway.open_on_host()) | env
        marked = stack.enter_context(launch_marked(replace(command, argv=argv, env=env)))
        yield replace(marked, remarks=gateway.proxy.remarks if gateway else [])


def entry(view: View, resolves: bool = False, verifies: bool = False) -> list[str]:
    *_, flag, profile = wrap(
        "MacOS",
        hidden=view.hidden,
        shown=view.shown | view.links | view.writable,
        writable=[*view.writable, *(Path("/dev", name) for name in _DEVICES)],
        # srt keeps the folders above a protected path in place. Otherwise a command could swap
        # one for a link, which the worker would follow.
        protected=[folder / ".nightcrew-pin" for folder in view.writable],
        needsNetworkRestriction=True,
        allowLocalBinding=True,
        allowUnixSockets=[*sorted(view.writable), *([_RESOLVER] if resolves else [])],
        enableWeakerNetworkIsolation=verifies,  # The service that checks certificates for Go.
    )
    return [SANDBOX_EXEC, flag, profile]
