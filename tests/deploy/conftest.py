import shutil
import subprocess
from pathlib import Path

import pytest

K8S = Path(__file__).parents[2] / "k8s"


@pytest.fixture(scope="session")
def kustomize():
    if not shutil.which("kustomize"):
        pytest.skip("kustomize is not installed")
    return lambda overlay: subprocess.check_output(
        ["kustomize", "build", K8S / "overlays" / overlay], text=True
    )
