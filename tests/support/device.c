#include "support/device.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

/* Spins for so many nanoseconds, or until a word in host memory is set, if it is given one. */
static const char spin_ptx[] = ".version 7.0\n.target sm_70\n.address_size 64\n"
                               ".visible .entry spin(.param .u64 time, .param .u64 flag) {\n"
                               "  .reg .u64 now, end, word;\n  .reg .u32 set;\n  .reg .pred p;\n"
                               "  ld.param.u64 end, [time];\n  ld.param.u64 word, [flag];\n"
                               "  mov.u64 now, %globaltimer;\n  add.u64 end, end, now;\n"
                               "again:\n"
                               "  mov.u32 set, 0;\n  setp.ne.u64 p, word, 0;\n"
                               "  @p ld.volatile.u32 set, [word];\n"
                               "  setp.ne.u32 p, set, 0;\n  @p ret;\n"
                               "  mov.u64 now, %globaltimer;\n  setp.lt.u64 p, now, end;\n"
                               "  @p bra again;\n  ret;\n}\n";

#pragma weak cuLibraryLoadData
#pragma weak cuLibraryGetKernel
#pragma weak cuKernelGetFunction
#pragma weak cuLaunchKernel

CUcontext test_context;
static atomic_int failures;
static CUkernel spin;

bool on_simulator(void)
{
    return sim_violations != NULL;
}

bool expect_that(bool holds, const char *what, const char *file, int line)
{
    if (!holds && failures++ < 20)
        fprintf(stderr, "%s:%d: expected %s\n", file, line, what);
    return holds;
}

bool expectations_held(void)
{
    return !failures;
}

static CUfunction spin_in_current_context(void)
{
    CUlibrary library = NULL;
    CUfunction function = NULL;
    if (!spin && EXPECT_OK(cuLibraryLoadData(&library, spin_ptx, NULL, NULL, 0, NULL, NULL, 0)))
        EXPECT_OK(cuLibraryGetKernel(&spin, library, "spin"));
    EXPECT_OK(cuKernelGetFunction(&function, spin));
    return function;
}

void load_slow_kernel(void)
{
    if (!on_simulator())
        spin_in_current_context();
}

CUcontext create_context(CUdevice device)
{
    CUcontext context = NULL;
#if CUDA_VERSION >= 13000
    EXPECT_OK(cuCtxCreate(&context, NULL, 0, device));
#else
    EXPECT_OK(cuCtxCreate(&context, 0, device));
#endif
    load_slow_kernel();
    return context;
}

/* For endless_kernel(). It is pinned memory, which goes with its context. */
static volatile unsigned *stop_flag;

int device_setup(void **state)
{
    (void)state;
    failures = 0;
    if (EXPECT_OK(cuInit(0)))
        test_context = create_context(0);
    return failures;
}

int device_teardown(void **state)
{
    (void)state;
    if (on_simulator()) {
        sim_resume();
        sim_inject(NULL, 0, 0, CUDA_SUCCESS);
        sim_set_memory(80 * GIB);
        EXPECT(sim_violations() == 0);
    }
    EXPECT_OK(cuCtxDestroy(test_context));
    stop_flag = NULL;
    for (CUcontext left = NULL; cuCtxPopCurrent(&left) == CUDA_SUCCESS;)
        continue;
    return failures;
}

CUstream create_stream(void)
{
    CUstream stream = NULL;
    EXPECT_OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

static void launch_spin(CUstream stream, uint64_t nanoseconds, volatile unsigned *flag)
{
    void *arguments[] = {&nanoseconds, (void *)&flag};
    EXPECT_OK(
        cuLaunchKernel(spin_in_current_context(), 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
}

void slow_kernel(CUstream stream)
{
    if (on_simulator())
        sim_stall(stream);
    else
        launch_spin(stream, 200000000, NULL);
}

/* On a GPU it gives up after 10 s, so that a test which waits for it fails instead of hanging. */
void endless_kernel(CUstream stream)
{
    if (on_simulator()) {
        sim_block(stream);
    } else if (stop_flag || EXPECT_OK(cuMemAllocHost((void **)&stop_flag, sizeof *stop_flag))) {
        *stop_flag = 0;
        launch_spin(stream, UINT64_C(10000000000), stop_flag);
    }
}

void end_endless_kernels(void)
{
    if (on_simulator())
        sim_resume();
    else if (stop_flag)
        *stop_flag = 1;
}

void *device_alloc(size_t size)
{
    CUdeviceptr address = 0;
    EXPECT_OK(cuMemAlloc(&address, size));
    return sp_as_pointer(address);
}

size_t device_free_bytes(void)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    EXPECT_OK(cuMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

void fill(void *block, size_t size, unsigned char byte, CUstream stream)
{
    EXPECT_OK(cuMemsetD8Async(address_of(block), byte, size, stream));
}

bool holds(const void *block, size_t size, unsigned char byte)
{
    unsigned char *copy = malloc(size);
    bool same = EXPECT(copy) && EXPECT_OK(cuCtxSynchronize()) &&
                EXPECT_OK(cuMemcpyDtoH(copy, address_of(block), size)) && copy[0] == byte &&
                memcmp(copy, copy + 1, size - 1) == 0;
    free(copy);
    return same;
}

void on_new_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    if (EXPECT_OK(pthread_create(&thread, NULL, function, argument)))
        pthread_join(thread, NULL);
}

void await_waiter(void)
{
    while (!sim_waiters())
        sched_yield();
}
