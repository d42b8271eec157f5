"""Checking a user's prompt templates when a run starts, and not when a turn first needs one."""

import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from jinja2 import TemplateSyntaxError, meta, nodes
from pydantic import BaseModel

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Issue
from nightcrew.core.state.evidence import IntegrityReport, TesterWork, TestResult
from nightcrew.core.text import suggest
from nightcrew.core.values import Role
from nightcrew.prompts import TOOLS, environment, shipped_files

# What `activities.model.prompting` gives to each kind of template.
_SYSTEM = {"sealed", "hosts", "ports", "setup", "command_limit", "guide", "may_ask"}
_TASK = {
    *("role", "brief", "issue", "seal", "criteria", "test", "steering", "conflicts", "tests"),
    *("test_output", "flaky", "tester", "scrutiny", "base_output", "findings", "unmet"),
    *("rounds_left", "asked", "questions", "check", "checks", "feedback", "feedback_seal", "recap"),
}
_OPENING = {
    *("listing", "summary", "diff", "diff_is_cut", "size", "baseline", "baseline_output"),
    *("litter", "question", "follows", "submitted", "untested", "test_summary"),
    *("failures_without", "conclusion", "answers", "notes", "subjects", "known_checks"),
}
_GIVEN = {
    **{f"{role}.md": _SYSTEM | {"listing"} for role in get_args(Role)},
    **{f"{role}_task.md": _TASK | _OPENING for role in get_args(Role)},
    "answer_review_task.md": _TASK | _OPENING,
    "folder_guides.md": {"guides"},
    "servers.md": {"gated", "absent"},
    "summariser.md": {"words"},
    "summariser_task.md": _TASK | {"transcript"},
}
_NOTE = _TASK | _SYSTEM | {"text"}
_PARTS = (
    "brief.md",
    "check_list.md",
    "finding_list.md",
    "guide.md",
    "steering.md",
    "surroundings.md",
)
"""These are only ever included, and have the variables of what includes them."""
_RECORDS: dict[str, type[BaseModel]] = {
    "tests": TestResult,
    "baseline": TestResult,
    "tester": TesterWork,
    "scrutiny": IntegrityReport,
    "issue": Issue,
}


def check_templates(files: Mapping[str, str]) -> None:
    """Of a whole set, since a template is checked with those that it includes."""
    trees = {name: _parsed(name, text) for name, text in files.items() if name != TOOLS}
    for name in [name for name in trees if name not in _PARTS]:
        used = set(_variables(name, trees, _GIVEN.get(name, _NOTE), ()))
        if name.endswith("_task.md") and "brief" not in used:
            raise BadInput(f'{name} leaves out the brief. Add {{% include "brief.md" %}}.')


def _parsed(name: str, text: str) -> nodes.Template:
    templates = environment({})
    try:
        tree = templates.parse(text)
        templates.compile(text)
    except TemplateSyntaxError as error:
        raise BadInput(f"{name}, line {error.lineno}: {error.message}") from None
    except (RecursionError, SyntaxError):
        raise BadInput(f"{name} is nested too deeply.") from None
    for kind, known in ((nodes.Filter, templates.filters), (nodes.Test, templates.tests)):
        for use in tree.find_all(kind):  # Jinja leaves those under an `if` until they are reached.
            if use.name not in known:
                what = f"unknown {kind.__name__.lower()} `{use.name}`"
                raise BadInput(f"{name}, line {use.lineno}: {what}. {suggest(use.name, known)}")
    assigned = _assigned(tree)
    for field in tree.find_all(nodes.Getattr):
        owner = field.node.name if isinstance(field.node, nodes.Name) else ""
        record = None if owner in assigned else _RECORDS.get(owner)
        if record and field.attr not in (*record.model_fields, *vars(record)):
            hint = suggest(field.attr, record.model_fields)
            raise BadInput(f"{name}, line {field.lineno}: `{owner}` has no `{field.attr}`. {hint}")
    return tree


def _assigned(tree: nodes.Template) -> set[str]:
    return {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}


def _variables(
    name: str, trees: Mapping[str, nodes.Template], given: set[str], within: tuple[str, ...]
) -> Iterator[str]:
    tree, where = trees[name], f"{name} (as part of {within[0]})" if within else name
    used, known = meta.find_undeclared_variables(tree), given | _assigned(tree)
    for unknown in sorted(used - known):
        raise BadInput(f"{where}: unknown variable `{unknown}`. {suggest(unknown, sorted(given))}")
    yield from used
    for other in meta.find_referenced_templates(tree):
        if other is None:
            raise BadInput(f"{name}: write the name of what it includes in quotes.")
        if other not in trees:
            raise BadInput(f"{name}: there is no `{other}` to include. {suggest(other, trees)}")
        if other in (*within, name):
            raise BadInput(f"{other} includes itself: {' > '.join([*within, name, other])}.")
        yield from _variables(other, trees, known, (*within, name))


def check_tools(described: Mapping[str, Any]) -> None:
    """Descriptions are free. What a call must hold is fixed by the code that carries it out."""
    shipped = tomllib.loads(shipped_files()[TOOLS])
    for name, entry in described.items():
        if name not in shipped:
            raise BadInput(f"{TOOLS}: there is no tool `{name}`. {suggest(name, shipped)}")
        _check_schema(name, entry, shipped[name])
        if "description" not in entry:
            raise BadInput(f"{TOOLS}: `{name}.description` is required.")


def _check_schema(path: str, own: object, shipped: Mapping[str, Any]) -> None:
    if not isinstance(own, dict) or not isinstance(own.get("description", ""), str):
        raise BadInput(f"{TOOLS}: `{path}` must be a table, whose `description` is a string.")
    for key in sorted(own.keys() - {"description"}):
        mine, theirs = own[key], shipped.get(key)
        if key == "items" and theirs:
            _check_schema(f"{path}.items", mine, theirs)
        elif key == "properties" and theirs and isinstance(mine, dict) and mine.keys() <= {*theirs}:
            for argument in mine:
                _check_schema(f"{path}.{key}.{argument}", mine[argument], theirs[argument])
        elif mine != theirs:
            raise BadInput(f"{TOOLS}: `{path}.{key}` cannot change. Only descriptions can.")
