"""A repository's map, and its guides with their imports."""

import pytest

from nightcrew.core.repository.guides import GUIDE_BYTES, fitting, governing, load_guides
from nightcrew.core.repository.map import repository_map


def guides(files):
    return load_guides(files, lambda paths: {p: files[p] for p in paths if p in files})


@pytest.mark.parametrize(
    ("text", "imported"),
    [
        ("@b.md", True),
        ("- Read (@./b.md), first.", True),
        ("See **@../pkg/b.md#style**.", True),
        ("Not `@b.md`, nor ``@b.md``", False),
        ("```\n@b.md\n```", False),
        ("Write to me@b.md", False),
        ("@/pkg/b.md @~/b.md @../../pkg/b.md", False),
    ],
)
def test_an_import_is_a_path_in_prose_that_stays_inside(text, imported):
    assert (
        "RULE" in guides({"pkg/CLAUDE.md": text, "pkg/b.md": "RULE"})["pkg/CLAUDE.md"]
    ) == imported


def test_imports_come_once_and_only_five_deep():
    files = {f"{n}.md": f"rule{n} @{n + 1}.md @1.md @AGENTS.md" for n in range(1, 9)}
    whole = guides(files | {"AGENTS.md": "top @1.md"})["AGENTS.md"]
    assert [whole.count(word) for word in ("top", "rule1", "rule5", "rule6")] == [1, 1, 1, 0]


def test_an_import_that_does_not_fit_is_named_and_the_next_still_comes():
    files = {"AGENTS.md": "@big.md @small.md", "big.md": "é" * 30_000, "small.md": "RULE"}
    whole = guides(files)["AGENTS.md"]
    assert "big.md is too long" in whole and "RULE" in whole and len(whole.encode()) < GUIDE_BYTES


def test_agents_md_wins_in_its_folder_unless_it_is_empty():
    files = {"AGENTS.md": "a", "CLAUDE.md": "b", "x/AGENTS.md": "\n", "x/CLAUDE.md": "c"}
    assert guides(files) == {"AGENTS.md": "a", "x/CLAUDE.md": "c"}


def test_the_nearest_guide_is_the_last_to_be_left_out():
    texts = {"a/b/AGENTS.md": "near" * 500, "a/AGENTS.md": "far" * 500, "ab/AGENTS.md": "other"}
    paths = governing(texts, ["a/b/c/d.py"])
    assert fitting(texts, paths, 2_500) == {"a/AGENTS.md": "", "a/b/AGENTS.md": "near" * 500}


def test_a_map_of_a_hundred_files_names_every_source_file():
    sources = [f"src/shop/{area}/{area}_{n}.py" for area in ("cart", "tax") for n in range(30)]
    shown = repository_map([*sources, *(f"docs/page_{n}.md" for n in range(39)), "pyproject.toml"])
    assert all(path.rpartition("/")[2] in shown for path in sources)
    assert "./: docs/(39) pyproject.toml" in shown and len(shown) < 2_000


def test_a_map_of_fifty_thousand_files_shows_where_the_code_is():
    services = [
        f"services/s{s}/src/m{m}/f{f}.go" for s in range(40) for m in range(5) for f in range(50)
    ]
    vendored = [f"vendor/v{v}/f{f}.go" for v in range(400) for f in range(100)]
    shown = repository_map([*services, *vendored, "go.mod", "web/app.ts"])
    assert all(f"s{s}/src/" in shown for s in range(40)) and "m4/(50)" in shown
    assert "go.mod vendor/(40000)" in shown and "web/" in shown and len(shown) < 4_200


def test_an_odd_name_stays_on_its_line():
    assert repository_map(["a b.py", "x\ny/z"]).endswith('\n./: "a b.py"\n"x y/": z')


def test_the_project_comes_first_in_a_monorepo():
    others = [f"pkgs/p{p}/f{f}.py" for p in range(500) for f in range(5)]
    assert "pkgs/web/: app.py" in repository_map([*others, "pkgs/web/app.py"], "pkgs/web")
