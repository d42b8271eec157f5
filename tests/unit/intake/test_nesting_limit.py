"""A TOML or JSON file that is nested too deeply is refused, with the limit."""

import json

import pytest

from nightcrew.core.errors import BadInput
from nightcrew.eval.file import read_eval_file
from nightcrew.intake.backlog.task_files import read_listing
from nightcrew.intake.documents import parse
from nightcrew.intake.settings_file import from_file


def dotted(parts, part="a", dot="."):
    return dot.join([part] * parts)


DEEP = {
    "key.toml": f"{dotted(3_000)} = 1",
    "longest-key.toml": f"{dotted(400_000)} = 1",
    "table.toml": f"[{dotted(3_000)}]",
    "quoted.toml": f"[[{dotted(3_000, json.dumps('a#b'), ' . ')}]]",
    "inline-key.toml": f"a = {{ b = '''it's''', {dotted(3_000)} = 1 }}",
    "table-and-key.toml": f"[{dotted(20)}]\n{dotted(20)} = 1",
    "inline-tables.toml": "a = " + "{a = " * 200 + "1" + "}" * 200,
    "arrays.toml": "a = " + "[" * 5_000 + "]" * 5_000,
    "objects.json": '{"a":' * 600 + "1" + "}" * 600,
    "arrays.json": "[" * 100_000 + "]" * 100_000,
}


@pytest.mark.parametrize("name", DEEP)
@pytest.mark.parametrize("read", [from_file, read_listing, read_eval_file])
def test_each_reader_names_the_limit(tmp_path, read, name):
    (tmp_path / name).write_text(DEEP[name])

    with pytest.raises(BadInput, match=f"{name}.* is nested past the limit of 32 levels"):
        read(tmp_path / name)


def test_the_limit_is_exact_and_a_key_has_its_line():
    nested = '{"a":' * 32 + "1" + "}" * 32

    assert parse(f"{dotted(32)} = 1", "a.toml") == parse(nested, "a.json")
    with pytest.raises(BadInput, match="the key on line 2 is nested past"):
        parse(f"b = 1\n{dotted(33)} = 1", "a.toml")
    with pytest.raises(BadInput, match="nested past"):
        parse(f"[{nested}]", "a.json")


@pytest.mark.parametrize("quoted", ['"\\" {}"', "'{}'", '"""\n"" {}\n"""', "'''\n' {}\n'''"])
def test_dots_in_strings_and_comments_do_not_count(quoted):
    dots = dotted(100)

    assert dots in parse(f"# {dots}\nbrief = {quoted.format(dots)}", "a.toml")["brief"]
