/* The ordering checker: two accesses to a byte, one of them a write, must be ordered. */
#include "sim/internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static _Atomic size_t violations;

void checker_object(const char *misuse)
{
    violations++;
    fprintf(stderr, "simulated driver: %s\n", misuse);
}

static void report(const access_t *access, const access_t *earlier)
{
    violations++;
    fprintf(stderr, "simulated driver: stream %llu %s [%#" PRIx64 ", %#" PRIx64 ") ",
            access->moment.stream->id, access->writes ? "writes" : "reads", access->start,
            access->end);
    if (earlier)
        fprintf(stderr, "in no order with a %s on stream %llu\n",
                earlier->writes ? "write" : "read", earlier->moment.stream->id);
    else
        fputs("outside any allocation\n", stderr);
}

/* Returns whether `earlier` can still conflict with something that `access` does not. */
static bool compare(const access_t *access, const access_t *earlier)
{
    if (earlier->moment.tick <= earlier->moment.stream->observed)
        return false;
    if (earlier->start >= access->end || access->start >= earlier->end)
        return true;
    bool ordered = vclock_covers(&access->moment.stream->clock, earlier->moment);
    if (!ordered && (access->writes || earlier->writes))
        report(access, earlier);
    bool inside = access->start <= earlier->start && earlier->end <= access->end;
    return !(ordered && inside && access->writes >= earlier->writes);
}

CUresult checker_access(stream_t *stream, uint64_t start, uint64_t size, bool writes)
{
    access_t access = {start, start + size, {stream, stream->queued}, writes};
    allocation_t *allocation = memory_find(start);
    if (!allocation || size > allocation->start + allocation->size - start) {
        report(&access, NULL);
        return CUDA_ERROR_INVALID_VALUE;
    }
    size_t kept = 0;
    for (size_t i = 0; i < allocation->access_count; i++)
        if (compare(&access, &allocation->accesses[i]))
            allocation->accesses[kept++] = allocation->accesses[i];
    allocation->access_count = kept;

    access_t *accesses = realloc(allocation->accesses, (kept + 1) * sizeof *accesses);
    if (!accesses)
        return CUDA_ERROR_OUT_OF_MEMORY;
    accesses[allocation->access_count++] = access;
    allocation->accesses = accesses;
    return CUDA_SUCCESS;
}

size_t sim_violations(void)
{
    return atomic_exchange(&violations, 0);
}
