"""A backlog gives the tasks that its writer meant, or a message that names the line."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightcrew.core.errors import BadInput
from nightcrew.core.pins import Backlog
from nightcrew.core.settings import Settings
from nightcrew.intake.backlogs import with_backlog
from nightcrew.intake.checklists import read_markdown
from nightcrew.intake.written import Written
from tests.support.approvals import coders, statuses
from tests.support.journals import REQUIRED
from tests.support.model_server import SUBMIT, bash, call, plays

CHECKLIST = """\
---
title: Plans
---
# Tonight

Whatever is left goes to Friday.

- [x] Set up CI
- [ ] Fix the `slugify()` crash (id: slugs)
  on empty input.
  - [ ] return ""
  - [x] add a test

  ```toml
  id: not-a-field
  - [ ] not a task
  ```
  test: `pytest -q tests/text`
- [ ] Document it
  - after: slugs, set-up-ci
  Test: open the page and read it
<!--
- [ ] Not yet
-->

## Parser

Keep it pure Python.

1. [ ] Reject tabs
```
a\tb
```
- An idea

## Done

- [ ] Never ticked
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="TODO.md"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        written, backlog = Written(Settings(**REQUIRED), None), Backlog(file=str(path))
        tasks = with_backlog(written, backlog, {}, read.remarks.append).settings.tasks
        return {task.id: task for task in tasks}

    read.remarks = []
    return read


def test_a_checklist_as_people_write_one(read):
    tasks = read(CHECKLIST)

    assert {id: task.brief for id, task in tasks.items()} == {
        "slugs": 'Fix the `slugify()` crash\non empty input.\n- [ ] return ""\n- [x] add a test\n\n'
        "```toml\nid: not-a-field\n- [ ] not a task\n```",
        "document-it": "Document it\nTest: open the page and read it",
        "reject-tabs": "Reject tabs\n```\na\tb\n```\n\nListed under: Parser\n\n"
        "Keep it pure Python.",
    }
    assert [task.test for task in tasks.values()] == ["pytest -q tests/text", None, None]
    assert tasks["document-it"].after == ("slugs",)
    assert [remark.partition("TODO.md, ")[2] for remark in read.remarks] == [
        "line 34: `An idea` has no checkbox, so it is not a task."
    ]


@pytest.mark.parametrize(
    "saved",
    [
        CHECKLIST.encode("utf-8-sig"),
        CHECKLIST.replace("\n", "\r\n").encode("utf-16"),
        CHECKLIST.replace("\n", "\r").encode(),
        CHECKLIST.replace("- [ ] D", "-\u00a0[\u00a0]\u00a0D").replace(
            "Document it", "Document it  "
        ),
    ],
    ids=["bom", "utf-16", "cr", "spaces"],
)
def test_however_it_was_saved(read, saved):
    assert read(saved) == read(CHECKLIST)


@pytest.mark.parametrize(
    "text",
    [
        "-[ ] One\n*  [] Two\n+ [X] Gone\n- [-] Dropped\n- [ ] ~~Struck~~",
        "[ ] One\n[x] Gone\n[ ] Two\n",
        "☐ One\n☑ Gone\n☐ Two\n",
        "    - [ ] One\n    - [ ] Two\n",
        "- Parser\n\t- [ ] One\n- Lexer\n\t- [ ] Two\n",
        "Urgent:\n- [ ] One\n\nLater:\n- [ ] Two\n\n---\n\nThanks!",
        "- [ ] One\n\nAcceptance criteria:\n- [ ] It works\n\n## More\n- [ ] Two",
        "# TODO\n\nPlease do these.\n\n1. One\n2. ~~Gone~~\n3. Two\n",
        "# Plans\n- One\n- Two\n## Notes\nBe careful.",
        "• One\n• Two\n",
        "## Bugs\n- One\n\n## Features\n- Two\n\n## Done\n- Gone\n\n## Notes\n- Be brief\n",
        "# Plans\nA preamble.\n## One\nText.\n- a detail\n## Two\n```\n## code\n```\n## Notes\nHm.",
        "# One\nText.\n\n# Two\nText.\n## Steps\n1. Run it",
        "One\n===\nText.\n\nTwo\n===\nText.",
        "##One\n##Two\n",
        "\x1b[1m## One\x1b[0m\n\u200b## Two\n",
        "# Plans\n## Parser\n### One\nText.\n## Lexer\n### Two\nText.\n## Done\n### Gone\n",
        "## One\n### Acceptance criteria\n- [ ] Fast\n## Two\n**Done when:**\n- [ ] Small\n",
        "## [ ] One\n- [ ] a step\n## [x] Gone\n## [ ] Two\n- a detail",
        "## First\nid: one\n- [ ] a step\n## Two\n- [ ] a step",
        "## 1. One\nText.\n## 2. Two\nText.",
        "## Bugs\n- One\n\n## Two\nText.",
    ],
)
def test_each_way_to_list_two_tasks(read, text):
    assert list(read(text)) == ["one", "two"]


