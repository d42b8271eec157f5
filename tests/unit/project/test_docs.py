"""The manual names every setting and command, and its examples load."""

import re
from typing import get_args

import typer
from pydantic import BaseModel

from nightcrew.cli import app
from nightcrew.core.approvals.commands import COMMANDS
from nightcrew.core.settings import Settings
from nightcrew.eval.file import read_eval_file
from nightcrew.intake.settings_file import from_file
from tests.support.paths import ROOT


def words_in_code(page):
    spans = re.findall(r"`([^`\n]+)`", (ROOT / "docs/reference" / page).read_text())
    return set(re.findall(r"[\w-]+", " ".join(spans)))


def keys_of(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for key, field in annotation.model_fields.items():
            yield from (key, *keys_of(field.annotation))
    for inner in get_args(annotation):
        yield from keys_of(inner)


def test_every_setting_is_documented():
    assert set(keys_of(Settings)) - words_in_code("settings.md") == set()


def test_every_command_and_signal_is_documented():
    assert set(typer.main.get_command(app).commands) - words_in_code("commands.md") == set()
    assert set(COMMANDS) - words_in_code("temporal.md") == set()


def flags_of(command):
    for parameter in command.params:
        yield from (name for name in parameter.opts if name.startswith("--"))
    for inner in getattr(command, "commands", {}).values():
        yield from flags_of(inner)


def test_every_flag_is_documented():
    manual = " ".join(page.read_text() for page in ROOT.glob("docs/**/*.md"))
    documented = set(re.findall(r"--[\w-]+", manual))

    assert set(flags_of(typer.main.get_command(app))) - documented == set()


def test_the_example_settings_load(tmp_path):
    first = re.search(r"(?s)```toml\n(.*?)```", (ROOT / "docs/tutorial.md").read_text())[1]
    (tmp_path / "nightcrew.toml").write_text(first)

    assert from_file(tmp_path / "nightcrew.toml").settings.setup
    for name in ("nightcrew", "canary"):
        assert from_file(ROOT / f"examples/{name}.toml").settings.tasks
    assert read_eval_file(ROOT / "examples/golden.toml").tasks


def test_every_link_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                titles = re.findall(r"(?m)^#+ (.+)", target.read_text().lower())
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name}: {file}#{anchor}"


def test_every_path_that_a_contributor_is_sent_to_exists():
    for page in ("architecture.md", "contributing.md"):
        paths = re.findall(r"`([a-z_]+/[a-z_/]*(?:\.\w+)?)`", (ROOT / "docs" / page).read_text())
        missing = [p for p in paths if not any(ROOT.glob(f"[!.]*/{p}")) and not (ROOT / p).exists()]
        assert len(paths) > 20
        assert missing == [], page
