"""No secret reaches the model or the journal."""

import random
import string
from contextlib import closing

import pytest
from sqlalchemy import select

from nightcrew.core.redaction import Secrets
from nightcrew.journal.db import schema
from nightcrew.journal.store import Journal
from tests.support.model_server import SUBMIT, Say, plays


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


GITHUB = "ghp_" + noise(36)


def stored(cli):
    with closing(Journal(cli.home / "journal.db")) as journal, journal.read() as connection:
        return [journal.blob(id) for id in connection.scalars(select(schema.blobs.c.id))]


@pytest.mark.linux
def test_a_run_sees_no_secret_and_still_edits_round_a_fixture(scenario, repo, model):
    copied, index = "c0pied-" + noise(20), "1ndex-" + noise(21)
    repo.commit({"a.py": f'TOKEN = "{GITHUB}"\n', "b.py": f"{'#' * 1990} {GITHUB}\n"})
    steps = "".join(f"    step({n})\n" for n in range(200))
    repo.commit({"AGENTS.md": f"Use {GITHUB}\n", "c.py": f"def {'f' * 90}(t={GITHUB}):\n{steps}"})
    (repo.path / ".env.test").write_text(f"APP_SECRET={copied}\n")
    marker = Secrets().redact(GITHUB)
    calls = [
        ("bash", {"command": "for i in $(seq 2000); do cat .env.test; done"}),
        (
            "bash",
            {"command": "grep -c redacted:APP_SECRET /outputs/*; grep --color=always 0p .env*"},
        ),
        ("run_tests", {}),
        *(("read_file", {"path": path}) for path in (".env.test", "a.py", "b.py")),
        ("edit_file", {"path": "a.py", "old": f'N = "{marker}"', "new": f'N = b"{marker}"'}),
        ("edit_file", {"path": "c.py", "old": "step(100)", "new": "pass"}),
        ("write_file", {"path": "b.py", "content": f"# {marker}\n"}),
    ]
    model.respond = plays(Say(calls), SUBMIT)
    sandbox = {"copy_files": [".env.test"], "setup_secrets": ["INDEX_TOKEN"]}
    setup = 'test -n "$INDEX_TOKEN" && grep -q APP .env.test'
    scenario.run(setup=setup, test="cat .env.test", sandbox=sandbox, env={"INDEX_TOKEN": index})

    results = model.of("coder")[1].results
    assert results[1] == "2000\nAPP_SECRET=[redacted:APP_SECRET]"
    assert results[4] == f'TOKEN = "{marker}"'
    assert not any(GITHUB[:8].encode() in request.body for request in model.requests)
    assert scenario.delivered("a.py") == f'TOKEN = b"{GITHUB}"\n'
    assert scenario.delivered("b.py") == f"# {GITHUB}\n"
    assert ".env.test" not in repo.files(scenario.branch())

    scenario.id += "-failing"
    scenario.run(code=1, setup="echo denied: $INDEX_TOKEN; exit 1", env={"INDEX_TOKEN": index})
    assert "denied: [redacted:INDEX_TOKEN]" in str(scenario.status())
    seen = b"".join([*stored(scenario.cli), *(request.text.encode() for request in model.requests)])
    assert b"[redacted:APP_SECRET]" in b"".join(stored(scenario.cli))
    for secret in (copied, index):
        assert secret[:8].encode() not in seen
        assert secret[-8:].encode() not in seen
