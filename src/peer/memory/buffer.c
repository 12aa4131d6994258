#include "peer/memory/buffer.h"

#include "base/error.h"
#include "driver/graph.h"

/* ---- Opening ---- */

static CUresult ask(const void *address, CUpointer_attribute attribute, void *value)
{
    return sp_driver_open()->pointer_attribute(value, attribute, (uintptr_t)address);
}

static bool is_on_device(const void *address)
{
    unsigned type = 0;
    return !ask(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, &type) && type == CU_MEMORYTYPE_DEVICE;
}

/* Memory with no context may be mapped from several allocations, which lie side by side. */
static bool is_long_enough(const sp_buffer_t *buffer, bool has_context)
{
    CUdeviceptr start = 0;
    size_t size = 0;
    if (!has_context)
        return is_on_device((char *)buffer->address + buffer->size - 1);
    return ask(buffer->address, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, &start) ||
           ask(buffer->address, CU_POINTER_ATTRIBUTE_RANGE_SIZE, &size) ||
           buffer->size <= start + size - (uintptr_t)buffer->address;
}

/* Memory that belongs to no context stays with the stream's. */
static streampool_status_t describe_foreign(sp_buffer_t *buffer)
{
    CUcontext owner = NULL;
    if (!(buffer->on_device = is_on_device(buffer->address)))
        return STREAMPOOL_SUCCESS;
    ask(buffer->address, CU_POINTER_ATTRIBUTE_CONTEXT, &owner);
    if (!is_long_enough(buffer, owner != NULL))
        return SP_FAIL(STREAMPOOL_ERROR_INVALID_ARGUMENT,
                       "the allocation ends less than %zu bytes after %p", buffer->size,
                       buffer->address);
    return owner ? sp_context_identify(owner, &buffer->context) : STREAMPOOL_SUCCESS;
}

static streampool_status_t describe(sp_buffer_t *buffer)
{
    streampool_status_t status = sp_loan_begin(&buffer->loan, buffer->address, buffer->size);
    if (status)
        return status == STREAMPOOL_ERROR_FOREIGN_POINTER ? describe_foreign(buffer) : status;
    buffer->on_device = true;
    buffer->context = *sp_pool_context(buffer->loan.slab.pool);
    return STREAMPOOL_SUCCESS;
}

static streampool_status_t record_prior_work(sp_buffer_t *buffer, const sp_context_t *context,
                                             CUstream stream)
{
    sp_scope_t scope;
    CUevent event = NULL;
    CUresult result = sp_context_enter(context, &scope);
    if (!result && !(result = sp_driver_open()->event_create(&event, CU_EVENT_DISABLE_TIMING))) {
        buffer->prior_work = event;
        result = sp_driver_open()->event_record(event, stream);
    }
    sp_context_leave(scope);
    buffer->waits = true;
    return sp_driver_status(result, "recording an event on the stream");
}

streampool_status_t sp_buffer_open(sp_buffer_t *buffer, CUstream stream)
{
    size_t size = buffer->is_new ? 0 : buffer->size;
    if (size && !buffer->address)
        return SP_FAIL_NULL("buffer");
    if (size >= SP_RANGE_LIMIT)
        return sp_size_refuse(&buffer->address, size);
    if (!stream && size && sp_driver_is_open() && is_on_device(buffer->address))
        return SP_FAIL(STREAMPOOL_ERROR_INVALID_ARGUMENT,
                       "%p is device memory, so the transfer needs a stream", buffer->address);
    if (!stream)
        return STREAMPOOL_SUCCESS;
    streampool_status_t status = sp_context_of_stream(stream, &buffer->context);
    sp_context_t of_stream = buffer->context;
    if (status ||
        (status = sp_stream_refuse_capture(stream, "a transfer cannot be part of a graph")) ||
        (size && (status = describe(buffer))))
        return status;
    return buffer->is_new ? sp_order_open(stream, &buffer->order)
                          : record_prior_work(buffer, &of_stream, stream);
}

/* ---- New blocks ---- */

void sp_buffer_allocate(sp_buffer_t *buffer)
{
    buffer->waits = true;
    sp_order_place(buffer->order, buffer->size);
}

void *sp_buffer_take_block(sp_buffer_t *buffer)
{
    sp_order_give_block_away(buffer->order);
    return buffer->address;
}

/* ---- Waiting ---- */

static void destroy_event(sp_buffer_t *buffer)
{
    if (buffer->prior_work)
        sp_driver_open()->event_destroy(buffer->prior_work);
    buffer->prior_work = NULL;
}

streampool_status_t sp_buffer_poll(sp_buffer_t *buffer)
{
    if (!buffer->waits)
        return STREAMPOOL_SUCCESS;
    if (buffer->is_new) {
        streampool_status_t status = sp_order_poll(buffer->order, &buffer->address);
        buffer->waits = status == STREAMPOOL_ERROR_NOT_READY;
        return status ? status : describe(buffer);
    }
    sp_context_relax();
    CUresult result = sp_driver_open()->event_query(buffer->prior_work);
    if ((buffer->waits = result == CUDA_ERROR_NOT_READY))
        return STREAMPOOL_ERROR_NOT_READY;
    destroy_event(buffer);
    return sp_driver_status(result, "the stream's work");
}

/* ---- The engine's context. It has one only while a buffer vouches that it exists. ---- */

static sp_list_t in_use = {&in_use, &in_use};

streampool_status_t sp_buffer_use(sp_buffer_t *buffer)
{
    if (!buffer->in_use.next)
        sp_list_append(&in_use, &buffer->in_use);
    sp_context_relax();
    return sp_driver_status(sp_driver_open()->context_set(buffer->context.handle),
                            "cuCtxSetCurrent");
}

static void stop_using(sp_buffer_t *buffer)
{
    sp_list_remove(&buffer->in_use);
    sp_driver_open()->context_set(
        sp_list_is_empty(&in_use) ? NULL
                                  : SP_LIST_ITEM(in_use.prev, sp_buffer_t, in_use)->context.handle);
}

void sp_buffer_close(sp_buffer_t *buffer)
{
    if (buffer->in_use.next)
        stop_using(buffer);
    destroy_event(buffer);
    sp_loan_end(&buffer->loan);
    sp_order_release(buffer->order);
    *buffer = (sp_buffer_t){0};
}
