"""The CUDA driver as the tests use it: the simulated one, or a real one."""

import ctypes
import functools
import os
import subprocess
import sys
import threading
from ctypes import byref, c_size_t, c_uint64, c_void_p

import pytest

PER_THREAD = 2
MIB = 1 << 20
NOT_READY = 600
THREAD_LOCAL, RELAXED = 1, 2

SPIN = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry spin(.param .u64 nanoseconds) {
    .reg .u64 end, now;
    .reg .pred early;
    ld.param.u64 end, [nanoseconds];
    mov.u64 now, %globaltimer;
    add.u64 end, end, now;
again:
    mov.u64 now, %globaltimer;
    setp.lt.u64 early, now, end;
    @early bra again;
}
"""

try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError:  # a scheduler with no GPU imports this too
    cuda = None
SIMULATED = hasattr(cuda, "sim_violations")

needs_simulator = pytest.mark.skipif(not SIMULATED, reason="needs the simulated driver")


def call(name, *arguments):
    result = getattr(cuda, name)(*arguments)
    assert result == 0, f"{name} gave {result}"


def use_context():
    context = c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), 0)
    call("cuCtxSetCurrent", context)


def is_initialized():
    """Whether the process has called cuInit, after which its forks cannot use CUDA."""
    return cuda.cuDeviceGetCount(byref(ctypes.c_int())) == 0


def has_context():
    """Whether the process has started device 0."""
    flags, active = ctypes.c_uint(), ctypes.c_int()
    return not cuda.cuDevicePrimaryCtxGetState(0, byref(flags), byref(active)) and bool(active)


def create_stream(blocking=False):
    stream = c_void_p()
    use_context()
    call("cuStreamCreate", byref(stream), int(not blocking))
    return stream.value


@functools.cache
def load_slow_kernel():
    """Loading it later would wait for the device."""
    use_context()
    module, kernel = c_void_p(), c_void_p()
    if not SIMULATED:
        call("cuModuleLoadData", byref(module), SPIN)
        call("cuModuleGetFunction", byref(kernel), module, b"spin")
    return kernel


def slow_kernel(stream=PER_THREAD, seconds=1.0):
    """On the simulator, it runs until the host waits for it."""
    use_context()
    if SIMULATED:
        cuda.sim_stall(c_void_p(stream))
        return
    duration = c_uint64(int(seconds * 1e9))
    parameters = (c_void_p * 1)(ctypes.addressof(duration))
    kernel = load_slow_kernel()
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, c_void_p(stream), parameters, None)


def is_busy(stream=PER_THREAD):
    use_context()
    return cuda.cuStreamQuery(c_void_p(stream)) == NOT_READY


def fill(address, size, byte, stream=PER_THREAD):
    use_context()
    call("cuMemsetD8Async", c_uint64(address), byte, c_size_t(size), c_void_p(stream))


def copy(to, source, size, stream=PER_THREAD):
    use_context()
    call("cuMemcpyAsync", c_uint64(to), c_uint64(source), c_size_t(size), c_void_p(stream))


def wait(stream=PER_THREAD):
    use_context()
    call("cuStreamSynchronize", c_void_p(stream))


def call_back(function, stream=PER_THREAD):
    """Calls the function as a host callback of the stream, and waits for that."""
    callback = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: function())
    use_context()
    call("cuLaunchHostFunc", c_void_p(stream), callback, None)
    wait(stream)


def begin_capture(stream, mode=RELAXED):
    use_context()
    call("cuStreamBeginCapture_v2", c_void_p(stream), mode)


def end_capture(stream):
    """Returns an executable graph."""
    graph, executable = c_void_p(), c_void_p()
    call("cuStreamEndCapture", c_void_p(stream), byref(graph))
    call("cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
    call("cuGraphDestroy", graph)
    return executable


def synchronize():
    use_context()
    call("cuCtxSynchronize")


def violations():
    """The unordered accesses that the simulator has seen since the last call."""
    return cuda.sim_violations() if SIMULATED else 0


def on_new_thread(function, *arguments):
    results = []
    thread = threading.Thread(target=lambda: results.append(function(*arguments)))
    thread.start()
    thread.join()
    return results.pop()


def run(*command, status=0, **variables):
    """What a command prints on both streams. It can import the tests' modules."""
    folders = variables.get("PYTHONPATH"), os.path.dirname(__file__), os.environ.get("PYTHONPATH")
    environment = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(filter(None, folders))}
    done = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def python(code, *launcher, **keywords):
    return run(*launcher, sys.executable, "-c", code, **keywords)
