#include "host/excess.h"

#include "base/error.h"
#include "base/meta.h"
#include "base/size.h"
#include "host/state.h"

#include <unistd.h>

struct sp_excess {
    void *start;
    unsigned long long buffer_id; /* tells this memory from what a device reset puts in its place */
    sp_pool_t *pool;              /* of the context that pinned the memory */
    pid_t process;                /* a forked child has the record, but not the memory */
    sp_excess_t *next;            /* in `postponed` */
};

/* A stack that threads push one record on, or take whole. */
static _Atomic(sp_excess_t *) postponed;

streampool_status_t sp_excess_pin(void **ptr, size_t size, unsigned flags, sp_excess_t **excess)
{
    sp_excess_t made = {.process = getpid()};
    streampool_status_t status = sp_pool_current(&made.pool);
    sp_excess_t *record = status ? NULL : sp_meta_alloc(sizeof *record);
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
    *excess = record;
    *ptr = made.start;
    return STREAMPOOL_SUCCESS;
}

static void postpone(sp_excess_t *excess)
{
    excess->next = atomic_load(&postponed);
    while (!atomic_compare_exchange_weak(&postponed, &excess->next, excess))
        continue;
}

static streampool_status_t unpin_unless_gone(const sp_excess_t *excess)
{
    bool gone = false;
    CUresult result = sp_buffer_ask((uintptr_t)excess->start, excess->buffer_id, &gone);
    if (gone || result == CUDA_ERROR_DEINITIALIZED)
        return STREAMPOOL_SUCCESS;
    return result ? sp_driver_status(result, "cuPointerGetAttribute")
                  : sp_host_unpin_in_driver(excess->pool, excess->start);
}

streampool_status_t sp_excess_unpin(sp_excess_t *excess)
{
    bool is_ours = excess->process == getpid();
    if (is_ours && sp_in_host_callback()) {
        postpone(excess);
        return STREAMPOOL_SUCCESS;
    }
    streampool_status_t status = is_ours ? unpin_unless_gone(excess) : STREAMPOOL_SUCCESS;
    sp_meta_free(excess);
    return status;
}

void sp_excess_unpin_postponed(void)
{
    sp_excess_t *excess = SP_LOAD(postponed) ? atomic_exchange(&postponed, NULL) : NULL;
    while (excess) {
        sp_excess_t *next = excess->next;
        sp_excess_unpin(excess);
        excess = next;
    }
}
