"""A leak in each framework, on each route into the pool, is the first line of the report."""

import pytest

import kits
import leaks
from driver import run
from test_stacks import LEAKS, assert_leak_is_first, launcher, log  # noqa: F401

pytestmark = [kits.needs("cupy"), kits.needs("torch"), kits.needs("numba")]


@pytest.mark.parametrize("flag", ["--allocators", "--no-framework-caches"])
@pytest.mark.parametrize("job", ["with_cupy", "with_torch", "with_numba"])
def test_the_users_line_is_first(log, job, flag):  # noqa: F811
    output = run(*launcher(log, flag), *LEAKS, job, "global")
    assert f"\n{leaks.place(job)} in {job} holds " in output
    assert_leak_is_first(log, job)


@pytest.mark.parametrize("job", ["with_cupy", "with_torch"])
def test_also_when_a_function_had_the_list(log, job):  # noqa: F811
    run(*launcher(log, "--allocators"), *LEAKS, job, "local")
    assert_leak_is_first(log, job)


def test_cupy_dies_of_its_leak(log):  # noqa: F811
    flags = "--allocators", "--max-size", "244M"
    output = run(*launcher(log, *flags), *LEAKS, "with_cupy", "global", status=1)
    # The figure is not round, since that line also makes one small block.
    assert "The largest holders: 160.0 MiB from leaks.py:" in output, output
    assert "at the last failed allocation" in assert_leak_is_first(log, "with_cupy")


def test_a_frameworks_cache_is_pointed_out(log):  # noqa: F811
    assert "CuPy's own cache" in run(*launcher(log), *LEAKS, "with_cupy", "global")


@kits.needs("distributed")
def test_a_dask_task_with_cupy(log):  # noqa: F811
    run(*LEAKS, "with_dask", "cupy", log)
    assert_leak_is_first(log, "task of cupy")


RUNTIME = r"""
#include <thrust/device_vector.h>
#include <stdexcept>
int main()
{
    thrust::device_vector<char> weights(100 << 20);
    for (int step = 0; step < 30; step++) {
        thrust::device_vector<char> scratch(64 << 20);
        float *forgotten;
        try {
            cudaMalloc(&forgotten, 1 << 20);
            throw std::runtime_error("exceptions still work");
        } catch (const std::exception &) {
        }
    }
}
"""


def test_a_program_of_the_cuda_runtime_and_thrust(log, tmp_path):  # noqa: F811
    source = tmp_path / "program.cu"
    source.write_text(RUNTIME)
    run("nvcc", "-g", "-O2", source, "-o", tmp_path / "program")
    assert f"{source}:11 in main holds 30 MiB" in run(*launcher(log), tmp_path / "program")
    peak = run("streampool", "report", log).partition("Live at the peak")[2]
    assert f"{source}:6 in main" in peak.splitlines()[2]
    assert f"{source}:8 in main" in peak.splitlines()[3]
