"""What a command takes of the machine, and how many such it holds."""

import pytest

from nightcrew.core.limits.demand import Demand, Spare
from nightcrew.core.sizes import GB, MB
from nightcrew.host.platform import usable_cores
from tests.support.workspaces import TaskFiles


@pytest.mark.parametrize(
    ("demand", "cores", "most"),
    [
        (Demand(60, 1), 0, 8),
        (Demand(60, 12), 0, 2),
        (Demand(60, 60), 0, 0),
        (Demand(60, 60), 1.9, 2),
        (Demand(60, 25), 2, 2),
        (Demand(60, 115), 2, 1),
        (Demand(60, 230), 16, 4),
        (Demand(60, 1, memory=2 * GB), 16, 2),
        (Demand(60, 1, disk=20 * GB), 16, 1),
    ],
)
def test_as_many_fit_as_the_scarcest_thing_allows(demand, cores, most):
    spare = Spare(cores, {"memory": 8 * GB, "processes": 1000, "disk": 50 * GB})
    assert max(n for n in range(9) if spare.holds([demand] * n)) == most


@pytest.mark.parametrize(
    "files",
    [
        {"slice/unit/cpu.max": "max 100000", "slice/cpu.max": "50000 100000"},
        {
            "cpu,cpuacct/box/cpu.cfs_quota_us": "50000",
            "cpu,cpuacct/box/cpu.cfs_period_us": "100000",
            "cpu,cpuacct/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_a_containers_quota_bounds_the_cores(tmp_path, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": "4:cpu,cpuacct:/box\n0::/slice/unit"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == 0.5


def test_what_a_daemon_takes_is_counted(repo):
    daemon = (
        f"import time\nx = b'x' * {64 * MB}\nwhile time.process_time() < 0.3: pass\n"
        "time.sleep(2); open('done', 'w'); time.sleep(60)"
    )
    command = f'(setsid python3 -Ic "{daemon}" &); until [ -e done ]; do sleep 0.5; done'
    demand = TaskFiles(repo).attempt(command).demand
    assert demand.cpu_seconds >= 0.28 and demand.memory > 64 * MB and demand.disk > 0
