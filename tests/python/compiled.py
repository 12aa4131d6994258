"""Builds a C++ program of the tests against the headers in the wheels, and runs it."""

from pathlib import Path

import pytest

import driver
import streampool


def build_and_run(source, folder, *flags, rmm_site=None):
    """CCCL's headers are those that come with RMM: the installed one, or the one in `rmm_site`."""
    site = Path(pytest.importorskip("rmm").__file__).parents[1]
    rmm_site, home = rmm_site or site, Path(streampool.__file__).parent
    headers = [rmm_site / "librmm/include", rmm_site / "librmm/include/rapids"]
    headers += [rmm_site / "rapids_logger/include", site / "nvidia/cu13/include"]
    if not all(each.exists() for each in headers):
        pytest.skip("the wheels with RMM's and CUDA's headers are missing")
    libraries = [
        home / "lib/libstreampool.so.0",
        rmm_site / "librmm/lib64/librmm.so",
        rmm_site / "rapids_logger/lib64/librapids_logger.so",
        site / "nvidia/cu13/lib/libcudart.so.13",
    ]
    driver.run(
        *["c++", "-std=c++20", "-Wall", "-Wextra", "-Werror", *flags, f"-I{home}/include"],
        *[f"-isystem{each}" for each in headers],
        *[Path(__file__).with_name(source), "-o", folder / "user", *libraries],
        home / "lib/streampool/sim/libcuda.so.1",  # only to link: the driver has the same name
        *["-Wl,--disable-new-dtags", *(f"-Wl,-rpath,{each.parent}" for each in libraries)],
    )
    return driver.run(folder / "user")