def test_a_heading_keeps_all_that_is_under_it(read):
    body = "It crashes.\n\n### Acceptance criteria\n\n- [ ] It does not"

    tasks = read(f"# Fix login\n**ID:** login\n\n{body}\n\n---\n")

    assert tasks["login"].brief == f"Fix login\n\n{body}"
    assert read(f"# Fix login\n\n{body}")["fix-login"].brief == tasks["login"].brief


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("- [ ] One\n## Other\nText.", "line 2: `Other` has no checkbox under it"),
        ("- [ ] One\n- [x] Gone\n  - [ ] Open", "line 2: this is ticked off"),
        ("- [ ] One\n- [ ] Two (id: b) soon", "line 2: `(id: b)` does not end the title"),
        ("> - [ ] Quoted\n\n- [ ] One", "line 1: this box is in a quote"),
        (
            "## [ ] One\n## Ideas\n### Two\n- [x] Gone\n## Notes\nHm.",
            "line 5: `Notes` is taken for",
        ),
    ],
)
def test_what_looks_like_work_is_not_left_out_in_silence(read, text, remark):
    assert "one" in read(text)
    assert remark in "\n".join(read.remarks)


def test_an_id_outlasts_edits_elsewhere(read):
    long = "Make the parser reject every kind of stray character in a"
    items = [f"{long} key", "Réparer l'été", "修复解析器", "See [the docs](https://h.test/a)"]
    before = read("".join(f"- [ ] {item}\n" for item in items))
    more = ["修复词法器", f"{long} value", *(f"{item}\n  More." for item in reversed(items))]

    after = read("# Plans\n## New\n" + "".join(f"* [ ] {item}\n" for item in more))

    assert list(after)[2:] == list(before)[::-1]
    assert {"reparer-lete", "see-the-docs"} < before.keys()
    twins = "## A\n- [{}] Add tests\n## B\n- [ ] Add tests\n"
    assert list(read(twins.format("x"))) == list(read(twins.format(" ")))[1:]


