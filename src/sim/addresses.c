/*
 * The addresses of device memory. They are anonymous mappings of the host's, except in a replay.
 * That needs no bytes, and may stand for more memory than the process is allowed to address, so its
 * addresses are only numbers.
 */
#include "sim/internal.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct run {
    uint64_t start, end;
} run_t;

static bool has_bytes = true;

/* ---- Numbers ---- */

/* The numbers that are not in use, in order. No two runs touch. */
static run_t *gaps;
static size_t gap_count;

static bool insert_gap(size_t position, run_t gap)
{
    run_t *larger = reallocarray(gaps, gap_count + 1, sizeof *gaps);
    if (!larger)
        return false;
    gaps = larger;
    memmove(&gaps[position + 1], &gaps[position], (gap_count++ - position) * sizeof *gaps);
    gaps[position] = gap;
    return true;
}

static void remove_gap(size_t position)
{
    memmove(&gaps[position], &gaps[position + 1], (--gap_count - position) * sizeof *gaps);
}

/* The lowest that fit, since the pool keeps records for every address that it has ever had. */
static uint64_t take_numbers(uint64_t size, uint64_t alignment)
{
    for (size_t i = 0; i < gap_count; i++) {
        run_t gap = gaps[i];
        uint64_t start = sp_align_up(gap.start, alignment);
        if (size > sp_less(gap.end, start))
            continue;
        if (start + size < gap.end && !insert_gap(i + 1, (run_t){start + size, gap.end}))
            return 0;
        if ((gaps[i].end = start) == gap.start)
            remove_gap(i);
        return start;
    }
    return 0;
}

static void give_numbers_back(run_t run)
{
    size_t i = 0;
    while (i < gap_count && gaps[i].end < run.start)
        i++;
    for (; i < gap_count && gaps[i].start <= run.end; remove_gap(i))
        run = (run_t){sp_min(run.start, gaps[i].start), sp_max(run.end, gaps[i].end)};
    insert_gap(i, run);
}

void sim_keep_no_bytes(void)
{
    SIM_LOCK();
    if (has_bytes)
        insert_gap(0, (run_t){UINT64_C(1) << 47, UINT64_C(1) << 48});
    has_bytes = false;
}

/* ---- Either kind ---- */

static run_t offered; /* what is left of the range from sim_allocate_within() */

void sim_allocate_within(void *start, size_t size)
{
    SIM_LOCK();
    offered = (run_t){(uintptr_t)start, (uintptr_t)start + size};
}

/*
 * These two go straight to the kernel. ThreadSanitizer's own would walk over the whole range, which
 * for a pool's spaces is hundreds of GiB. A failure to map gives 0.
 */
static uint64_t map(uint64_t size)
{
    uint64_t room = sp_align_up(size, (uint64_t)getpagesize());
    uint64_t place = room <= offered.end - offered.start ? offered.start : 0;
    offered.start += place ? room : 0;
    long start =
        syscall(SYS_mmap, place, size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place ? MAP_FIXED : 0), -1, 0L);
    return start < 0 ? 0 : (uint64_t)start;
}

static void unmap(uint64_t start, uint64_t size)
{
    if (size)
        syscall(SYS_munmap, start, size);
}

uint64_t addresses_take(uint64_t size, uint64_t alignment)
{
    if (!has_bytes)
        return take_numbers(size, alignment);
    uint64_t mapping = map(size + alignment);
    if (!mapping)
        return 0;
    uint64_t start = sp_align_up(mapping, alignment);
    unmap(mapping, start - mapping);
    unmap(start + size, mapping + alignment - start);
    return start;
}

void addresses_give_back(uint64_t start, uint64_t size)
{
    if (has_bytes)
        unmap(start, size);
    else
        give_numbers_back((run_t){start, start + size});
}

void addresses_clear(uint64_t start, uint64_t size)
{
    if (has_bytes)
        madvise(sp_as_pointer(start), size, MADV_DONTNEED);
}
