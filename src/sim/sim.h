/*
 * Controls for the simulated driver: a libcuda.so.1 on host memory, with two devices.
 *
 * Work runs as soon as it is queued, unless a test holds its stream back. Either way, the checker
 * counts two accesses to the same bytes as ordered only if the program made them so, by stream
 * order, by an event, or by seeing from the host that the first had finished.
 */
#ifndef SP_SIM_SIM_H
#define SP_SIM_SIM_H

#include <cuda.h>
#include <stddef.h>

#pragma GCC visibility push(default)

/* Queues the likeness of a slow kernel, which ends when the host waits for it. */
void sim_stall(CUstream stream);

/* Queues the likeness of a kernel that ends only at sim_resume(). */
void sim_block(CUstream stream);

/* Queues the likeness of a kernel that writes these bytes. They are checked, but not changed. */
void sim_touch(CUdeviceptr address, size_t size, CUstream stream);

/* Gives the current context a sticky error, as a kernel that crashed would. */
void sim_fault(CUresult error);

/* Makes the next call of the function stop at its start until sim_resume(). */
void sim_pause_in(const char *function);

/* Ends every stall, block and pause. */
void sim_resume(void);

/* The number of threads that are paused, or waiting for a blocked stream. */
size_t sim_waiters(void);

/*
 * The number of accesses since the last call that were unordered, out of bounds, or not seen to
 * finish before their chunk was unmapped. Each is also printed.
 */
size_t sim_violations(void);

/* Calls so far of a function, named without its suffixes. Not those that only read thread-local
 * state. */
size_t sim_calls(const char *function);

/* Calls so far of any function by this thread. */
size_t sim_thread_calls(void);

/*
 * After `skip` more calls of the function, the next `count` do nothing and return `result`.
 * With CUDA_SUCCESS, that is as if the caller had left them out. A NULL function cancels all
 * of these, and the pauses that have not begun.
 */
void sim_inject(const char *function, size_t skip, size_t count, CUresult result);

/* Is asked before each call, with its exported name. Any answer but CUDA_SUCCESS fails the call. */
typedef CUresult (*sim_saboteur_t)(const char *function);
void sim_sabotage(sim_saboteur_t decide);

/* Each device has 80 GiB until this is called. It costs host memory only where it is touched. */
void sim_set_memory(size_t bytes);

/*
 * From now on memory has addresses and no bytes, so it takes none of the host's address space. For
 * replays, which touch no byte. Call it before the first allocation.
 */
void sim_keep_no_bytes(void);

/*
 * Later allocations replace this mapping of the caller's, from its start on, as far as they fit. So
 * forked processes that allocate alike get the same addresses.
 */
void sim_allocate_within(void *start, size_t size);

/* The number of events that exist. */
size_t sim_events(void);

#pragma GCC visibility pop

#endif
