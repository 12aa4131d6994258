"""Uses cuBLAS, cuFFT and cuSOLVER, and prints a digest of the results."""

import hashlib
import sys

import cupy

if sys.argv[1] == "uncached":
    cupy.cuda.set_allocator(None)
    cupy.cuda.set_pinned_memory_allocator(None)
elif sys.argv[1] == "async":
    cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc)
elif sys.argv[1] == "rmm":
    import rmm
    from rmm.allocators.cupy import rmm_cupy_allocator

    rmm.mr.set_current_device_resource(rmm.mr.CudaAsyncMemoryResource())
    cupy.cuda.set_allocator(rmm_cupy_allocator)
digest = hashlib.sha256()
for size in (97, 512, 1001):
    matrix = cupy.random.RandomState(size).normal(size=(size, size))
    singular_values = cupy.linalg.svd(matrix, compute_uv=False)
    solution = cupy.linalg.solve(matrix, matrix.T)
    for result in (matrix @ matrix, cupy.fft.fft2(matrix), singular_values, solution):
        assert cupy.isfinite(result).all()
        digest.update(result.get().tobytes())
print(digest.hexdigest())