def test_toml_and_json_say_the_same(read):
    tables = [{"brief": "One"}, {"id": 2, "brief": "Two", "after": "one", "test": "make"}]
    toml = (
        '[[tasks]]\nbrief = "One"\n[[tasks]]\nid = 2\nbrief = "Two"\nafter = "one"\ntest = "make"'
    )

    tasks = read(toml, "tasks.toml")

    assert (tasks["2"].after, tasks["2"].test) == (("one",), "make")
    assert read(json.dumps({"tasks": tables}), "tasks.json") == tasks
    assert read(json.dumps(["One", tables[1]]).encode("utf-16"), "TASKS.JSON") == tasks


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.md", "Just prose.", "there is no task in it"),
        ("a.md", "- [x] One", "every task is ticked off"),
        ("a.md", "- [ ] One\n- [ ]\n", "line 2: `brief`: must not be empty"),
        (
            "a.md",
            "- [ ] One\n- [ ] One",
            "line 2: the id `one-.*` is a duplicate of that at line 1",
        ),
        ("a.md", "- [ ] One\n  id: a b", "line 1: `id`: 'a b' cannot name a branch"),
        ("a.md", "- [ ] One\n  test: a\n  test: b", "line 3: the task has `test` already"),
        ("a.md", "- [ ] One\n- [ ] Two (after: onr)", "names no task `onr`. Did you mean `one`"),
        ("a.md", "- [ ] A (after: b)\n- [ ] B (after: a)", "makes a cycle"),
        ("a.md", "- [ ] One\n```\n- [ ] Two", "line 2: this code block is never closed"),
        ("a.md", "- [ ] One\n<!--\n- [ ] Two", "line 2: this comment is never closed"),
        ("a.md", "## Login\n- a\n## Search\n- b", "line 1: is `Login` one task, or is each item"),
        ("a.md", "# Fix login\nIt fails if:\n- a\n- b", "line 1: is `Fix login` one task"),
        ("a.md", "## A\nText.\n## B\n- [ ] b\n## C\nText.", "line 3: is `B` one task"),
        ("a.md", "- " * 200 + "a\n- [ ] One", "line 1: lists or quotes are nested too deeply"),
        ("a.md", "- [ ] Caf\xe9".encode("latin-1"), "line 1 is neither UTF-8 nor UTF-16"),
        ("a.md", "- [ ] " + "x" * 100_001, "line 1: the brief has 100,001 characters"),
        ("a.md", "- [ ] x\n" * 1_001, "1,001 tasks, which is over the limit of 1,000"),
        ("a.md", "x\n" * 20_001, "past the limit"),
        ("a.md", "x" * 1_000_001, "over the limit of 1,000,000 bytes"),
        ("a.yaml", "- One", "a backlog is Markdown"),
        ("a.toml", '[[task]]\nbrief = "One"', "Did you mean `tasks`"),
        ("a.json", '["One", {"brief": "Two", "aftr": []}]', "task 2: unknown key `aftr`"),
        ("a.md", "## A\n" + "x" * 90_000 + "\n" + "- [ ] a\n" * 99 + "## B", "briefs so far"),
        ("a.json", '["One",\n]', "(?i:comma)"),
        ("a.json", '```json\n["One"]\n```', "Take out the code fence"),
        ("a.json", "", "The file is empty"),
        ("a.json", '["\\ud800"]', "task 1: `brief`"),
        ("a.json", "[3]", "task 1: must be a brief"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_backlog_is_refused_with_its_cause(read, name, content, cause):
    with pytest.raises(BadInput, match=f"(?s){name}.*{cause}"):
        read(content, name)


LINES = ["- [ ] a", "  - [x] b", "- c", "# d", "## [ ] e", "### Done", "```", "  id: f", "", "---"]


@given(
    st.lists(st.sampled_from([*LINES, "g:", "-", "#", "> h", "<!-- i -->", "\tj", "Done when:"]))
)
def test_no_mix_of_lines_crashes_the_reader(lines):
    try:
        entries, _ = read_markdown("\n".join(lines))
    except BadInput as error:
        assert str(error).startswith("line ")
    else:
        assert [entry.line for entry in entries] == sorted({entry.line for entry in entries})


def test_the_examples_in_the_manual_give_the_same_tasks(read):
    page = (Path(__file__).parent.parent / "docs/backlogs.md").read_text()
    examples = re.findall(r"(?s)```(md|toml|json)\n(.*?)```", page)

    assert len(examples) == 4
    for kind, text in examples:
        tasks = read(text, f"example.{kind}")
        assert (list(tasks), tasks["document-slugs"].after) == (
            ["slugs", "document-slugs"],
            ("slugs",),
        )


@pytest.mark.slow
def test_a_run_keeps_to_its_backlog_file_and_a_reload_takes_up_edits(night, model, tmp_path):
    todo, work = tmp_path / "TODO.md", coders()
    hesitate = plays(call("give_up", reason="It is vague."), bash("echo > clear.txt"), SUBMIT)
    model.respond = lambda request: (hesitate if request.brief == "vague" else work)(request)
    run = ("run", "--config", night.configure(), "--id", night.id)

    def refusal(*args):
        return " ".join(night.crew(*args, code=2).stderr.split())

    todo.write_text("- [ ] first\n- [ ] vague (after: first)\n")
    assert f"Did you mean --tasks {todo}?" in refusal(*run, todo)
    assert "vague (after first): vague" in night.crew(*run, "--tasks", todo, code=1).stderr
    todo.write_text("- [x] first\n- [ ] vague (after: first)\n")
    assert "Continuing" in night.crew(*run, code=1).stderr
    assert f"with the tasks of --tasks {todo}" in refusal(*run, "--issue", 3)

    retry = ("retry", night.id, "vague", "--reload-config")
    todo.write_text("- [x] first\n- [ ] clear (after: first)\n- [ ] third\n")
    assert "give it the id `vague`" in refusal(*retry)
    todo.write_text("- [x] first\n- [ ] clear (id: vague, after: first)\n- [ ] third\n")
    assert '"vague" -> "clear"' in refusal(*run, "--tasks", todo)
    night.crew(*retry)

    status = night.crew.json(*run, "--tasks", todo)
    assert statuses(status) == {"first": "done", "vague": "done", "third": "done"}
    assert night.delivered("first.txt", "vague") == "first\n"
