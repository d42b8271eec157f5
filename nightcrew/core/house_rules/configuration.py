"""Which part of a change configures the checks, rather than being checked by them.

No tool is known here. The commands are followed through the base's scripts to the programs that
they run, and a file or a table that is named after one of those is certainly configuration. Any
other file that looks like settings may be, and an experiment shows whether it hides a failure.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nightcrew.core.config_files import Key, Tree, format_config, parse_config, set_at, value_at
from nightcrew.core.manifests import INSTALLED_BY, is_manifest
from nightcrew.core.settings.fields import matcher
from nightcrew.core.test_integrity.layout import MAKEFILES, words_of
from nightcrew.core.test_integrity.makefiles import lines_of
from nightcrew.core.test_integrity.tampering import Edit
from nightcrew.core.text import one_line

_SETTINGS = (".*", "*.toml", "*.ini", "*.cfg", "*.conf", "*.config.*", "*config*.json")
_DATA = (".json", ".yaml", ".yml", ".xml")
_SHARED = ("pyproject.toml", "package.json", "Cargo.toml", "setup.cfg", "tox.ini")
_LAUNCHERS = re.compile(
    r"(.*/)?((ba|z|da)?sh|python[\d.]*|node|ruby|perl|env|exec|time|uvx?|poetry|run|source|\."
    r"|npx|p?npm|yarn|bunx?|bundle|cargo|go|make|just|xargs|if|then|do|!)|-.*|\w+=.*|\$.*"
)
_PLUMBING = {"git", "test"}
"""Scripts run these, but `.gitignore` and `test.yml` are not the settings of a check."""
_CD = re.compile(r"\bcd +([\w./-]+)")
_MODULE = re.compile(r" -m +([\w.]+)")
_OPTION_VALUE = re.compile(r""" --?\w[\w-]*[ =]+["']?([\w.][\w./-]*)""")
_HOOK_RUNS = re.compile(r"(?m)\b(?:id|entry): *([^,}\n]+)")


