"""Makes cuFFT plans with no framework in between, so that every allocation is cuFFT's own."""

import ctypes

from cuda.pathfinder import load_nvidia_dynamic_lib

COMPLEX_TO_COMPLEX = 0x29

cufft = ctypes.CDLL(load_nvidia_dynamic_lib("cufft").abs_path)
plan = ctypes.c_int()
for size in (1009, 100003, 1 << 20):
    assert cufft.cufftPlan1d(ctypes.byref(plan), size, COMPLEX_TO_COMPLEX, 4) == 0
    assert cufft.cufftDestroy(plan) == 0
print("planned")
