"""Unmodified programs give the same results under `streampool run` as without. Needs a GPU.

`streampool` must be on the PATH. A test whose framework or tool is missing is skipped.
"""

import importlib.util
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
POOLED = ["streampool", "run", "--stats", "--"]
ENVIRONMENT = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "OMP_NUM_THREADS": "1",
    "UCX_TLS": "sm,self,cuda_copy,cuda_ipc",
    "XLA_FLAGS": "--xla_gpu_deterministic_ops=true --xla_gpu_autotune_level=0",
    "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.05",
}


def start(command, **variables):
    environment = {**os.environ, **ENVIRONMENT, **variables}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, errors="replace")


def finish(process):
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, output + errors
    return output.replace("\0", ""), errors  # mpirun's notices leave a NUL


def pooled_allocations(errors):
    return sum(int(count) for count in re.findall(r"allocations +(\d+), of which", errors))


def assert_same_and_pooled(bare, pooled):
    (expected, _), (output, errors) = finish(bare), finish(pooled)
    assert expected
    assert output == expected
    assert pooled_allocations(errors) > 0, errors


def python_command(module, program):
    if not importlib.util.find_spec(module):
        pytest.skip(f"no {module}")
    script, *arguments = program.split()
    return [sys.executable, HERE / script, *arguments]


def need_tool(name):
    return shutil.which(name) or pytest.skip(f"no {name}")


@pytest.mark.parametrize(
    ("module", "program", "variables"),
    [
        ("torch", "with_torch.py plain", {}),
        ("torch", "with_torch.py plain", {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}),
        ("torch", "with_torch.py graph", {}),
        ("torch", "with_torch.py loader", {}),
        ("torch", "with_torch.py share", {}),
        ("torch", "with_torch.py profile", {}),
        ("cupy", "with_cupy.py cached", {}),
        ("cupy", "with_cupy.py uncached", {}),
        ("cuda", "with_cufft.py", {}),
        ("numba", "with_numba.py", {}),
        ("jax", "with_jax.py", {}),
        ("torch", "with_torch.py plain", {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}),
        ("torch", "with_torch.py graph", {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}),
    ],
)
def test_python_program(module, program, variables):
    command = python_command(module, program)
    assert_same_and_pooled(start(command, **variables), start(POOLED + command, **variables))


@pytest.mark.parametrize(
    ("module", "program", "flags"),
    [
        ("jax", "with_jax.py", ["--no-framework-caches"]),
        ("cupy", "with_cupy.py async", []),
        ("rmm", "with_cupy.py rmm", []),
        ("cupy", "with_cupy.py cached", ["--allocators"]),
    ],
    ids=["jax", "cupy-async", "rmm-async", "cupy-allocator"],
)
def test_the_pool_serves_each_array_in_stream_order(module, program, flags):
    command = python_command(module, program)
    bare, pooled = start(command), start([*POOLED[:-1], *flags, "--", *command])
    (expected, _), (output, errors) = finish(bare), finish(pooled)
    assert output == expected
    assert pooled_allocations(errors) > 50, errors  # a cache above the pool would ask for fewer
    assert re.search(r"backing +pages", errors), errors


@pytest.mark.parametrize("transport", ["--mca pml ob1 --mca btl self,smcuda", "--mca pml ucx"])
def test_cuda_aware_mpi(transport, tmp_path):
    settings, _ = finish(start([need_tool("ompi_info"), "--parsable", "--all"]))
    if "mpi_built_with_cuda_support:value:true" not in settings:
        pytest.skip("this Open MPI was built without CUDA")
    program = tmp_path / "with_mpi"
    cuda = Path(need_tool("nvcc")).parents[1]
    build = [need_tool("mpicc"), HERE / "with_mpi.c", f"-I{cuda}/include", "-o", program]
    finish(start([*build, f"-L{cuda}/lib64/stubs", "-lcuda"]))
    launch = ["mpirun", "-n", "2", "--allow-run-as-root", "--oversubscribe", *transport.split()]
    launch += ["--mca", "opal_cuda_support", "1", "--mca", "pml_ucx_tls", "any"]
    launch += ["--mca", "pml_ucx_devices", "any"]
    assert_same_and_pooled(start([*launch, program]), start([*launch, *POOLED, program]))


@pytest.mark.parametrize("launcher", [[], POOLED], ids=["bare", "pooled"])
def test_ucx_perftest(launcher, monkeypatch):
    tool = Path(need_tool("ucx_perftest"))
    # The wheel's program would load the system's UCX, if there is one.
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tool.parents[1] / "lib"), prepend=":")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    command = [*launcher, tool, "-p", port]
    test = ["-t", "tag_bw", "-m", "cuda", "-s", "1048576", "-n", "200", "-w", "10"]
    server = start(command)
    try:
        listening = f":{int(port):04X} 00000000:0000 0A"
        while server.poll() is None and listening not in Path("/proc/net/tcp").read_text():
            time.sleep(0.1)
        output, errors = finish(start([*command, "127.0.0.1", *test], UCX_PROTO_INFO="y"))
        finish(server)
    finally:
        server.kill()
    assert "Final:" in output
    assert "cuda_ipc" in output
    assert not re.search("WARN(?!  CPU affinity)|ERROR", output + errors)


def test_nsight_compute_sees_kernels():
    command = [need_tool("ncu"), "--clock-control", "none", "-c", "1", "--metrics"]
    command += ["launch__grid_size", *POOLED, sys.executable, HERE / "with_cupy.py", "uncached"]
    output, errors = finish(start(command))
    assert "launch__grid_size" in output
    assert pooled_allocations(errors) > 0
