"""Quoted text does nothing on any forge."""

import pytest

from nightcrew.core.forge_escaping import defused, defused_for_gitlab


@pytest.mark.parametrize(
    ("text", "inert"),
    [
        ("Fixes #12, closes: GH-3", "Fixes the issue #12, closes: the issue GH-3"),
        ("RESOLVED\na/b.c#4 fix \\#5", "RESOLVED\nthe issue a/b.c#4 fix the issue \\#5"),
        ("fixed https://h.test/a/issues/9", "fixed the issue https://h.test/a/issues/9"),
        ("Fixes issue #1, closing issues #2", "Fixes the issue #1, closing the issues #2"),
        ("Implements a/b/c#1, fix c#2", "Implements the issue a/b/c#1, fix the issue c#2"),
        ("Fix https://h.test/-/work_items/9", "Fix the issue https://h.test/-/work_items/9"),
        ("fix GL-1, fix [issue:2]", "fix the issue GL-1, fix the issue [issue:2]"),
        ("Reopens #1, **closes** !2", "Reopens the issue #1, **closes** the issue !2"),
        ("cc @ada, (@acme/team) @_x", "cc @\u200bada, (@\u200bacme/team) @\u200b_x"),
        ("cc &#64;all", "cc &#64;\u200ball"),
        ("/merge\n  /Assign me\r/close", "\u200b/merge\n  \u200b/Assign me\n\u200b/close"),
        pytest.param("fix " + "_" * 8_000, None, id="in linear time"),
        ("ada@h.test fixes the bug in #12", None),
        ("Fix UTF-8 in\n/usr/bin/env, and/or not", None),
    ],
)
def test_quoted_text_mentions_nobody_closes_nothing_and_gives_no_command(text, inert):
    assert defused(text) == (inert or text) == defused(inert or text)


def test_gitlab_closes_nothing_in_jira_but_still_our_own_issue():
    inert = "Closes #1. Fixes\u00a0OPS-2, resolves:\u00a0issue OPS-3"

    assert defused_for_gitlab(inert.replace("\u00a0", " ")) == inert == defused_for_gitlab(inert)
