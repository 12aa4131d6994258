"""Each way to `pip install` gives a working package and command, away from the checkout.

`scripts/check install` makes the files. The git URL gives what has been committed.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from built import ROOT

pytestmark = pytest.mark.timeout(1200)

PROGRAM = """
import pathlib, streampool, streampool._requests
home = pathlib.Path(streampool.__file__).parent
print(home.is_relative_to(pathlib.Path.cwd()), (home / "py.typed").exists(), *home.glob("_rmm*.so"))
print(streampool.DeviceBuffer.from_host(b"round trip").to_host().decode())
"""


class Environment:
    """A new virtual environment, with nothing in it."""

    def __init__(self, folder):
        self.folder = folder
        self.run(sys.executable, "-m", "venv", "--without-pip", "env")

    def run(self, *command, **variables):
        ours = ("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
        bare = {key: value for key, value in os.environ.items() if key not in ours} | variables
        done = subprocess.run(command, cwd=self.folder, env=bare, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def install(self, *arguments, **variables):
        pip = [sys.executable, "-m", "pip", "--python", "env/bin/python"]
        self.run(*pip, "install", "--no-compile", *arguments, **variables)

    def check_the_command(self):
        run = ["env/bin/streampool", "run", "--sim", "--stats"]
        output = self.run(*run, "env/bin/python", "-c", PROGRAM)
        assert output.startswith("True True ")
        assert "_rmm.abi3.so\nround trip\n" in output
        assert "allocations   1," in output

    def check_a_cluster(self):
        """The cluster finds the simulated driver as it would a real one, with no preload."""
        (simulator,) = self.folder.glob("env/lib/*/site-packages/streampool/lib/streampool/sim")
        program = shutil.copy(Path(__file__).with_name("two_workers.py"), self.folder)
        output = self.run("env/bin/python", program, LD_LIBRARY_PATH=str(simulator))
        assert "every byte arrived, and 8 MiB came through CUDA IPC\n" in output


def built(suffix):
    (path,) = ROOT.glob(f"build/dist/*.{suffix}")
    return path


def test_the_wheel_needs_no_compiler(tmp_path):
    """It is also the test of CUDA 12's UCX, and of the oldest Dask, which RAPIDS 26.10 pins."""
    environment = Environment(tmp_path)
    wanted = f"{built('whl')}[dask-cu12]", "distributed==2026.7.*"
    environment.install("--only-binary=:all:", *wanted, PATH="/nonexistent")
    environment.check_the_command()
    environment.check_a_cluster()


def test_the_sdist(tmp_path):
    environment = Environment(tmp_path)
    environment.install(built("tar.gz"))
    environment.check_the_command()


def test_a_git_url(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    environment = Environment(tmp_path)
    environment.install(f"streampool[dask] @ git+file://localhost{quote(str(ROOT))}")
    environment.check_the_command()
    environment.check_a_cluster()
