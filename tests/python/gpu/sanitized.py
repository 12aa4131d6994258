"""A program for compute-sanitizer: `sanitized.py KIT SCENE`.

test_sanitizer.py finds the line of each fault by its comment. Before release 2025.4.1 the tool
keeps each Python frame that it has seen, with its variables, so the scenes delete their arrays.
"""

import ctypes
import importlib
import sys

import driver
import kits

SIZE = 1024
POKE = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry poke(.param .u64 address) {
    .reg .u64 byte;
    ld.param.u64 byte, [address];
    st.global.u8 [byte], 1;
}
"""


def poke(kit, address):
    """Writes one byte with a kernel, which is the same for every framework."""
    module, kernel, target = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64(address)
    driver.use_context()
    driver.call("cuModuleLoadData", ctypes.byref(module), POKE)
    driver.call("cuModuleGetFunction", ctypes.byref(kernel), module, b"poke")
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(target))
    stream = ctypes.c_void_p(kit.stream())
    driver.call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, None)
    driver.cuda.cuStreamSynchronize(stream)


def faults(kit):
    array, neighbour = kit.empty(SIZE), kit.empty(SIZE)
    address = kit.address(array)
    poke(kit, address + SIZE)  # overrun
    del array
    successor = kit.empty(SIZE)
    poke(kit, address)  # use after free
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(kit.empty(777)))  # leak
    del neighbour, successor


def right(kit):
    array = kit.empty(SIZE)
    poke(kit, kit.address(array) + SIZE - 1)
    driver.slow_kernel(kit.stream(), seconds=0.2)
    driver.fill(kit.address(array), SIZE, 7, kit.stream())
    del array  # behind queued work
    doomed = [kit.empty(SIZE)]
    driver.on_new_thread(doomed.clear)
    driver.on_new_thread(lambda: kit.size(kit.empty(SIZE)))


def cupy_graph(kit):
    import cupy

    source = cupy.asarray([1.0] * 1000)
    (source + 1) * 2 + 3  # compiles the kernels
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        result = ((source + 1) * 2 + 3) * 1
        graph = stream.end_capture()
        graph.launch()
        assert (result.get() == 7).all()


def torch_graph(kit):
    import torch

    source, graph = torch.ones(1000, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = (source + 1) * 2 + 3
    graph.replay()
    assert (result.cpu() == 7).all()


if __name__ == "__main__":
    kit = getattr(kits, sys.argv[1])()
    importlib.import_module(f"streampool.{kit.module}").install()
    globals()[sys.argv[2]](kit)
    print("done")
