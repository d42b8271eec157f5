"""A user's own prompts: checked at the start, pinned with the run, and there to go back to."""

import tomllib

import pytest

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Settings
from nightcrew.intake.prompt_folders import export, prompts_for
from nightcrew.prompts import Prompts, shipped_files, shipped_prompts

TOOLS = shipped_files()["tools.toml"]


def settings(folder, **more):
    return Settings(test="true", model={"name": "openai:a"}, prompts=str(folder), **more)


def test_an_export_is_the_same_version_however_it_is_saved(tmp_path):
    export(shipped_files(), tmp_path)
    coder = tmp_path / "coder.md"
    coder.write_text(coder.read_text(), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / ".DS_Store").touch()

    assert prompts_for(settings(tmp_path)) == shipped_prompts()
    with pytest.raises(BadInput, match="not empty"):
        export(shipped_files(), tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("codr.md", "Hi", "Did you mean `coder.md`"),
        ("coder.md", "", "is empty"),
        ("coder.md", "Hi\n{% if setup %}", "coder.md, line 2"),
        ("coder.md", "{% if setup %}{{ brief }}{% endif %}", "unknown variable `brief`"),
        ("coder.md", "{% if setup %}{{ setup | uper }}{% endif %}", "unknown filter `uper`"),
        ("coder.md", '{% include "../secret" %}', "there is no `../secret`"),
        ("guide.md", '{% include "coder.md" %}', "includes itself"),
        ("guide.md", "{{ gide }}", "as part of coder.md"),
        ("tests_failed.md", "{{ tests.comand }}", "Did you mean `command`"),
        ("coder_task.md", "Do it.", "leaves out the brief"),
        ("tools.toml", TOOLS.replace("properties.command", "properties.cmd"), "cannot change"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_at_the_start(tmp_path, name, text, said):
    (tmp_path / name).write_text(text)

    with pytest.raises(BadInput, match=said):
        prompts_for(settings(tmp_path))


def test_a_tool_or_an_argument_that_a_users_file_lacks_is_described_as_shipped(tmp_path):
    only_bash = '[bash]\ndescription = "Do"\nproperties.command = { description = "What" }'
    (tmp_path / "tools.toml").write_text(only_bash)
    names = list(tomllib.loads(TOOLS))

    bash, *others = Prompts(prompts_for(settings(tmp_path))).tools(names)

    assert bash.description == "Do"
    assert bash.parameters["properties"] == {
        "command": {"type": "string", "description": "What"},
        "timeout": {"type": "integer", "description": "Seconds"},
    }
    assert tuple(others) == Prompts(shipped_prompts()).tools(names[1:])
