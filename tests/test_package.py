"""The wheel, installed outside the checkout."""

import os
import subprocess
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, python

pytestmark = pytest.mark.slow

NO_FORK = "import os; os.fork = os.forkpty = None"  # as a line of a .pth file, it runs in the workers too


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_the_wheel_runs_a_study_from_an_empty_folder_without_fork_or_writing_to_itself(tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    assert {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == {"tuner"}

    environment, empty = tmp_path / "environment", tmp_path / "empty"
    venv.create(environment)
    python("-m", "pip", "--python", environment / "bin/python", "install", "--no-deps", "--no-index", wheel)
    # The dependencies are borrowed. A folder named in a .pth file has its own ignored, and so the checkout is too.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    (packages / "borrowed.pth").write_text(f"{sysconfig.get_path('purelib')}\n{NO_FORK}\n")
    installed = contents(environment)

    empty.mkdir()
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": ""}
    for arguments in ("run --study smoke --workers 1", "check --study ars_seeding"):
        command = [environment / "bin/tuner", *arguments.split()]
        done = subprocess.run(command, cwd=empty, env=variables, capture_output=True, text=True, timeout=1200)
        assert done.returncode == 0, done.stderr
    assert "to see that everything is installed" in (empty / "results/smoke/report.html").read_text()
    assert "fast, on compiled dynamics" in done.stdout
    assert contents(environment) == installed  # permissions would prove nothing, since root ignores them
