"""Has a child process write into a slice of an array through IPC, and prints the sums."""

import multiprocessing

import numpy
from numba import cuda


def double_shared(handle):
    with handle as values:
        values.copy_to_device(2 * values.copy_to_host())
        cuda.synchronize()


if __name__ == "__main__":
    arrays = [cuda.to_device(numpy.arange(100000)) for _ in range(3)]
    handle = arrays[1][1000:3000].get_ipc_handle()
    child = multiprocessing.get_context("spawn").Process(target=double_shared, args=(handle,))
    child.start()
    child.join()
    expected = numpy.tile(numpy.arange(100000), (3, 1))
    expected[1, 1000:3000] *= 2
    assert (numpy.array([array.copy_to_host() for array in arrays]) == expected).all()
    print(expected.sum(axis=1))
