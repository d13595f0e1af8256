from types import SimpleNamespace

import pytest

from longtalk_server.decode import cores


@pytest.mark.parametrize(
    ("fixed", "quota", "expected"),
    [(0, "max", [4, 4, 3, 1, 4]), (0, 200, [2, 2, 2, 1, 2]), (3, "max", [3] * 5)],
)
def test_threads_follow_the_free_cores(monkeypatch, tmp_path, fixed, quota, expected):
    machine = SimpleNamespace(now_s=0.0, own_s=0.0, all_s=0.0)
    (tmp_path / "cpu.max").write_text(f"{quota} 100")
    monkeypatch.setattr(cores, "_CGROUP_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(cores, "os", SimpleNamespace(cpu_count=lambda: 4))
    clocks = SimpleNamespace(monotonic=lambda: machine.now_s, process_time=lambda: machine.own_s)
    monkeypatch.setattr(cores, "time", clocks)
    monkeypatch.setattr(cores.psutil, "cpu_count", lambda logical: 4)
    monkeypatch.setattr(
        cores.psutil, "cpu_times", lambda percpu: [SimpleNamespace(user=machine.all_s / 4, system=0)] * 4
    )

    budget, chosen = cores.ThreadBudget(fixed), []
    for own_cores, other_cores in [(4, 0), (3.7, 0.3), (3.2, 0.8), (0.2, 3.8), (1, 0)]:
        machine.now_s += 1
        machine.own_s += own_cores
        machine.all_s += own_cores + other_cores
        chosen.append(budget.threads())
    assert chosen == expected
