/* Vector clocks over streams. */
#include "sim/internal.h"

#include <stdlib.h>

static bool is_observed(moment_t moment)
{
    return moment.tick <= moment.stream->observed;
}

CUresult vclock_add(vclock_t *clock, moment_t moment)
{
    size_t kept = 0;
    for (size_t i = 0; i < clock->count; i++) {
        moment_t old = clock->moments[i];
        if (old.stream == moment.stream)
            moment.tick = sp_max(moment.tick, old.tick);
        else if (!is_observed(old))
            clock->moments[kept++] = old;
    }
    if (kept == clock->count) {
        moment_t *moments = realloc(clock->moments, (kept + 1) * sizeof *moments);
        if (!moments)
            return CUDA_ERROR_OUT_OF_MEMORY;
        clock->moments = moments;
    }
    clock->moments[kept] = moment;
    clock->count = kept + 1;
    return CUDA_SUCCESS;
}

CUresult vclock_join(vclock_t *clock, const vclock_t *other)
{
    for (size_t i = 0; clock != other && i < other->count; i++)
        if (!is_observed(other->moments[i]))
            SIM_TRY(vclock_add(clock, other->moments[i]));
    return CUDA_SUCCESS;
}

void vclock_clear(vclock_t *clock)
{
    free(clock->moments);
    *clock = (vclock_t){0};
}

bool vclock_covers(const vclock_t *clock, moment_t moment)
{
    for (size_t i = 0; i < clock->count; i++)
        if (clock->moments[i].stream == moment.stream && clock->moments[i].tick >= moment.tick)
            return true;
    return is_observed(moment);
}

bool vclock_has_run(const vclock_t *clock)
{
    for (size_t i = 0; i < clock->count; i++)
        if (clock->moments[i].stream->run < clock->moments[i].tick)
            return false;
    return true;
}

void vclock_observe(const vclock_t *clock)
{
    for (size_t i = 0; i < clock->count; i++) {
        stream_t *stream = clock->moments[i].stream;
        stream->observed = sp_max(stream->observed, clock->moments[i].tick);
        if (stream->destroyed && stream->observed == stream->queued)
            sp_list_remove(&stream->in_context);
    }
}
