/* Streams and their handles. As in the driver, handles are reused at once and ids never are. */
#include "sim/internal.h"

#include <stdlib.h>

struct CUstream_st {
    stream_t *stream; /* NULL while it is spare */
    struct CUstream_st *next_spare;
};

static struct CUstream_st *spare_handles;
static stream_t *all_streams;
static unsigned long long last_id;
static _Thread_local stream_t *default_streams;

static CUresult create(context_t *context, bool blocking, stream_t **out)
{
    stream_t *stream = malloc(sizeof *stream);
    if (!stream)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *stream = (stream_t){.context = context,
                         .id = ++last_id,
                         .context_id = SP_LOAD(context->id),
                         .blocking = blocking,
                         .next = all_streams};
    sp_list_init(&stream->in_capture);
    sp_list_init(&stream->in_busy);
    sp_list_init(&stream->queue);
    sp_list_append(&context->streams, &stream->in_context);
    *out = all_streams = stream;
    return CUDA_SUCCESS;
}

/* Its work goes on. */
static void destroy(stream_t *stream)
{
    capture_abandon(stream);
    stream->destroyed = true;
    if (stream->observed == stream->queued)
        sp_list_remove(&stream->in_context);
}

static CUresult find_per_thread(context_t *context, stream_t **stream)
{
    for (*stream = default_streams; *stream; *stream = (*stream)->next_of_thread)
        if ((*stream)->context_id == SP_LOAD(context->id))
            return CUDA_SUCCESS;
    SIM_TRY(create(context, true, stream));
    (*stream)->next_of_thread = default_streams;
    default_streams = *stream;
    return CUDA_SUCCESS;
}

CUresult stream_find(CUstream handle, stream_t **stream)
{
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        if (!(*stream = handle->stream))
            return CUDA_ERROR_INVALID_HANDLE;
        bool alive = (*stream)->context_id == SP_LOAD((*stream)->context->id);
        return alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    }
    context_t *context = NULL;
    SIM_TRY(context_current(&context));
    const context_t *green = context_current_green();
    if (green) {
        *stream = green->null_stream->stream;
        return handle == CU_STREAM_PER_THREAD ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
    }
    if (handle == CU_STREAM_PER_THREAD)
        return find_per_thread(context, stream);
    if (!context->legacy)
        SIM_TRY(create(context, true, &context->legacy));
    *stream = context->legacy;
    return CUDA_SUCCESS;
}

void stream_drop_thread(void)
{
    for (; default_streams; default_streams = default_streams->next_of_thread)
        destroy(default_streams);
}

CUresult stream_open(context_t *context, context_t *green, bool blocking, CUstream *handle)
{
    if (!spare_handles && !(spare_handles = calloc(1, sizeof *spare_handles)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    SIM_TRY(create(context, blocking, &spare_handles->stream));
    spare_handles->stream->green = green;
    *handle = spare_handles->stream->handle = spare_handles;
    spare_handles = spare_handles->next_spare;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags)
{
    SIM_ENTER();
    context_t *context = NULL;
    SIM_TRY(context_current(&context));
    return stream_open(context, context_current_green(), !(flags & CU_STREAM_NON_BLOCKING), handle);
}

CUresult cuStreamDestroy_v2(CUstream handle)
{
    SIM_ENTER();
    if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD || !handle->stream)
        return CUDA_ERROR_INVALID_HANDLE;
    destroy(handle->stream);
    *handle = (struct CUstream_st){.next_spare = spare_handles};
    spare_handles = handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream handle, unsigned long long *id)
{
    SIM_ENTER();
    stream_t *stream = NULL;
    SIM_TRY(stream_find(handle, &stream));
    SIM_TRY(capture_refuse(stream));
    *id = stream->id;
    return CUDA_SUCCESS;
}

static CUresult find_contexts(CUstream handle, CUcontext *context, CUcontext *green)
{
    stream_t *stream = NULL;
    SIM_TRY(stream_find(handle, &stream));
    SIM_TRY(stream->capture ? CUDA_SUCCESS : capture_refuse(stream));
    if (stream->capture && stream->capture->ruined)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    *context = stream->context;
    *green = stream->green;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context)
{
    SIM_ENTER();
    CUcontext green = NULL;
    SIM_TRY(find_contexts(handle, context, &green));
    *context = green ? green : *context;
    return CUDA_SUCCESS;
}

CUresult stream_contexts(CUstream, CUcontext *, CUcontext *) EXPORTED_AS(cuStreamGetCtx_v2);

CUresult stream_contexts(CUstream handle, CUcontext *context, CUcontext *green)
{
    SIM_ENTER_AS("cuStreamGetCtx_v2");
    return find_contexts(handle, context, green);
}

CUresult cuStreamQuery(CUstream handle)
{
    SIM_ENTER();
    stream_t *stream = NULL;
    SIM_TRY(stream_find(handle, &stream));
    SIM_TRY(capture_refuse(stream));
    return vclock_has_run(&stream->clock) ? queue_wait(&stream->clock) : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void *argument,
                             unsigned flags)
{
    SIM_ENTER();
    (void)flags;
    stream_t *stream = NULL;
    SIM_TRY(stream_find(handle, &stream));
    SIM_TRY(queue_advance(stream));
    return queue_submit(stream, (work_t){.destination = argument, .callback = callback});
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *argument)
{
    SIM_ENTER();
    stream_t *stream = NULL;
    SIM_TRY(stream_find(handle, &stream));
    SIM_TRY(capture_refuse(stream));
    SIM_TRY(queue_advance(stream));
    return queue_submit(stream, (work_t){.destination = argument, .host_function = function});
}

CUresult cuStreamSynchronize(CUstream handle)
{
    SIM_ENTER();
    stream_t *stream = NULL;
    SIM_TRY(stream_find(handle, &stream));
    SIM_TRY(stream->context->fault);
    SIM_TRY(capture_refuse(stream));
    SIM_TRY(queue_mark(stream));
    return mempool_after_wait(queue_wait(&stream->clock));
}
