"""Counts the GPUs that torch can use, and says why it cannot use one."""

import subprocess
import warnings

import torch

_LEAST_DRIVER_BY_CUDA = {"12": 525, "13": 580}


def usable_gpus() -> int:
    """`device_count` alone also counts the GPUs whose driver is too old for this build of torch."""
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def why_no_gpu(driver: str) -> str:
    """Names the cause and the remedy, given the result of `driver_version`."""
    if count := usable_gpus():
        return f"It sees {count}, numbered from 0."
    found = f"The NVIDIA driver is {driver}" if driver else "No NVIDIA driver answers nvidia-smi"
    if not (cuda := torch.version.cuda):
        return f"{found}, and torch {torch.__version__} is built without CUDA. Install a CUDA build."
    least = _LEAST_DRIVER_BY_CUDA.get(cuda.partition(".")[0])
    needs = f"torch is built for CUDA {cuda}" + (f", which needs driver {least} or later" if least else "")
    if not driver:
        return f"{found}, and {needs}. Install one, and give the container its GPU."
    if not least or int(driver.partition(".")[0]) < least:
        return f"{found}, and {needs}. Upgrade the driver, or install a torch for an older CUDA."
    return f"{found}, which suits CUDA {cuda}. Check CUDA_VISIBLE_DEVICES."


def driver_version() -> str:
    """Returns the version of NVIDIA's driver, or "" if there is none."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        version = subprocess.check_output(command, text=True, timeout=20).partition("\n")[0].strip()
    except (OSError, subprocess.SubprocessError):
        return ""
    return version if version.partition(".")[0].isdigit() else ""
