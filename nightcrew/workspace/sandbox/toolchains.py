"""Which files outside the system's own a command needs in order to run what is on PATH.

People keep secrets in their own scripts. So in the home a folder is shown only as part of an
installation that is recognised. Of any other folder on PATH, only links and known tools are shown.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_RUNTIMES = ("python3", "python", "node", "go", "java", "ruby", "perl", "git", "rustc", "bash")
_TOOLS = (
    *_RUNTIMES,
    *("uv", "uvx", "ruff", "ty", "pixi", "micromamba", "pnpm", "bun", "deno", "cargo", "rustup"),
    *("mise", "asdf", "just", "task", "make", "cmake", "ninja", "bazel", "bazelisk", "protoc"),
    *("buf", "golangci-lint", "shellcheck", "rg", "fd", "jq", "yq"),
)
"""Tools that are one compiled file, which people keep among their own scripts."""
_SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_MANAGED = (
    *(".nvm/versions/*/*", ".sdkman/candidates/*/*", ".asdf/installs/*/*", "mise/installs/*/*"),
    *("uv/python/*", "sdk/go", "sdk/go1*", "share/pnpm", ".cargo/bin"),
)
"""Where version and package managers put what they install."""
_OWN_FOLDER = ("conda-meta/history", "pkg/tool/*/compile", "lib/jvm.cfg", "jre/lib/rt.jar")
"""A file that marks the folder of conda, Go or a JDK."""
_PREFIX = (
    *("lib/python*/os.py", "lib/pypy*/os.py", "include/node/node.h", "lib/rustlib/components"),
    *("lib/ruby/*/rubygems.rb", "lib/*/strict.pm", "lib/perl5/*/strict.pm"),
)
"""A file that marks a runtime's prefix, which may hold other things too."""
_LIBRARIES = ("lib", "lib64", "libexec", "include", "share")
_OWN_NAME = re.compile(r"\d|python|pypy|node|ruby|perl|rust")
"""Tells a prefix such as `~/opt/node-v20` from one such as `~/local`."""
_PYTHONS = ("lib*/python*", "lib*/pypy*")
_RUNTIME_PARTS = (
    *_PYTHONS,
    *("lib*/lib*.so*", "lib/lib*.dylib", "lib/node_modules", "lib/ruby", "lib/perl5"),
    *("lib/rustlib", "include/node", "include/python*", "include/ruby*"),
)
_MANAGER_PARTS = ("shims", "bin", "lib", "libexec", "plugins", "versions", "installs", "version")
_CREDENTIALS = (
    *("etc/npmrc", ".npmrc", "pip.conf", ".condarc", "credentials.toml", ".netrc", ".env"),
    *("bin/activate", "bin/activate.*", "bin/p*activate", "etc/conda/*activate.d/*"),
    *("conda-meta/state", "pkgs/urls*", "init.d/*.gradle*", "gradle.properties"),
    *("condarc", "condarc.d/*", "conf/settings.xml"),
)
_NESTED = {"versions": "*", "installs": "*/*"}
_CHOICES = ("PYENV_VERSION", "RUSTUP_TOOLCHAIN", "GOTOOLCHAIN")
_NOT_FOUND = re.compile(
    rb"([\w.+-]{1,100})\W{0,3}: (?:command not found|not found|No such file)"
    rb"|No such file or directory: '([^'\n\0]{1,200})'"
)
_ELF, _MACH_O = b"\x7fELF", (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_MOST_LINKS = 10
TOOLCHAIN_VARIABLES = ("PATH", "RUSTUP_HOME", "UV_PYTHON_INSTALL_DIR", "XDG_DATA_HOME", *_CHOICES)
"""What says where the user's toolchains are, and which of them they have chosen."""


@dataclass(frozen=True)
class _Home:
    path: Path
    on_path: list[Path]
    """Where its folders on PATH really are: `~/bin` may be a link to another disk."""

    def holds(self, folder: Path) -> bool:
        real = folder.resolve()
        return self.path != Path("/") and (real.is_relative_to(self.path) or real in self.on_path)

    def is_shared(self, root: Path) -> bool:
        """Whether this prefix holds all of the user's data, whatever is installed in it."""
        return root.resolve() in (self.path, self.path / ".local")


def user_home(variables: Mapping[str, str]) -> Path:
    return Path(variables.get("HOME") or Path.home())


def search_path(variables: Mapping[str, str]) -> list[Path]:
    """The user's PATH. Then uv's own Pythons, which it would look for in the hidden home."""
    entries = [*variables.get("PATH", os.defpath).split(os.pathsep), "/usr/bin", "/bin"]
    data = variables.get("XDG_DATA_HOME") or user_home(variables) / ".local/share"
    pythons = Path(variables.get("UV_PYTHON_INSTALL_DIR") or Path(data, "uv/python"))
    entries += sorted(map(str, pythons.glob("*/bin")), reverse=True)
    return list(dict.fromkeys(Path(entry) for entry in entries if entry.startswith("/")))


def toolchain_environment(variables: Mapping[str, str]) -> dict[str, str]:
    chosen = {name: variables[name] for name in _CHOICES if name in variables}
    rustup = _rustup_home(variables)
    return chosen | ({"RUSTUP_HOME": str(rustup)} if rustup else {})


def toolchain_paths(variables: Mapping[str, str]) -> Iterator[Path]:
    """What may be shown of each folder on PATH, and of the installations that it leads to."""
    user, entries = user_home(variables), search_path(variables)
    real = {entry: Path(os.path.realpath(entry)) for entry in entries}
    own = [real[e] for e in entries if e.is_relative_to(user) or e.is_relative_to(user.resolve())]
    home = _Home(user.resolve(), own)
    for entry in entries:
        for folder in {entry, real[entry]}:
            with suppress(OSError):
                yield from _folder_on_path(folder, home)
    if rustup := _rustup_home(variables):
        yield rustup


def credentials_in(installation: Path) -> Iterator[Path]:
    """The files inside a toolchain in which people and package managers keep secrets."""
    with suppress(OSError):
        for name in _CREDENTIALS:
            for file in installation.glob(name):
                real = installation.resolve() / file.relative_to(installation)
                if file.is_file() and file.resolve() == real:
                    yield file
        for inner in installation.glob(_NESTED.get(installation.name, "envs/*")):
            if inner.resolve() == installation.resolve() / inner.relative_to(installation):
                yield from credentials_in(inner)


def missed_programs(
    output: bytes, variables: Mapping[str, str], is_shown: Callable[[Path], bool]
) -> Iterator[Path]:
    """The programs on the user's PATH that a command looked for, and that are hidden."""
    lines = [ln for ln in output[-20_000:].split(b"\n") if b"not found" in ln or b"No such" in ln]
    names = {Path(os.fsdecode(a or b)).name for a, b in _NOT_FOUND.findall(b"\n".join(lines))}
    for name in sorted(names):
        found = [folder / name for folder in search_path(variables)]
        found = [path for path in found if _is_program(path)]
        if found and not any(is_shown(path.resolve()) for path in found):
            yield found[0]


def _rustup_home(variables: Mapping[str, str]) -> Path | None:
    path = Path(variables.get("RUSTUP_HOME") or user_home(variables) / ".rustup")
    return path if path.is_dir() else None


def _folder_on_path(folder: Path, home: _Home) -> Iterator[Path]:
    entries, root = list(folder.iterdir()), folder.parent
    links = [] if str(folder) in _SYSTEM_FOLDERS else [e for e in entries if e.is_symlink()]
    if folder.name == "bin" and _is_virtualenv(root, home):
        yield from _virtualenv(root, home)
    elif folder.name == "shims" and any((root / name).is_dir() for name in _NESTED):
        # pyenv, rbenv, asdf and mise keep their versions beside it.
        yield from [*_parts(root, _MANAGER_PARTS), *root.glob("*env.d")]
    elif not home.holds(folder):
        yield folder
    else:
        yield from _recognised(folder, home) or (
            entry for entry in entries if _is_known_tool(entry) or _is_link_to_program(entry)
        )
    for name in _RUNTIMES:
        if (folder / name).exists():
            yield from _installation((folder / name).resolve().parent, home)
    for link in links:
        with suppress(OSError, RuntimeError):  # One may be forbidden, or lead to itself.
            yield from _linked_tool(link, home)


def _linked_tool(link: Path, home: _Home) -> Iterator[Path]:
    """pipx, `uv tool` and `npm -g` put only a link on PATH."""
    path = link
    for _ in range(_MOST_LINKS):
        if not path.is_symlink():
            break
        path = Path(os.path.normpath(path.parent.resolve() / path.readlink()))
        if "node_modules" in path.parts:
            yield Path(*path.parts[: path.parts.index("node_modules") + 1])
        elif path.parent != link.parent and _is_virtualenv(path.parent.parent, home):
            yield from (path, *_virtualenv(path.parent.parent, home))
    if _is_known_tool(link) or (_is_compiled(link) and not home.holds(link.resolve().parent)):
        yield link.resolve()


def _installation(bin: Path, home: _Home) -> list[Path]:
    """The installation of the runtime in `bin`."""
    if home.holds(bin):
        return _recognised(bin, home)
    return [bin, bin.parent] if bin.name == "bin" and (bin.parent / "lib").is_dir() else [bin]


def _recognised(bin: Path, home: _Home) -> list[Path]:
    """The installation in the home that `bin` belongs to, if any."""
    if managed := [path for path in (bin, *bin.parents) if any(map(path.match, _MANAGED))]:
        return managed[:1]
    if home.is_shared(root := bin.parent) or bin.name != "bin":
        return []
    if any(any(root.glob(mark)) for mark in _OWN_FOLDER):
        return [root]
    if root.name == "go":  # What `go install` built.
        return list(filter(_is_compiled, bin.iterdir()))
    if not any(any(root.glob(mark)) for mark in _PREFIX):
        return []
    if _OWN_NAME.search(root.name):
        return _parts(root, ("bin", *_LIBRARIES))
    tools = (_is_known_tool, _is_link_to_program, _is_installed_script)
    return [*_parts(root, _RUNTIME_PARTS), *(p for p in bin.iterdir() if any(t(p) for t in tools))]


def _virtualenv(root: Path, home: _Home) -> Iterator[Path]:
    """What was installed in it. Its hooks are the user's own, and it may be a project's folder."""
    yield from _parts(root, ("pyvenv.cfg", "bin/activate", *_PYTHONS))
    for record in root.glob("lib/*/*/*.dist-info/RECORD"):
        outside = re.findall(r"(?m)^(?:\.\./){3}(\w+/\w[^/,]*)", record.read_text(errors="replace"))
        yield from (root / name for name in set(outside) if (root / name).exists())
    yield from (p for p in root.glob("bin/*") if _is_compiled(p) or _is_link_to_program(p))
    yield from _installation((root / "bin/python").resolve().parent, home)
    config = (root / "pyvenv.cfg").read_text(errors="replace")
    if base := re.search(r"(?m)^home\s*=\s*(/.*)$", config):
        yield from _installation(Path(base[1].strip()), home)


def _parts(root: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in root.glob(pattern)]


def _is_virtualenv(root: Path, home: _Home) -> bool:
    return (root / "pyvenv.cfg").is_file() and not home.is_shared(root)


def _is_program(path: Path) -> bool:
    return os.access(path, os.X_OK) and path.is_file()


def _starts_with(path: Path, *starts: bytes) -> bool:
    with suppress(OSError):
        if _is_program(path):
            with path.open("rb") as file:
                return file.read(max(map(len, starts))).startswith(starts)
    return False


def _is_compiled(path: Path) -> bool:
    return _starts_with(path, _ELF, *_MACH_O)


def _is_installed_script(script: Path) -> bool:
    """Whether its interpreter is in the same folder, as for scripts that pip or gem install."""
    return _starts_with(script, b"#!%s/" % bytes(script.parent))


def _is_known_tool(path: Path) -> bool:
    """A script of that name is the user's own wrapper, and may well export a token."""
    return path.name in _TOOLS and _is_compiled(path)


def _is_link_to_program(path: Path) -> bool:
    """A link is shown as a link, so it gives nothing away."""
    return path.is_symlink() and _is_program(path)
