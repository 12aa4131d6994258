/*
 * Tests that need a driver run on whichever libcuda.so.1 the loader finds: the simulated one under
 * `make check`, and the real one under `make check-gpu`.
 */
#ifndef TESTS_SUPPORT_DEVICE_H
#define TESTS_SUPPORT_DEVICE_H

#include "sim/sim.h"
#include "support/test.h"

#pragma weak sim_stall
#pragma weak sim_block
#pragma weak sim_pause_in
#pragma weak sim_touch
#pragma weak sim_fault
#pragma weak sim_resume
#pragma weak sim_waiters
#pragma weak sim_violations
#pragma weak sim_calls
#pragma weak sim_thread_calls
#pragma weak sim_inject
#pragma weak sim_sabotage
#pragma weak sim_set_memory
#pragma weak sim_allocate_within
#pragma weak sim_events

bool on_simulator(void);

/* Begins a test that needs the simulator's controls. On a GPU it is reported as skipped. */
#define NEEDS_SIMULATOR()                                                                          \
    if (!on_simulator())                                                                           \
    skip()

/* Each test gets a context of its own, and fails if the ordering checker saw anything. */
int device_setup(void **state);
int device_teardown(void **state);
#define DEVICE_TEST(name) cmocka_unit_test_setup_teardown(name, device_setup, device_teardown)

/* For any thread, where CMocka's assertions cannot be used. A failure fails the teardown. */
#define EXPECT(condition) expect_that(condition, #condition, __FILE__, __LINE__)
#define EXPECT_OK(call) EXPECT((call) == 0)
bool expect_that(bool holds, const char *what, const char *file, int line);
bool expectations_held(void);

extern CUcontext test_context;

/* A new context, which becomes current. */
CUcontext create_context(CUdevice device);

CUstream create_stream(void);

/* Queues a kernel that is still running while the test takes its next few steps. */
void slow_kernel(CUstream stream);

/* Queues one that runs until the second call. */
void endless_kernel(CUstream stream);
void end_endless_kernels(void);

/* Loading them later would wait for the device. */
void load_slow_kernel(void);

/* From cuMemAlloc, which is expected to work. */
void *device_alloc(size_t size);

size_t device_free_bytes(void);

void fill(void *block, size_t size, unsigned char byte, CUstream stream);

/* Waits for the current context, and looks at every byte. */
bool holds(const void *block, size_t size, unsigned char byte);

static inline CUdeviceptr address_of(const void *block)
{
    return (uintptr_t)block;
}

static inline bool overlap(const void *a, size_t a_size, const void *b, size_t b_size)
{
    return address_of(a) < address_of(b) + b_size && address_of(b) < address_of(a) + a_size;
}

/* Runs a function on a new thread, which has no context, and waits for that thread to exit. */
void on_new_thread(void *(*function)(void *), void *argument);

/* Returns once another thread is held up by sim_block() or sim_pause_in(). */
void await_waiter(void);

#endif
