#include "peer/memory/buffer.h"

#include "base/background.h"
#include "driver/graph.h"
#include "peer/loop/request.h"

#include <stdlib.h>
#include <string.h>

/* An order for a new block, which the buffer shares with the thread that fills the order. */
typedef struct sp_order {
    sp_list_t link;
    /* The last holder frees the order. Falling to 1 publishes the block and the fault. */
    atomic_int holders;
    sp_origin_t *recipient;
    size_t size;
    void *block;
    sp_fault_t fault;
} order_t;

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

static streampool_status_t open_order(sp_buffer_t *buffer, CUstream stream)
{
    if (!(buffer->order = calloc(1, sizeof *buffer->order)))
        return SP_FAIL_HOST_MEMORY();
    buffer->order->holders = 1;
    return sp_recipient_open(stream, &buffer->order->recipient);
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
    return buffer->is_new ? open_order(buffer, stream)
                          : record_prior_work(buffer, &of_stream, stream);
}

/*
 * ---- New blocks ----
 * An allocation can wait for the device and for transfers, neither of which the engine may do. So
 * any but the simplest is made on a second thread.
 */

static sp_list_t orders = {&orders, &orders}; /* guarded by sp_engine_lock */
static pthread_cond_t has_orders = PTHREAD_COND_INITIALIZER;

static void release_order(order_t *order)
{
    if (!order || --order->holders)
        return;
    streampool_free_detached(order->block);
    if (order->recipient)
        sp_recipient_close(order->recipient);
    free(order);
}

static void *fill_orders(void *unused)
{
    for (;;) {
        pthread_mutex_lock(&sp_engine_lock);
        while (sp_list_is_empty(&orders))
            pthread_cond_wait(&has_orders, &sp_engine_lock);
        order_t *order = SP_LIST_ITEM(orders.next, order_t, link);
        sp_list_remove(&order->link);
        pthread_mutex_unlock(&sp_engine_lock);
        if (order->holders > 1) /* or else the receive has ended meanwhile */
            sp_fault_keep(&order->fault, sp_recipient_allocate(order->recipient, order->size, true,
                                                               &order->block));
        release_order(order);
    }
    return unused;
}

static streampool_status_t place(order_t *order)
{
    static bool started;
    pthread_t thread;
    if (!started && (started = sp_background_start(&thread, "streampool-pool", fill_orders, NULL)))
        pthread_detach(thread);
    if (!started)
        return SP_FAIL_HOST_MEMORY();
    order->holders++;
    pthread_mutex_lock(&sp_engine_lock);
    sp_list_append(&orders, &order->link);
    pthread_cond_signal(&has_orders);
    pthread_mutex_unlock(&sp_engine_lock);
    return STREAMPOOL_SUCCESS;
}

void sp_buffer_allocate(sp_buffer_t *buffer)
{
    order_t *order = buffer->order;
    order->size = buffer->size;
    buffer->waits = true;
    streampool_status_t status =
        sp_recipient_allocate(order->recipient, order->size, false, &order->block);
    sp_fault_keep(&order->fault, status == STREAMPOOL_ERROR_OUT_OF_MEMORY ? place(order) : status);
}

void *sp_buffer_take_block(sp_buffer_t *buffer)
{
    buffer->order->block = NULL;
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
        if ((buffer->waits = buffer->order->holders > 1))
            return STREAMPOOL_ERROR_NOT_READY;
        buffer->address = buffer->order->block;
        return buffer->address ? describe(buffer) : sp_fault_raise(&buffer->order->fault);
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
    release_order(buffer->order);
    *buffer = (sp_buffer_t){0};
}

/* ---- Copies ---- */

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
