"""What `init` and `run` read, pin and refuse."""

import pytest

from nightcrew.intake.settings_file import from_file
from tests.support.approvals import coders, statuses
from tests.support.model_server import SUBMIT, bash, call, plays


@pytest.mark.slow
def test_a_run_keeps_to_its_backlog_file_and_a_reload_takes_up_edits(scenario, model, tmp_path):
    todo, work = tmp_path / "TODO.md", coders()
    hesitate = plays(call("give_up", reason="It is vague."), bash("echo > clear.txt"), SUBMIT)
    model.respond = lambda request: (hesitate if request.brief == "vague" else work)(request)
    run = ("run", "--config", scenario.configure(), "--id", scenario.id)

    def refusal(*args):
        return " ".join(scenario.cli(*args, code=2).stderr.split())

    todo.write_text("- [ ] first\n- [ ] vague (after: first)\n")
    assert f"Did you mean --tasks {todo}?" in refusal(*run, todo)
    assert "vague (after first): vague" in scenario.cli(*run, "--tasks", todo, code=1).stderr
    todo.write_text("- [x] first\n- [ ] vague (after: first)\n")
    assert "Continuing" in scenario.cli(*run, code=1).stderr
    assert f"with the tasks of --tasks {todo}" in refusal(*run, "--issue", 3)

    retry = ("retry", scenario.id, "vague", "--reload-config")
    todo.write_text("- [x] first\n- [ ] clear (after: first)\n- [ ] third\n")
    assert "give it the id `vague`" in refusal(*retry)
    todo.write_text("- [x] first\n- [ ] clear (id: vague, after: first)\n- [ ] third\n")
    assert '"vague" -> "clear"' in refusal(*run, "--tasks", todo)
    scenario.cli(*retry)

    status = scenario.cli.json(*run, "--tasks", todo)
    assert statuses(status) == {"first": "done", "vague": "done", "third": "done"}
    assert scenario.delivered("first.txt", "vague") == "first\n"


def test_init_says_what_comes_next_and_overwrites_only_when_told(cli, repo):
    repo.commit({"go.mod": ""})
    (file := repo.path / "nightcrew.toml").write_text("# Mine")

    assert "--force" in cli("init", cwd=repo.path, code=2).stderr
    assert file.read_text() == "# Mine"

    said = cli("init", "--force", cwd=repo.path).stdout
    assert from_file(file).settings.test == "go test ./..."
    assert said.index("export ANTHROPIC_API_KEY") < said.index("  nightcrew doctor")


def test_run_refuses_before_it_records_or_spends_anything(scenario):
    config = scenario.configure(test="pytset")

    said = scenario.cli("run", "--config", config, "--id", scenario.id, code=2).stderr

    assert "`pytset`, which is not on PATH" in said
    with scenario.cli.journal() as journal:
        assert journal.find(scenario.id) is None


def test_bad_settings_exit_2_before_anything_starts(own_scenario, model):
    config = own_scenario.configure(limits={"concurency": 1})

    done = own_scenario.cli("run", "--config", config, code=2)

    assert f"{config}: unknown key `limits.concurency`. Did you mean `concurrency`?" in done.stderr
    assert (done.stdout, own_scenario.cli.json("status"), model.requests) == ("", [], [])
