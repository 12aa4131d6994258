/*
 * The ordering checker: two accesses to a byte, one of them a write, must be ordered. The checker
 * follows physical memory, so a chunk keeps its history at whatever addresses it is mapped.
 */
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

/* `base` is the address that the access's offsets count from. */
static void report(uint64_t base, const access_t *access, const char *fault)
{
    violations++;
    fprintf(stderr, "simulated driver: stream %llu %s [%#" PRIx64 ", %#" PRIx64 ") %s\n",
            access->moment.stream->id, access->writes ? "writes" : "reads", base + access->start,
            base + access->end, fault);
}

static void report_disorder(uint64_t base, const access_t *access, const access_t *earlier)
{
    char fault[64];
    snprintf(fault, sizeof fault, "in no order with a %s on stream %llu",
             earlier->writes ? "write" : "read", earlier->moment.stream->id);
    report(base, access, fault);
}

static bool was_seen_to_finish(const access_t *access)
{
    return access->moment.tick <= access->moment.stream->observed;
}

/* Returns whether `earlier` can still conflict with something that `access` does not. */
static bool compare(uint64_t base, const access_t *access, const access_t *earlier)
{
    if (was_seen_to_finish(earlier))
        return false;
    if (earlier->start >= access->end || access->start >= earlier->end)
        return true;
    bool ordered = vclock_covers(&access->moment.stream->clock, earlier->moment);
    if (!ordered && (access->writes || earlier->writes))
        report_disorder(base, access, earlier);
    bool inside = access->start <= earlier->start && earlier->end <= access->end;
    return !(ordered && inside && access->writes >= earlier->writes);
}

static CUresult record(allocation_t *allocation, access_t access)
{
    history_t *history = allocation->chunk ? &allocation->chunk->history : &allocation->history;
    size_t kept = 0;
    for (size_t i = 0; i < history->count; i++)
        if (compare(allocation->start, &access, &history->accesses[i]))
            history->accesses[kept++] = history->accesses[i];
    history->count = kept;

    access_t *accesses = realloc(history->accesses, (kept + 1) * sizeof *accesses);
    if (!accesses)
        return CUDA_ERROR_OUT_OF_MEMORY;
    accesses[history->count++] = access;
    history->accesses = accesses;
    return CUDA_SUCCESS;
}

/* An access may run on from one mapping into the next, but not out of any other allocation. */
CUresult checker_access(stream_t *stream, uint64_t start, uint64_t size, bool writes)
{
    access_t whole = {0, size, {stream, stream->queued}, writes};
    for (uint64_t address = start, left = size; left;) {
        allocation_t *allocation = memory_find(address);
        uint64_t offset = allocation ? address - allocation->start : 0;
        uint64_t part = allocation ? sp_min(left, allocation->size - offset) : 0;
        if (!allocation || (!allocation->chunk && part != size)) {
            report(start, &whole, "outside any allocation");
            return CUDA_ERROR_INVALID_VALUE;
        }
        if (allocation->chunk && !allocation->reachable_from[stream->context->device]) {
            report(start, &whole, "in a chunk that its device was given no access to");
            return CUDA_ERROR_INVALID_VALUE;
        }
        SIM_TRY(record(allocation, (access_t){offset, offset + part, whole.moment, writes}));
        address += part;
        left -= part;
    }
    return CUDA_SUCCESS;
}

void checker_unmap(const allocation_t *mapping)
{
    const history_t *history = &mapping->chunk->history;
    for (size_t i = 0; i < history->count; i++)
        if (!was_seen_to_finish(&history->accesses[i]))
            report(mapping->start, &history->accesses[i], "in a chunk that is being unmapped");
}

size_t sim_violations(void)
{
    return atomic_exchange(&violations, 0);
}
