"""The embedded service's standby takes a dead worker's place, unless its code is out of date."""

import sysconfig
from pathlib import Path

import psutil
import pytest

from nightcrew.host.home import Home
from nightcrew.service.embedded.record import read_record
from tests.support.cli import wait_for
from tests.support.installs import Install
from tests.support.processes import HeldReply, alive, kill, processes_in, wait_until_gone
from tests.support.service import Service


def standby_of(cli, but=None):
    def recorded():
        standby = read_record(Home(cli.home)).standby
        return standby and standby.alive and (found := psutil.Process(standby.pid)) != but and found

    return wait_for(recorded, seconds=120)


def has_imported_openai(process):
    """Of the worker's libraries, only a provider's SDK loads `jiter`."""
    return any("/jiter/" in mapped.path for mapped in process.memory_maps())


@pytest.mark.slow
@pytest.mark.linux
def test_it_imports_the_provider_takes_over_with_the_keys_and_dies_with_its_supervisor(
    own_scenario, model
):
    cli, reply = own_scenario.cli, HeldReply(model, turn=1)
    first, standby = Service(cli), standby_of(cli)
    assert not has_imported_openai(first.worker)
    own_scenario.start(env={"MY_KEY": "sk-later"}, model=model.settings(api_key_env="MY_KEY"))
    reply.reached()
    wait_for(lambda: has_imported_openai(standby), seconds=120)
    assert (standby.num_threads(), standby.net_connections("all")) == (1, [])
    assert not [file for file in standby.open_files() if "journal" in Path(file.path).name]

    kill(first.worker)
    reply.release()
    own_scenario.wait()

    assert Service(cli).worker == standby
    assert [request.turn for request in model.of("coder")] == [0, 1, 1]
    assert {request.headers["authorization"] for request in model.requests} == {"Bearer sk-later"}
    next_standby = standby_of(cli, but=standby)
    kill(first.supervisor)
    wait_until_gone([next_standby])


@pytest.mark.slow
def test_a_dead_one_is_replaced_or_done_without_and_down_ends_it(own_scenario):
    cli = own_scenario.cli
    service = Service(cli)

    kill(dead := standby_of(cli))
    second = standby_of(cli, but=dead)
    assert Service(cli).processes == service.processes
    kill(second, service.worker)
    own_scenario.run()

    last = standby_of(cli, but=second)
    cli("down")
    assert not alive(last) and not processes_in(cli.home)


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["code", "library"])
def test_one_that_began_before_the_install_changed_never_works(own_cli, tmp_path, changed):
    install = Install(tmp_path / "install", own_cli)
    install("up")
    service, stale = Service(own_cli), standby_of(own_cli)

    if changed == "code":  # It stays the same build, or an upgrade would end the standby anyway.
        install.append("worker.py", "# Halfway.")
        install.replace("worker.py", "\n# Halfway.\n", "")
    else:
        libraries = sysconfig.get_path("purelib", "venv", {"base": str(tmp_path / "install")})
        Path(libraries, "library-2.0.dist-info").mkdir()
    kill(service.worker)

    now = Service(own_cli)
    assert now.supervisor == service.supervisor
    assert now.worker != stale and not alive(stale)
