#include "peer/memory/copy.h"

#include <stdlib.h>
#include <string.h>

/* One for each context, which takes it along when it goes. */
typedef struct copier {
    struct copier *next;
    unsigned long long context_id;
    CUstream stream;
} copier_t;

static CUresult copying_stream(unsigned long long context_id, CUstream *stream)
{
    static copier_t *copiers;
    copier_t *copier = copiers;
    while (copier && copier->context_id != context_id)
        copier = copier->next;
    if (!copier) {
        if (!(copier = malloc(sizeof *copier)))
            return CUDA_ERROR_OUT_OF_MEMORY;
        *copier = (copier_t){copiers, context_id, .stream = NULL};
        copiers = copier;
    }
    CUresult result =
        copier->stream ? CUDA_SUCCESS
                       : sp_driver_open()->stream_create(&copier->stream, CU_STREAM_NON_BLOCKING);
    *stream = copier->stream;
    return result;
}

/* Waits for the copy, unless an event is recorded behind it. */
static streampool_status_t copy(sp_buffer_t *buffer, void *to, const void *from, size_t size,
                                CUevent *done)
{
    if (!size)
        return STREAMPOOL_SUCCESS;
    if (!buffer->on_device) {
        memcpy(to, from, size);
        return STREAMPOOL_SUCCESS;
    }
    streampool_status_t status = sp_buffer_use(buffer);
    if (status)
        return status;
    const sp_driver_t *driver = sp_driver_open();
    CUstream stream = NULL;
    CUresult result = copying_stream(buffer->context.id, &stream);
    if (!result && done && !*done)
        result = driver->event_create(done, CU_EVENT_DISABLE_TIMING);
    if (result || (result = driver->copy((uintptr_t)to, (uintptr_t)from, size, stream)))
        return sp_driver_status(result, "starting a copy");
    if (done && !(result = driver->event_record(*done, stream)))
        return STREAMPOOL_SUCCESS;
    CUresult waited = driver->stream_sync(stream);
    return sp_driver_status(result ? result : waited, "a copy");
}

streampool_status_t sp_buffer_read(sp_buffer_t *buffer, sp_part_t part, void *to, CUevent *done)
{
    return copy(buffer, to, sp_buffer_at(buffer, part.offset), part.size, done);
}

streampool_status_t sp_buffer_write(sp_buffer_t *buffer, sp_part_t part, const void *from)
{
    return copy(buffer, sp_buffer_at(buffer, part.offset), from, part.size, NULL);
}
