import json

import pytest

from nightcrew.core.errors import BadInput
from nightcrew.core.limits.operator import WorkerLimits, in_forge
from nightcrew.core.settings import Settings
from nightcrew.core.validation import validate
from nightcrew.intake.forge_checks import with_repository
from nightcrew.intake.settings_file import LoadedSettings, differences, from_input

LEAST = {"test": "true", "model": {"name": "anthropic:claude-sonnet-4-6"}}
GITHUB = "https://api.github.com"
STORED = {"api_url": GITHUB, "repository": "a/b", "remote": "origin", "token_env": "GITHUB_TOKEN"}


def written(**more):
    """By way of the workflow's input, which must leave open what the file leaves open."""
    given = LoadedSettings(validate(Settings, LEAST | more, "settings"), None).json
    return Settings.model_validate_json(given)


def filled(address, **more):
    return with_repository(written(repo=address, **more), {})


@pytest.mark.parametrize(
    ("address", "table", "found"),
    [
        ("git@github.com:a/b.git", {}, f"github {GITHUB} a/b"),
        ("ssh://git@altssh.gitlab.com:443/a/b/c", {}, "gitlab https://gitlab.com/api/v4 a/b/c"),
        ("git@codeberg.org:a.b/c.git", {}, "gitea https://codeberg.org/api/v1 a.b/c"),
        ("https://gitlab.x.test:8443/a/b", {}, "gitlab https://gitlab.x.test:8443/api/v4 a/b"),
        ("ssh://git@x.test:2222/a/b.git", {"kind": "forgejo"}, "gitea https://x.test/api/v1 a/b"),
        ("https://x.test/git/a/b", {"kind": "gitea"}, "gitea https://x.test/git/api/v1 a/b"),
        ("x.test:a/b", {"api_url": "https://x.test/api/v4"}, "gitlab https://x.test/api/v4 a/b"),
        ("git@work:a/b", {"kind": "github", "repository": "a/b"}, f"github {GITHUB} a/b"),
    ],
)
def test_the_remote_tells_the_forge(address, table, found):
    forge = filled(address, forge=table).forge

    assert f"{forge.kind} {forge.api_url} {forge.repository}" == found
    assert forge.token_env == f"{forge.kind.upper()}_TOKEN"


@pytest.mark.parametrize(
    ("address", "tables", "said"),
    [
        ("https://x.test/a/b", {}, "Set `forge.kind`"),
        ("https://github.x.test/a/b", {"forge": {"repository": "a/b"}}, "Set `forge.kind`"),
        ("https://x.test/a/b", {"forge": {"api_url": "https://x.test/api"}}, "Set `forge.kind`"),
        ("https://x.test/a/b", {"forge": {"kind": "github"}}, f"no repository of {GITHUB}"),
        ("https://gitlab.com/a/b", {"github": {}}, f"no repository of {GITHUB}"),
        ("https://github.com/a/b", {"forge": {"kind": "gitea"}}, "Set `forge.api_url`"),
        ("git@gitlab.com-work:a/b", {}, "Set `forge.api_url`"),
        ("http://gitea.x.test/a/b", {}, "in the clear"),
        ("https://github.com/a/b", {"forge": {"repository": "a/b/c"}}, "not OWNER/NAME on GitHub"),
        ("https://github.com/a/b", {"forge": {}, "github": {}}, "keep one"),
        ("https://github.com/a/b", {"github": {"kind": "gitea"}}, "belongs in"),
        ("https://github.com/a/b", {"github": {"remot": "x"}}, "`github.remot`.*`remote`"),
        ("https://github.com/a/b", {"forge": {"kind": "svn"}}, "`forge.kind`"),
    ],
)
def test_what_cannot_be_told_is_not_guessed(address, tables, said):
    with pytest.raises(BadInput, match=said):
        filled(address, **tables)


@pytest.mark.parametrize("tables", [{}, {"github": {}}, {"forge": {"kind": "github"}}])
def test_github_is_stored_as_earlier_releases_stored_it(tables):
    address = "https://github.com/a/b"
    settings, earlier = filled(address, **tables), written(repo=address, github=STORED)
    stored = json.loads(settings.model_dump_json())

    assert stored["github"] == STORED and "forge" not in stored
    assert differences(earlier, settings) == []
    assert differences(written(repo=address), written(repo=address, **tables)) == []


def test_another_forge_is_stored_whole():
    settings = filled("https://codeberg.org/a/b", forge={"token_env": "MINE"})
    stored = Settings.model_validate_json(settings.model_dump_json())

    assert stored.forge == settings.forge and stored.forge.token_env == "MINE"


def test_the_inputs_table_replaces_the_files_under_either_name(tmp_path):
    model = LEAST["model"]["name"]
    file = f'test = "true"\nmodel.name = "{model}"\nforge.kind = "gitea"\n'
    (tmp_path / "nightcrew.toml").write_text(file)

    loaded = from_input({"repo": str(tmp_path), "github": {}}, None, {})

    assert loaded.settings.forge.kind == "github"


@pytest.mark.parametrize(
    ("allowed", "refused"),
    [
        ({"forge_repositories": ["Top/group", "me/app"]}, []),
        ({"forge_repositories": ["top/*"]}, ["me/app"]),
        ({"forge_repositories": ["top/gr", "me"]}, ["top/group/app"]),
        ({"github_repositories": ["top", "me"]}, ["top/group/app", "me/app"]),
    ],
)
def test_an_operator_allows_the_repository_and_its_fork(allowed, refused):
    api = "https://x.test/api/v4"
    endpoints = [{"url": api, "keys": ["GITLAB_TOKEN"]}]
    limits = WorkerLimits(repositories=["*"], endpoints=endpoints, **allowed)
    settings = written(forge={"api_url": api, "repository": "top/group/app", "fork": "me/app"})

    assert [breach.split()[0] for breach in in_forge(limits, settings)] == refused
