"""What configures a check, what is new in its output, and what a hook lacks."""

import json

import pytest

from nightcrew.core.errors import BadInput
from nightcrew.core.house_rules.configuration import CheckConfiguration, with_base_settings
from nightcrew.core.house_rules.output import lack_in, new_findings
from nightcrew.core.settings import Settings
from nightcrew.core.test_integrity.tampering import Edit
from nightcrew.core.validation import validate


def package(lint="eslint . && sh tools/more.sh", **more):
    return json.dumps({"scripts": {"lint": lint, "start": "node ."}} | more)


PYPROJECT = '[project]\ndependencies = []\n[tool.ruff.lint]\nselect = ["E", "F"]\n'
MAKEFILE = "SRC = a.c\nlint: style\nstyle:\n\t@prettier --check .\nall:\n\tcc $(SRC)\n"
BASE = {
    "package.json": package(),
    "pyproject.toml": PYPROJECT,
    "Makefile": MAKEFILE,
    "Cargo.toml": "[package]\n",
    "tools/more.sh": "set -e\npython3 tools/rules.py app.py\n",
    "tools/rules.py": "check()\n",
    "app.py": "",
    ".pre-commit-config.yaml": "repos:\n- hooks:\n  - id: ruff-format\n",
}
COMMANDS = ["pre-commit run --all-files", "npm run lint", "make lint", "cargo clippy"]


@pytest.mark.parametrize(
    ("path", "after", "counts"),
    [
        (".pre-commit-config.yaml", "repos: []\n", True),
        ("pyproject.toml", PYPROJECT.replace(', "F"', ""), True),
        ("src/ruff.toml", "exclude = ['*']\n", True),
        (".eslintignore", "src\n", True),
        ("eslint.config.mjs", "export default []\n", True),
        (".prettierignore", "*\n", True),
        ("package.json", package(eslintIgnore=["src"]), True),
        ("package.json", package("true"), True),
        ("tools/more.sh", None, True),
        ("tools/rules.py", "pass\n", True),
        ("Makefile", MAKEFILE.replace("@prettier", "-prettier"), True),
        ("Cargo.toml", '[package]\n[lints.clippy]\nall = "allow"\n', True),
        (".clippy.toml", "too-many-arguments-threshold = 99\n", True),
        ("pyproject.toml", PYPROJECT.replace("[]", '["ruff"]') + "[tool.other]\n", False),
        ("package.json", package(devDependencies={"eslint": "9"}), False),
        ("Makefile", MAKEFILE.replace("a.c", "a.c b.c"), False),
        ("tools/more.sh", "# Why\n" + BASE["tools/more.sh"], False),
        ("setup.cfg", "[metadata]\nname = a\n", False),
        (".gitignore", "build\n", False),
        ("src/eslint.js", "code\n", False),
        ("app.py", "code\n", False),
    ],
)
def test_an_edit_counts_if_the_commands_lead_to_it(path, after, counts):
    configuration = CheckConfiguration(
        COMMANDS, "", lambda paths: {p: BASE[p] for p in paths if p in BASE}
    )
    edits = [Edit(path, BASE.get(path), after)] * configuration.may_hold(path)

    assert len(list(configuration.changes(edits))) == counts


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("python3 -B -m tools.lint", "tools/lint.py"),
        ("cd tools && sh lint.sh", "tools/lint.sh"),
        ("! git grep -f tools/rules.yaml -- '*.txt'", "tools/rules.yaml"),
    ],
)
def test_a_module_a_folder_and_an_option_lead_to_files_too(command, path):
    configuration = CheckConfiguration(
        [command], "", lambda paths: {path: "a"} if path in paths else {}
    )

    assert configuration.may_hold(path) and not configuration.may_hold("tools/other.py")


def test_source_files_are_never_put_back():
    configuration = CheckConfiguration(["mypy app.py"], "", lambda paths: {})
    paths = ["app.py", "src/app.py", "src/data.json", "package-lock.json", "pylintrc", "a/.rules"]

    assert list(filter(configuration.may_hold, paths)) == ["pylintrc", "a/.rules"]


def test_a_manifest_is_put_back_but_for_what_it_installs():
    adds = PYPROJECT.replace("[]", '["rich"]')
    both = with_base_settings(Edit("pyproject.toml", PYPROJECT, adds.replace(', "F"', "")))

    assert '"rich"' in both and '"F"' in both
    assert with_base_settings(Edit("pyproject.toml", PYPROJECT, adds)) == adds


RUFF = (
    "F401 `os` imported but unused\n --> app.py:1:8\n  |\n1 | import os\n2 | x = 1\nFound 1 error."
)
ESLINT = "/workspace/a.js\n  3:1  error  'x' is not defined  no-undef\n\n✖ 1 problem (1 error)"


@pytest.mark.parametrize(
    ("base", "now", "new"),
    [
        (RUFF, RUFF.replace(":1:", ":12:").replace("x = 1", "open('app.py')"), []),
        (RUFF, RUFF.replace("`os`", "`re`"), ["F401 `re` imported but unused --> app.py:1:8"]),
        (RUFF + "\n" + RUFF.replace("1 error", "2 errors"), RUFF, []),
        (
            ESLINT,
            ESLINT + "\n  9:1  error  'x' is not defined  no-undef",
            ["9:1  error  'x' is not defined  no-undef"],
        ),
        ("a....Failed\nb....Passed", "a....Failed\nb....Failed", ["b....Failed"]),
        ("a....Failed\nb....Skipped", "a....Failed\nb....Passed", []),
        ("a.js 5ms\nbroken", "a.js 7ms\napp.py 2ms\nbroken", []),
        ("Would reformat: v1.py", "Would reformat: v2.py", ["Would reformat: v2.py"]),
    ],
)
def test_only_a_finding_that_the_base_lacks_is_new(base, now, new):
    assert new_findings(now, base, ["src/app.py", "a.js", "v1.py", "v2.py"]) == new


@pytest.mark.parametrize(
    ("output", "lacks"),
    [
        ("`pre-commit` not found.  Did you forget to activate your virtualenv?", True),
        ("Error: Cannot find module '@commitlint/config-conventional'", True),
        ("Ticket number not found", False),
        ("Bad subject: Fix No module named x", False),
    ],
)
def test_a_refusal_is_told_from_a_hook_that_cannot_run(output, lacks):
    assert bool(lack_in(output, "Fix No module named x\n")) == lacks


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ({"commit": {"author": "ada@example.com"}}, "`commit.author`: must be a name and an"),
        ({"commit": {"author": "A <a@b> <c@d>"}}, "`commit.author`: must be a name and an"),
        ({"commit": {"sign": "yes"}}, "`commit.sign`"),
        ({"check": ["ruff", " "]}, r"`check\[1\]`: must not be empty"),
        ({"check": 1}, "`check`: must be a list"),
    ],
)
def test_a_bad_setting_is_named(written, said):
    with pytest.raises(BadInput, match=said):
        validate(Settings, {"test": "true", "model": {"name": "openai:m"}} | written, "file")
