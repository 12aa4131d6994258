"""Every snippet of the README runs as pasted, from the wheel in build/dist. It needs a GPU.

    python3 -m pytest tests/wheel/test_readme.py

The snippets run in their order, in an empty folder and a new virtual environment. That environment
also sees the packages of the Python that runs this file, such as CuPy and Dask, and pip takes
streampool from build/dist and fetches nothing. A block in `sh` is pasted into one shell. One in
`python` or `c` is a whole program. .ci/run runs the lines that call the checkout's scripts.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from built import ROOT, output

README = (ROOT / "README.md").read_text()
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))

COMMANDS = {
    "sh": "source snippet.sh",
    "python": "python3 snippet.python",
    "c": f"""
        cc -Wall -Werror snippet.c -o snippet -I"$PACKAGE/include" -isystem {CUDA}/include \\
            "$PACKAGE/lib/libstreampool.so.0" -L{CUDA}/lib64 -lcudart \\
            -Wl,-rpath,"$PACKAGE/lib:{CUDA}/lib64"
        ./snippet
    """,
}


def snippets():
    """A block with no language, or with `text`, shows output."""
    for block in re.finditer(r"^```(\w*)\n(.*?)^```$", README, re.M | re.S):
        language, text = block.groups()
        if language not in ("", "text"):
            line = README.count("\n", 0, block.start()) + 1
            text = re.sub("(?m)^scripts/.*", "", text)
            yield pytest.param(language, text, id=f"{language} at line {line}")


def make_environment(venv):
    """One that borrows this Python's packages, pip among them. Returns its own site-packages."""
    output(sys.executable, "-m", "venv", "--without-pip", venv)
    (site,) = venv.glob("lib/*/site-packages")
    borrowed = [folder for folder in sys.path if any(Path(folder).glob("*.dist-info"))]
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in borrowed]
    (site / "borrowed.pth").write_text("".join(lines))
    (venv / "bin/pip").write_text('#!/bin/sh\nexec python3 -m pip "$@"\n')
    (venv / "bin/pip").chmod(0o755)
    return site


@pytest.fixture(scope="module")
def paste(tmp_path_factory):
    """Runs commands in a shell that has the variables that the last ones left."""
    folder, venv = tmp_path_factory.mktemp("reader"), tmp_path_factory.mktemp("venv")
    shutil.copy(Path(__file__).with_name("my_job.py"), folder)
    (folder / "build").symlink_to(ROOT / "build")
    site = make_environment(venv)
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(ROOT / "build/dist")}
    environment |= {"PACKAGE": str(site / "streampool")}

    def run(commands, files):
        for name, text in files.items():
            (folder / name).write_text(text)
        script = f"source .variables\n{commands}\nexport -p >.variables"
        shell = ["bash", "-e", "-o", "pipefail", "-c", script]
        assert subprocess.call(shell, cwd=folder, env=environment) == 0

    install = "pip install --no-deps --ignore-installed --only-binary=:all: streampool"
    run(install, {".variables": f"source {venv}/bin/activate"})
    return run


@pytest.mark.parametrize(("language", "text"), list(snippets()))
def test_a_snippet_runs(language, text, paste):
    paste(COMMANDS[language], {f"snippet.{language}": text})
