#include "host/overflow.h"

#include "base/error.h"
#include "base/meta.h"
#include "base/size.h"
#include "host/state.h"

#include <unistd.h>

struct sp_overflow {
    void *start;
    unsigned long long buffer_id; /* tells this memory from what a device reset puts in its place */
    sp_pool_t *pool;              /* of the context that pinned the memory */
    pid_t process;                /* a forked child has the record, but not the memory */
    sp_overflow_t *next;          /* in `postponed` */
};

/* A stack that threads push one record on, or take whole. */
static _Atomic(sp_overflow_t *) postponed;

streampool_status_t sp_overflow_pin(void **ptr, size_t size, unsigned flags,
                                    sp_overflow_t **overflow)
{
    sp_overflow_t made = {.process = getpid()};
    streampool_status_t status = sp_pool_current(&made.pool);
    sp_overflow_t *record = status ? NULL : sp_meta_alloc(sizeof *record);
    if (!record)
        return status ? status : SP_FAIL_HOST_MEMORY();
    CUresult result = sp_host_pin_in_driver(size, flags, &made.start, &made.buffer_id);
    if (result) {
        sp_meta_free(record);
        return result == CUDA_ERROR_OUT_OF_MEMORY
                   ? SP_FAIL(STREAMPOOL_ERROR_OUT_OF_MEMORY, "the driver cannot pin %s",
                             SP_SIZE(size))
                   : sp_driver_status(result, "cuMemHostAlloc");
    }
    *record = made;
    *overflow = record;
    *ptr = made.start;
    return STREAMPOOL_SUCCESS;
}

static void postpone(sp_overflow_t *overflow)
{
    overflow->next = atomic_load(&postponed);
    while (!atomic_compare_exchange_weak(&postponed, &overflow->next, overflow))
        continue;
}

static streampool_status_t unpin_unless_gone(const sp_overflow_t *overflow)
{
    bool gone = false;
    CUresult result = sp_buffer_ask((uintptr_t)overflow->start, overflow->buffer_id, &gone);
    if (gone || result == CUDA_ERROR_DEINITIALIZED)
        return STREAMPOOL_SUCCESS;
    return result ? sp_driver_status(result, "cuPointerGetAttribute")
                  : sp_host_unpin_in_driver(overflow->pool, overflow->start);
}

streampool_status_t sp_overflow_unpin(sp_overflow_t *overflow)
{
    bool is_ours = overflow->process == getpid();
    if (is_ours && sp_in_host_callback()) {
        postpone(overflow);
        return STREAMPOOL_SUCCESS;
    }
    streampool_status_t status = is_ours ? unpin_unless_gone(overflow) : STREAMPOOL_SUCCESS;
    sp_meta_free(overflow);
    return status;
}

void sp_overflow_unpin_postponed(void)
{
    sp_overflow_t *overflow = SP_LOAD(postponed) ? atomic_exchange(&postponed, NULL) : NULL;
    while (overflow) {
        sp_overflow_t *next = overflow->next;
        sp_overflow_unpin(overflow);
        overflow = next;
    }
}
