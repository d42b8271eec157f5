import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightcrew.core.errors import BadInput
from nightcrew.core.tools.edits import edit

BOM = codecs.BOM_UTF8
MAKEFILE = b"all:\n\tcc a.c\n\tstrip a\n"


def refusal(content, old, new="other"):
    with pytest.raises(BadInput) as raised:
        edit(content, old, new)
    return str(raised.value)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (BOM + b"a\r\nb\r\n", "a", "x\ny", BOM + b"x\r\ny\r\nb\r\n"),
        (BOM + b"a\r\nb\r\n", "\ufeffa\r\nb", "\ufeffa\r\nc", BOM + b"a\r\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\nc\r\n", "\nb", "", b"a\r\nc\r\n"),
        (b"a\nb\n", "a\r\n", "x\r\ny\r\n", b"x\ny\nb\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "a\nb\nx\nd\n", b"a\r\nb\nx\r\nd\n"),
        (b"caf\xe9\nb\n", "b", "é", b"caf\xe9\n\xc3\xa9\n"),
        (b"a\x0cb\rc\n", "c", "d", b"a\x0cb\rd\n"),
        (b"x = '\\\n.*'\n", "\\\n.*", "\\1\\g<0>", b"x = '\\1\\g<0>'\n"),
        (b"all\n", "all\n", "", b""),
    ],
)
def test_only_the_passage_changes_and_new_lines_end_as_the_files_do(before, old, new, after):
    assert edit(before, old, new).content == after


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"# caf\xe9\nx = 1\n", "# caf\ufffd\nx = 1", "# caf\ufffd\nx = 2", b"# caf\xe9\nx = 2\n"),
        (b"x = '\xe9t\xe8'\n", "x = '\ufffdt\ufffd'", "y = '\ufffdt\ufffd'", b"y = '\xe9t\xe8'\n"),
        (b"\xe9\xe8 = 1\n", "\ufffd\ufffd = 1", "\ufffd\ufffd = 2", b"\xe9\xe8 = 2\n"),
        (b"\xe9\xe8 = 1\n", "\ufffd = 1", "e = 1", b"e = 1\n"),
        (b"\tcaf\xe9 1\n", "  caf\ufffd 1", "  caf\ufffd 2", b"\tcaf\xe9 2\n"),
        (b"caf\xe9\n", "caf\ufffd", "cafe", b"cafe\n"),
        (b"mark = 0\n", "0", "'\ufffd'", "mark = '\ufffd'\n".encode()),
    ],
)
def test_a_byte_that_was_shown_as_a_replacement_mark_is_put_back(before, old, new, after):
    assert edit(before, old, new).content == after


def test_an_edit_is_refused_if_it_is_unclear_which_byte_a_mark_stands_for():
    assert "not UTF-8" in refusal(b"a\xe9b\xe8\n", "a\ufffdb\ufffd", "c\ufffd")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (MAKEFILE, "    cc a.c", "    cc b.c\n    ls", b"all:\n\tcc b.c\n\tls\n\tstrip a\n"),
        (MAKEFILE, "all:\n  cc a.c\n", "all: x\n  cc\n", b"all: x\n\tcc\n\tstrip a\n"),
        (MAKEFILE, "  strip a\n", "  strip a\n\nx:\n  rm a\n", MAKEFILE + b"\nx:\n\trm a\n"),
        (b"  if a:\r\n    b\r\n", "if a:\n  b", "if a:\n  c", b"  if a:\r\n    c\r\n"),
        (b"\ta  \n \n\tb\n", "  a\n\n  b", "  a\n\n  c", b"\ta  \n \n\tc\n"),
    ],
)
def test_a_match_apart_from_indentation_keeps_the_files_own(before, old, new, after):
    edited = edit(before, old, new)
    assert (edited.content, edited.exact) == (after, False)


@pytest.mark.parametrize(
    ("before", "old", "new", "real"),
    [
        (MAKEFILE, "  cc a.c", "  cc a.c\n    deeper", "2: \tcc a.c"),
        (b"if a:\n    b\n", "if a:\nb", "if a:\nc", "2:     b"),
        (b"    a\n    b\n", "  a\n  b", "  a\nb", "2:     b"),
    ],
)
def test_indentation_that_cannot_be_worked_out_shows_the_real_lines(before, old, new, real):
    assert real in refusal(before, old, new)


def test_several_matches_are_refused_with_their_lines():
    assert "2 times, at lines 1, 3" in refusal(b"x\ny\nx\n", "x")
    assert "2 times" in refusal(b"aaa", "aa")
    assert "2 times, at lines 1, 2" in refusal(b"\tx\n\t\tx\n", "  x")


def test_millions_of_matches_are_not_all_counted():
    assert "over 1,000 times, at lines 1, 2" in refusal(b"a\n" * 2_000_000, "a")


def test_a_miss_shows_the_nearest_lines():
    content = b"import os\n\ndef total(items):\n    return sum(items)\n"
    assert "3: def total(items):" in refusal(content, "def total(item):")
    assert "No line" in refusal(b"", "anything")


def test_an_edit_that_changes_nothing_is_refused():
    assert "the same" in refusal(b"a\r\n", "a\n", "a\r\n")


LINE = st.lists(st.sampled_from([b"a", b" ", b"\t", b"\\", b".*", b"\xe9", "ü".encode()])).map(
    b"".join
)


@given(
    lines=st.lists(st.tuples(LINE, st.sampled_from([b"\n", b"\r\n"])), min_size=1, max_size=8),
    bom=st.sampled_from([b"", BOM]),
    data=st.data(),
)
def test_editing_one_line_keeps_every_other_byte_however_much_is_quoted(lines, bom, data):
    real = [b"%s<%d>%s" % (text, number, end) for number, (text, end) in enumerate(lines)]
    target = data.draw(st.integers(0, len(real) - 1))
    first = data.draw(st.integers(0, target))
    last = data.draw(st.integers(target, len(real) - 1))
    old = b"".join(real[first : last + 1]).decode(errors="replace").replace("\r\n", "\n")
    content = bom + b"".join(real)

    edited = edit(content, old, old.replace(f"<{target}>", "changed"))

    assert edited.content == content.replace(b"<%d>" % target, b"changed")
    assert edited.lines == [first + 1]


@pytest.mark.parametrize(
    ("before", "old", "new", "after", "lines"),
    [
        (b"a a\r\nb\na\n", "a", "x\ny", b"x\r\ny x\r\ny\r\nb\nx\ny\n", [1, 2, 5]),
        (b"aaa", "aa", "aaaa", b"aaaaa", [1]),
        (b"\tf(1)\n\t\tf(1)\n", "  f(1)", "  g(1)", b"\tg(1)\n\t\tg(1)\n", [1, 2]),
    ],
)
def test_every_match_is_replaced_on_request(before, old, new, after, lines):
    edited = edit(before, old, new, every=True)
    assert (edited.content, edited.lines) == (after, lines)


def test_more_matches_than_are_counted_are_not_replaced_in_part():
    with pytest.raises(BadInput, match=r"over 1,000 times.*use bash"):
        edit(b"a\n" * 1_001, "a", "b", every=True)
