"""No GPU is needed: a script plays nvidia-smi, and torch is told what it would find."""

import os

import pytest
import torch

from longtalk_server.decode.model.language_model import check_device, choose_device
from longtalk_server.errors import SetupError


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def set_up(driver, cuda, *, works=False):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{f'echo {driver}' if driver else 'exit 9'}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: works)
        # It asks the driver's management library, which counts a GPU that CUDA refuses.
        monkeypatch.setattr(torch.cuda, "device_count", lambda: int(bool(driver and cuda)))

    return set_up


@pytest.mark.parametrize(
    ("driver", "cuda", "cause"),
    [
        (
            "570.86.15",
            "13.0",
            "driver is 570.86.15, and torch is built for CUDA 13.0, which needs driver 580",
        ),
        ("", "13.0", "No NVIDIA driver answers"),
        ("580.65.06", None, "built without CUDA"),
        ("580.65.06", "13.0", "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_cuda_fails_with_the_cause_and_auto_warns_of_it(machine, driver, cuda, cause):
    machine(driver, cuda)
    with pytest.raises(SetupError, match=cause):
        choose_device("cuda")
    assert choose_device("auto").type == "cpu"
    assert cause in check_device("auto") if driver else check_device("auto") == ""
    assert check_device("cpu") == ""


def test_a_working_gpu_is_taken_but_not_a_second(machine):
    machine("580.65.06", "13.0", works=True)
    assert (choose_device("auto").type, check_device("auto")) == ("cuda", "")
    with pytest.raises(SetupError, match="It sees 1"):
        choose_device("cuda:1")
