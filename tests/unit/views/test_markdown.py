"""Text stays text in Markdown."""

import html
import re

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from nightcrew.views.document import Heading, Output, Paragraph, Table, as_markdown

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@given(st.text("ab1 .)_*`#-+=>|\\[]()!<&;~:", min_size=1).map(lambda t: " ".join(t.split())))
@example("__init__.py")
@example("1. first")
@example("item #")
@example("![a](b) &amp; <b>")
def test_markdown_shows_text_as_it_was_written(text):
    page = [Heading(text), Paragraph(f"x\n\n{text}"), Table(["x"], [[text]]), Output(f"x\n{text}")]

    shown = html.unescape(re.sub("<[^>]*>", "", MARKDOWN.render(as_markdown(page))))

    expected = [text, "x", text, "x", text, "x", text]
    assert list(filter(None, shown.split("\n"))) == list(filter(None, expected))
