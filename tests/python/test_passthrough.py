"""The passthrough option, through the Python allocators. tests/pool/passthrough.c has the rest."""

import pytest

import kits
from driver import python

PROGRAM = """
import ctypes, importlib, driver, kits, streampool
streampool.configure(passthrough="on")
kit = kits.{kit}()
if kit.module != "streampool":
    importlib.import_module("streampool." + kit.module).install()

def drivers_size(address):
    size = ctypes.c_size_t()
    driver.cuda.cuMemGetAddressRange_v2(None, ctypes.byref(size), ctypes.c_uint64(address))
    return size.value

array, neighbour = kit.filled(1000, 7), kit.empty(1000)
address = kit.address(array)
print(kit.bytes_in(array), drivers_size(address))
del array
print(drivers_size(address))
"""


@pytest.mark.parametrize(
    "kit", kits.available(kits.Buffers, kits.CuPy, kits.Torch, kits.Numba, kits.Rmm)
)
def test_an_array_is_an_allocation_of_the_drivers_that_goes_with_it(kit):
    assert python(PROGRAM.format(kit=type(kit).__name__)).endswith("{7} 1000\n0\n")
