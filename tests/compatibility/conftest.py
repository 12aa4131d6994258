"""Release 0.1, as `record` stored it, and the install of this release that it is tried against."""

import os
import tarfile
from pathlib import Path

import pytest

from built import ROOT


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    """The folder with what 0.1 left."""
    folder = tmp_path_factory.mktemp("0.1")
    with tarfile.open(Path(__file__).with_name("0.1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def prefix():
    folder = ROOT / os.environ.get("INSTALL_PREFIX", "build/prefix")
    assert (folder / "bin").exists(), "run `scripts/check compatibility`, or set INSTALL_PREFIX"
    return folder


@pytest.fixture(scope="session")
def command(prefix):
    return prefix / "bin/streampool"
