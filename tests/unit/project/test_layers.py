"""Each layer of the tests uses only what its name promises."""

import ast

import pytest

from tests.support.paths import ROOT

TEMPORAL = {"tests.support.service", "tests.support.fleet", "temporalio.worker"}
BANNED = {
    "unit": {*TEMPORAL, "tests.support.inline", "workflows", "activities"},
    "activities": TEMPORAL,
    "e2e": {"tests.support.inline"},
}


def imports(folder):
    """Each file, with each module that it imports and the packages around that."""
    for path in (ROOT / "tests" / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
                for alias in node.names:
                    parts = start + alias.name.split(".")
                    yield from ((path.name, ".".join(parts[: n + 1])) for n in range(len(parts)))


@pytest.mark.parametrize("layer", BANNED)
def test_a_layer_imports_nothing_from_outside_it(layer):
    assert [found for found in imports(layer) if found[1] in BANNED[layer]] == []


def test_tests_share_code_only_through_support():
    layers = {f"tests.{layer}" for layer in BANNED}

    assert [found for found in imports(".") if found[1] in layers] == []


@pytest.mark.parametrize("name", ["cli", "own_cli"])
def test_a_unit_test_has_no_fixture_that_works_a_run(request, name):
    with pytest.raises(pytest.FixtureLookupError):
        request.getfixturevalue(name)
