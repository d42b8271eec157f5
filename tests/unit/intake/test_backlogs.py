"""A backlog gives the tasks that its writer meant, or a message that names the line."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Settings
from nightcrew.core.state.pins import Backlog
from nightcrew.intake.backlog.markdown.tasks import read_markdown
from nightcrew.intake.backlog.sources import with_backlog
from nightcrew.intake.backlog.task_files import read_listing
from nightcrew.intake.settings_file import LoadedSettings
from tests.support.paths import ROOT
from tests.support.simulator import REQUIRED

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
        written, backlog = LoadedSettings(Settings(**REQUIRED), None), Backlog(file=str(path))
        tasks = with_backlog(written, backlog, {}, read.remarks.append).settings.tasks
        return {task.id: task for task in tasks}

    read.remarks = []
    return read


def test_a_checklist_as_people_write_one(read):
    tasks, friday = read(CHECKLIST), "\n\nWhatever is left goes to Friday."

    assert {id: task.brief for id, task in tasks.items()} == {
        "slugs": 'Fix the `slugify()` crash\non empty input.\n- [ ] return ""\n- [x] add a test\n\n'
        f"```toml\nid: not-a-field\n- [ ] not a task\n```{friday}",
        "document-it": f"Document it\nTest: open the page and read it{friday}",
        "reject-tabs": "Reject tabs\n```\na\tb\n```\n\nListed under: Parser\n\n"
        f"Keep it pure Python.{friday}",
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
        CHECKLIST.replace("\n", "\r\n").encode(),
        CHECKLIST.replace("\n", "\r").encode(),
        CHECKLIST.replace("- [ ] D", "-\u00a0[\u00a0]\u00a0D").replace(
            "Document it", "Document it  "
        ),
    ],
    ids=["bom", "crlf", "cr", "spaces"],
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
        "---\n- [ ] One\n---\n- [ ] Two\n",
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
        ("- [ ] One\n## Done\n- Gone\n\nRules:\n- Be brief", "line 5: this is under a heading"),
        ("- [ ] One\n- [ ] Two (done)", "line 2: `[ ] Two (done)` is marked as done"),
        ("- [ ] One\n- [x] Gone\n  - [ ] Open", "line 2: this is ticked off"),
        ("- [ ] One\n- [ ] Two (id: b) soon", "line 2: `(id: b)` does not end the title"),
        ("Legend: [ ] open, [x] done\n\n- [ ] One", "line 1: this box is in a quote or"),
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
    assert read(json.dumps(["One", tables[1]]).encode("utf-8-sig"), "TASKS.JSON") == tasks


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.md", "# TODO", "there is no task in it"),
        ("a.md", "# TODO\nFix it.", "there is no task in it.*line 2: this text has no task"),
        ("a.md", "- [x] One", "every task is ticked off"),
        ("a.md", "- [ ] One\n- [ ]\n", "line 2: `brief`: must not be empty"),
        (
            "a.md",
            "- [ ] One\n- [ ] One",
            "line 2: the id `one-.*` is a duplicate of that at line 1",
        ),
        ("a.md", "- [ ] One\n  id: a b", "line 1: `id`: 'a b' cannot name a branch"),
        ("a.md", "- [ ] One\n  test: `a`\n  test: `b`", "line 3: the task has `test` already"),
        ("a.md", "- [ ] One\n- [ ] Two (after: onr)", "names no task `onr`. Did you mean `one`"),
        ("a.md", "- [ ] A (after: b)\n- [ ] B (after: a)", "makes a cycle"),
        ("a.md", "- [ ] One\n```\n- [ ] Two", "line 2: this code block is never closed"),
        ("a.md", "- [ ] One\n<!--\n- [ ] Two", "line 2: this comment is never closed"),
        ("a.md", "## Login\n- a\n## Search\n- b", "line 1: is `Login` one task, or is each item"),
        ("a.md", "# Fix login\nIt fails if:\n- a\n- b", "line 1: is `Fix login` one task"),
        ("a.md", "## A\nText.\n## B\n- [ ] b\n## C\nText.", "line 3: is `B` one task"),
        ("a.md", "- " * 200 + "a\n- [ ] One", "line 1: lists or quotes are nested too deeply"),
        ("a.md", "- [ ] Caf\xe9".encode("latin-1"), "line 1 is not UTF-8 text"),
        ("a.md", "- [ ] One".encode("utf-16-le"), "line 1 is not UTF-8 text"),
        ("a.md", b"- [ ] One\n" + "- [ ] Two".encode("utf-16-le"), "line 2 is not UTF-8 text"),
        ("a.json", '["One"]'.encode("utf-16"), "Save the file as UTF-8"),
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


@pytest.mark.parametrize(
    "text",
    [
        "- One\nDone:\n- Gone",
        "Done:\n- Gone\n\nTo do:\n- One",
        "- One\n\nAlready shipped\n\n- Gone",
        "- [ ] One\n\n✅ Done\n- [ ] Gone",
        "- [ ] One\n\n## Won't do\n- [ ] Gone",
        "## Tasks\n- One\n## Won\u2019t fix\n- Gone",
        "## Tasks\n- [ ] One\n## ✅ Done (March)\n- Gone",
        "## One\n## Completed this week\n### Gone\n## Cancelled\nGone.",
        "- [ ] One\n## Someday\n- [ ] Gone",
        "- Bugs\n  - One\n- Done:\n  - Gone",
        "- One\n- Gone ✅\n- Went ✔️ 2024-01-02\n- Left ✅ (#12)",
        "- [ ] One\n- [ ] Gone ✅\n- [ ] Went (blocked)",
        "- One\n- ~~Gone~~ (shipped)\n- ~~Went~~ - done\n- <del>Left</del>",
        "- One\n- Gone (done)\n- Went - DONE\n- [WONTFIX] Quit",
        "- [ ] One\n- [ ] Gone (done)\n## Phase 1 ✅ COMPLETE\n- [ ] Went",
        "* One\n* <del>Gone</del> _(0.4.0)_\n* ~~Went~~ done in 1.4",
        "## One\n## Gone ✅\nText.\n## Went\n**Status:** done",
    ],
)
def test_what_is_done_or_not_wanted_is_no_task(read, text):
    assert {id: task.brief for id, task in read(text).items()} == {"one": "One"}


@pytest.mark.parametrize("done", ["Set up CI ✅", "~~Set up CI~~ (shipped)", "Set up CI (done)"])
def test_a_task_marked_done_keeps_its_id_and_meets_an_after(read, done):
    tasks = read(f"- {done}\n- One (after: set-up-ci)")

    assert {id: task.after for id, task in tasks.items()} == {"one": ()}


@pytest.mark.parametrize(
    "title",
    ["Show ✅ beside a pass", "Archive: add an export", "Mark orders as DONE", "Pad (fixed width)"],
)
def test_a_task_that_only_sounds_done_is_kept(read, title):
    assert [task.brief for task in read(f"- [ ] {title}").values()] == [title]


@pytest.mark.parametrize(
    ("layout", "guidance"),
    [
        ("# Tonight\n\n{}\n\n- [ ] One\n- [ ] Two", "Do not change the public API."),
        ("# Tonight\n{}\n- One\n- Two", "Do not change the public API"),
        ("# Widget\n{}\n## One\n## Two", "Do not change the public API."),
        ("# Tonight\n{}\n## One\n## Two", "**Important**\n\nKeep it small."),
        ("Here are the tasks:\n- One\n- Two\n\n{}", "Keep it small."),
        ("{}\n\n# Tonight\n- [ ] One\n- [ ] Two", "> Keep it small."),
        ("## Bugs\n{}\n- [ ] One\n- [ ] Two\n## Done\n- [x] Gone", "Keep it small."),
        ("- [ ] One\n- [ ] Two\n- [x] Gone\n\n{}", "Keep it small."),
        ("- One\n- Two\n\nDone:\n- Gone\n\n{}", "Keep it small."),
        ("{}\n\nTasks:\n- One\n- Two", "Rules:\n- No new dependencies"),
        ("{}\n\n- [ ] One\n- [ ] Two", "Rules:\n- No new dependencies"),
        ("- One\n- Two\n{}", "**Out of scope**\n- The page"),
        ("- [ ] One\n- [ ] Two\n\n{}", "## Non-goals\n- [ ] The page"),
        ("# Plans\n{}\n## One\n## Two", "## Constraints\nKeep it small."),
        ("## Tasks\n- [ ] One\n- [ ] Two\n{}", "## Definition of done\n- [ ] It builds"),
    ],
)
def test_what_is_said_of_every_task_reaches_every_brief(read, layout, guidance):
    briefs = {id: task.brief for id, task in read(layout.format(guidance)).items()}

    assert briefs == {"one": f"One\n\n{guidance}", "two": f"Two\n\n{guidance}"}


@pytest.mark.parametrize(
    ("text", "brief"),
    [
        ("1. One\n  - use cursors\n2. Two", "One\n- use cursors"),
        ("1. [ ] One\n  - [ ] use cursors\n2. [ ] Two", "One\n- [ ] use cursors"),
        ("9. One\n  1. first\n  2. second\n10. Two", "One\n1. first\n2. second"),
        ("1. One\n  - a\n\n  More.\n2. Two", "One\n- a\n\nMore."),
        ("- [ ] One\nDone when:\n- [ ] fast\n\nTasks:\n- [ ] Two", "One\nDone when:\n- [ ] fast"),
        ("- [ ] One\nSteps:\n1. open it\n\n- [ ] Two", "One\nSteps:\n1. open it"),
        ("**Paging**\n- [ ] One\n\n**Login**\n- [ ] Two", "One\n\nListed under: Paging"),
        ("Backend:\n- [ ] One\nFrontend:\n- [ ] Two", "One\n\nListed under: Backend"),
    ],
)
def test_a_detail_or_a_label_stays_with_its_task(read, text, brief):
    tasks = read(text)

    assert (list(tasks), tasks["one"].brief) == (["one", "two"], brief)


@pytest.mark.parametrize(
    "line",
    [
        "- test: make sure it builds",
        "test: make sure tests/test_a.py passes",
        "test: go to /login",
        "test: pytest passes",
        "test: manually",
        "test: make test",
        "test: n/a",
        "test: `make` and look at it",
        "**test:** rm the old files",
    ],
)
def test_prose_never_becomes_a_command(read, line):
    with pytest.raises(BadInput, match=r"line 2: is .* a command\? If so, put it in backticks"):
        read(f"- [ ] One\n  {line}")

    assert list(read(f"- [x] Gone\n  {line}\n- [ ] One")) == ["one"]


@pytest.mark.parametrize(
    "matter",
    [
        "---\n# A comment\ntitle: Plans\n---",
        "---\ntitle: Plans\n\ntags:\n  - work\n- home\n---",
        "--- \ndate created: 2024-01-02\n# A comment\n...",
        '+++\n# A comment\ntitle = "Plans"\n+++',
    ],
)
def test_front_matter_is_no_part_of_any_task(read, matter):
    tasks = read(f"{matter}\n# Tonight\n- One\n- Two")

    assert ([task.brief for task in tasks.values()], read.remarks) == (["One", "Two"], [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("**Add pagination**\n- use cursors", r"line 1: is `\*\*Add pagination\*\*` one task"),
        ("# TODO\n__Paging__\n\nIt is slow.\n\n- use cursors", "line 2: is `__Paging__` one task"),
        ("- One\n\nAdd pagination\n\n- use cursors", "line 3: is `Add pagination` one task"),
        ("Add pagination:\n1. use cursors", "line 1: is `Add pagination:` one task"),
        ("1. One\n- use cursors\n2. Two", "line 2: is `use cursors` a task, or part of"),
        ("- One\n - use cursors", "line 2: is `use cursors` a task, or part of"),
        ("- One\n- ~~Use Redis~~ Use Postgres", "line 2: is .* still to do"),
        ("- One\n- ❌ Two", "line 2: is .* still to do"),
        ("- One\n- Done: two", "line 2: is .* still to do"),
        ("- One\n\nTasks I already did:\n- Two", "line 3: is `Tasks I already did:` one task"),
        ("- [ ] One\n\n<details><summary>Done</summary>\n\n- [ ] Two", "line 3: make `Done` a"),
        ("## Rules\n- Be brief", "line 1: this is text, not a task"),
        ("# Widget\nDo not change the public API.", "line 2: this is text, not a task"),
        ("- One\n- Note: be brief", "line 2: is `Note: be brief` a task"),
        ("- [ ] One\n## Stuff Ann finished\n- [ ] Two", "line 2: is `Stuff Ann finished` still"),
        ("- [ ] One\n## Rejected ideas\n- [ ] Two", "line 2: is `Rejected ideas` still"),
        ("- [ ] One\n## Not in this sprint\n- [ ] Two", "line 2: is `Not in this sprint` still"),
        ("- [ ] One\n\nPlease don't start:\n- [ ] Two", "line 3: is `Please don't start:` still"),
        ("- One\n- test: make sure it builds", "line 2: is `test: make sure it builds` a task"),
        ("- One\n- Two\n- after: one", "line 3: is `after: one` a task"),
        ("Rules:\n- Be brief\n\n1. One", "line 4: is this item still under `Rules:`"),
        ("- [ ] One\n\nDone when:\n- [ ] fast\n\n- [ ] Two", "line 6: is this item still under"),
        ("- [ ] One\n## Rules\n- [ ] Add one for tabs", "line 2: is `Rules` a list of rules"),
        ("# Plans\n- One\n## Two\nText.", "line 2: is `One` a task, like the headings"),
        ("# Fix login\n## Problem\nA.\n## Solution\nB.", "line 1: is `Fix login` one task"),
        ("- [ ] Add users\n  - id: integer\n  - name: text", "line 2: is `integer` the task's id"),
        ("---\ntitle: Plans\n- One", "line 1: is this front matter"),
        ("---\ntitle: Plans\n- [ ] One\n---\n- [ ] Two", "line 1: is this front matter"),
        ("---\ntitle: Plans\nFix login\n---\n- Two", "line 1: is this front matter"),
        ("+++\nFix login\n+++\n- Two", "line 1: is this front matter"),
        ("| Task | Who |\n|---|---|\n| One | me |", "line 1: a table gives no tasks"),
        ("# Widget\nOur work.\n\n| Task |\n|---|\n| One |", "line 4: a table gives no tasks"),
        ("- [x] Gone\n\n| Status | What |\n|-|-|\n| open | One |", "line 3: a table gives no"),
        ("# Widget\n\n| What | Who |\n|-|-|\n| One | me |", "line 3: this is text, not a task"),
        ("Fix login\nAdd paging", "line 1: this is text, not a task. Start each task"),
        ("# TODO\n\nFix login\n\nAdd paging", "line 3: this is text, not a task"),
        ("# Widget\nFix login\nAdd paging", "line 2: this is text, not a task"),
    ],
)
def test_what_can_be_read_in_two_ways_is_refused_with_its_line(read, text, cause):
    with pytest.raises(BadInput, match=f"TODO.md, {cause}"):
        read(text)


def test_an_emptied_backlog_is_no_error_for_a_scheduled_run(tmp_path):
    (path := tmp_path / "TODO.md").write_text("# Tonight\n\nDo not change the public API.\n")

    listing = read_listing(path)

    assert listing.tasks == []
    assert "line 3: this text has no task to go with" in listing.warnings[0]


BLOCKS = ["- [ ] {}", "- {}", "1. {}", "  - {}", "{}.", "  {}.", "> {}", "```\n{}\n```", "## {}"]
BLOCKS += ["### {}", "## [ ] {}", "**{}**", "{}:", "Rules:", "Tasks:", "## Bugs", "Done when:", ""]


@given(st.lists(st.sampled_from(BLOCKS), max_size=9))
def test_nothing_that_is_written_vanishes_in_silence(blocks):
    text = "# Tasks\n" + "\n".join(block.format(f"Word{n}x") for n, block in enumerate(blocks))
    try:
        entries, remarks = read_markdown(text)
    except BadInput as error:
        assert str(error).startswith("line ")
        return
    briefs = "".join(entry.fields["brief"] for entry in entries)

    assert remarks or all(word in briefs for word in re.findall(r"Word\dx", text))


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
    page = (ROOT / "docs/reference/backlogs.md").read_text()
    examples = re.findall(r"(?s)```(md|toml|json)\n(.*?)```", page)

    assert len(examples) == 4
    for kind, text in examples:
        tasks = read(text, f"example.{kind}")
        assert (list(tasks), tasks["document-slugs"].after) == (
            ["slugs", "document-slugs"],
            ("slugs",),
        )