@dataclass(frozen=True)
class CheckConfiguration:
    commands: Sequence[str]
    workdir: str
    read: Callable[[Sequence[str]], Mapping[str, str]]
    """The text of those of the paths that the base has."""

    def may_hold(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        if name in _SHARED or path in self._runs.scripts | self._runs.options:
            return True
        named = name.endswith(_DATA) and self._is_named(name)
        looks = matcher((*_SETTINGS, *MAKEFILES))(path) and not is_manifest(path, "")
        return named or looks or (name.endswith("rc") and "." not in name)

    def changes(self, edits: Sequence[Edit]) -> Iterator[str]:
        """Each edit to what certainly configures a check. Whether it weakens it is not asked."""
        for edit in edits:
            if self._read_by_checks(edit.path, edit.before) != self._read_by_checks(
                edit.path, edit.after
            ):
                yield f"It changes how the checks run, in {one_line(edit.path, 200)}."

    def _read_by_checks(self, path: str, text: str | None) -> object:
        name = path.rpartition("/")[2]
        if name in _SHARED:
            tree = parse_config(name, text) or {}
            scripts = [value_at(tree, ("scripts", script)) for script in self._runs.of(path)]
            return scripts, {key: value_at(tree, key) for key in self._tables(name, tree, ())}
        if name in MAKEFILES:
            return [_rule(text or "", target) for target in self._runs.of(path)]
        if path in self._runs.scripts or self._is_named(name):
            lines = map(str.strip, (text or "").splitlines())
            return [line for line in lines if line and not line.startswith(("# ", "//"))]
        return None

    def _tables(self, name: str, tree: Tree, above: tuple[str, ...]) -> Iterator[Key]:
        for part, value in tree.items():
            if (key := (*above, part)) in (("scripts",), *INSTALLED_BY.get(name, ())):
                continue
            if self._is_named(part):
                yield key
            elif isinstance(value, dict) and len(key) < 3:
                yield from self._tables(name, value, key)

    def _is_named(self, name: str) -> bool:
        """After a program that the checks run, as `.eslintrc` and `eslintConfig` are."""
        stem = re.split(r"[.:]", name.lstrip(".").lower())[0]
        stem = re.sub(r"-?(rc|ignore|config)$", "", stem)
        return stem in self._runs.programs - _PLUMBING

    @cached_property
    def _runs(self) -> "_Runs":
        runs = _Runs(set(), set(), set(), {})
        listings = [posixpath.join(self.workdir, name) for name in ("package.json", *MAKEFILES)]
        hooks = ".pre-commit-config.yaml"
        texts, waiting = self.read([*listings, hooks]), list(self.commands)
        scripts = value_at(parse_config("package.json", texts.get(listings[0])), ["scripts"])
        for text in waiting:
            for word in words_of(text) if re.search(r"\b(p?npm|yarn|bun|run-.)\b", text) else ():
                if isinstance(scripts, dict) and word in scripts and runs.add(listings[0], word):
                    waiting.append(str(scripts[word]))
            for path in listings[1:] if re.search(r"(?i)\b(make|just)\b", text) else ():
                for word in words_of(text):
                    if (rule := _rule(texts.get(path, ""), word)) and runs.add(path, word):
                        waiting.append(f"make {rule.partition(':')[2]}")
            folders = {
                "",
                self.workdir,
                *(posixpath.join(self.workdir, to) for to in _CD.findall(text)),
            }
            runs.options.update(_within(folders, _OPTION_VALUE.findall(text)))
            modules = [module.replace(".", "/") for module in _MODULE.findall(text)]
            paths = _within(folders, [m + end for m in modules for end in (".py", "/__main__.py")])
            for program in _programs(text):
                name = program.rpartition("/")[2]
                if name == "pre-commit" and name not in runs.programs:
                    waiting += _HOOK_RUNS.findall(texts.get(hooks, ""))
                runs.programs.add(
                    re.sub(r"-(check|format|fmt|fix)$", "", name)
                )  # As `ruff-format`.
                paths |= _within(folders, [program])
            found = self.read(sorted(paths - runs.scripts))
            runs.scripts.update(found)
            waiting += [found[path] for path in found if _is_shell(path, found[path])]
        return runs


@dataclass(frozen=True)
class _Runs:
    """All that the commands lead to."""

    programs: set[str]
    scripts: set[str]
    options: set[str]
    """What follows an option, which may be a file of rules or only a file to check."""
    entries: dict[str, list[str]]
    """For a package.json or a Makefile, the scripts or targets."""

    def add(self, path: str, entry: str) -> bool:
        """Whether it is new."""
        if entry in (known := self.entries.setdefault(path, [])):
            return False
        known.append(entry)
        return True

    def of(self, path: str) -> list[str]:
        return self.entries.get(path, [])


def with_base_settings(edit: Edit) -> str | None:
    """A manifest as the base has it, but with what the change installs. None for another file."""
    name = edit.path.rpartition("/")[2]
    if name not in INSTALLED_BY or edit.after is None:
        return None
    old, new = parse_config(name, edit.before), parse_config(name, edit.after)
    if edit.before is None or old is None or new is None:
        return edit.after
    installed = [key for key in INSTALLED_BY[name] if value_at(old, key) != value_at(new, key)]
    for key in installed:
        set_at(old, key, value_at(new, key))
    if old == new:
        return edit.after
    return format_config(name, old).rstrip() + "\n" if installed else None


def _programs(text: str) -> Iterator[str]:
    for part in re.split(r"[;&|\n()]", re.sub(r"(?m)^\s*(#.*|@)", "", text)):
        if program := next((w for w in words_of(part) if not _LAUNCHERS.fullmatch(w)), None):
            yield program


def _within(folders: Collection[str], paths: Sequence[str]) -> set[str]:
    return {posixpath.normpath(posixpath.join(at, path)) for at in folders for path in paths}


def _is_shell(path: str, text: str) -> bool:
    return path.endswith("sh") or bool(re.match(r"#!.*sh\b", text))


def _rule(makefile: str, target: str) -> str:
    lines = [line for line, names in lines_of(makefile) if target in names]
    return "\n".join(lines) if lines and "=" not in lines[0] else ""
