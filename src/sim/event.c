/* An event is a copy of a stream's clock. One that was never recorded has completed. */
#include "sim/internal.h"

#include "base/clock.h"

#include <stdlib.h>

struct CUevent_st {
    sp_list_t link;
    context_t *context;
    vclock_t clock;
    cuuint64_t capture;  /* the id of the capture that it was last recorded in, or 0 */
    nodes_t nodes;       /* in that capture */
    int64_t recorded_at; /* work runs as it is queued, unless a test holds it back */
};

static sp_list_t events = {&events, &events};
static size_t event_count;

static void destroy(CUevent event)
{
    sp_list_remove(&event->link);
    vclock_clear(&event->clock);
    nodes_clear(&event->nodes);
    free(event);
    event_count--;
}

void event_drop_context(const context_t *context)
{
    SP_LIST_EACH (link, &events) {
        CUevent event = SP_LIST_ITEM(link, struct CUevent_st, link);
        if (event->context == context)
            destroy(event);
    }
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    SIM_ENTER();
    (void)flags;
    context_t *context = NULL;
    SIM_TRY(context_current(&context));
    if (!(*event = calloc(1, sizeof **event)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*event)->context = context;
    sp_list_append(&events, &(*event)->link);
    event_count++;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
    SIM_ENTER();
    destroy(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle)
{
    SIM_ENTER();
    stream_t *stream = NULL;
    SIM_TRY(stream_find(handle, &stream));
    if (stream->context != event->context)
        return CUDA_ERROR_INVALID_HANDLE;
    SIM_TRY(stream->context->fault);
    nodes_clear(&event->nodes);
    if ((event->capture = stream->capture ? stream->capture->id : 0))
        return nodes_add_all(&event->nodes, &stream->tips);
    SIM_TRY(capture_refuse(stream));
    SIM_TRY(queue_mark(stream));
    event->recorded_at = sp_now();
    event->clock.count = 0;
    return vclock_join(&event->clock, &stream->clock);
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
    SIM_ENTER();
    if (context != event->context)
        return CUDA_ERROR_INVALID_HANDLE;
    SIM_TRY(context->fault);
    SIM_TRY(capture_check(context));
    event->capture = 0;
    event->clock.count = 0;
    return queue_gather(context, &event->clock);
}

/* An event from a capture stands for nodes, which the host cannot wait for. */
static CUresult refuse_captured(const struct CUevent_st *event)
{
    if (!event->capture)
        return CUDA_SUCCESS;
    capture_ruin(event->capture);
    return CUDA_ERROR_CAPTURED_EVENT;
}

CUresult cuEventQuery(CUevent event)
{
    SIM_ENTER();
    SIM_TRY(event->context->fault);
    SIM_TRY(refuse_captured(event));
    SIM_TRY(capture_check(NULL));
    return vclock_has_run(&event->clock) ? queue_wait(&event->clock) : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
    SIM_ENTER();
    SIM_TRY(event->context->fault);
    SIM_TRY(refuse_captured(event));
    SIM_TRY(capture_check(NULL));
    return mempool_after_wait(queue_wait(&event->clock));
}

/* Under its first name, which later headers hide. */
CUresult elapsed(float *, CUevent, CUevent) EXPORTED_AS(cuEventElapsedTime);

CUresult elapsed(float *milliseconds, CUevent start, CUevent end)
{
    SIM_ENTER();
    if (!start->recorded_at || !end->recorded_at)
        return CUDA_ERROR_INVALID_HANDLE;
    *milliseconds = (float)(end->recorded_at - start->recorded_at) / SP_MILLISECOND;
    return vclock_has_run(&end->clock) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags)
{
    SIM_ENTER();
    (void)flags;
    stream_t *stream = NULL;
    SIM_TRY(stream_find(handle, &stream));
    if (event->capture)
        return capture_join(stream, event->capture, &event->nodes);
    SIM_TRY(capture_refuse(stream));
    SIM_TRY(vclock_join(&stream->clock, &event->clock));
    return queue_mark(stream);
}

size_t sim_events(void)
{
    SIM_LOCK();
    return event_count;
}
