/* The memory at one end of a transfer, and what the transfer must wait for before touching it. */
#ifndef SP_PEER_MEMORY_BUFFER_H
#define SP_PEER_MEMORY_BUFFER_H

#include "base/list.h"
#include "peer/memory/order.h"

typedef struct sp_buffer {
    void *address;
    size_t size;
    bool is_new; /* a pool block that is allocated later; `size` is its limit until then */
    bool on_device;
    bool waits;           /* for one of the next two */
    CUevent prior_work;   /* behind what the stream had queued before the transfer */
    sp_order_t *order;    /* of the new block */
    sp_context_t context; /* if it is on the device */
    sp_loan_t loan;       /* if it is in a pool */
    sp_list_t in_use;
} sp_buffer_t;

/* Some of a buffer's bytes. */
typedef struct sp_part {
    uint64_t offset, size;
} sp_part_t;

static inline void *sp_buffer_at(const sp_buffer_t *buffer, uint64_t offset)
{
    return sp_as_pointer((uintptr_t)buffer->address + offset);
}

/*
 * On the caller's thread, for a buffer that has only its first three fields. A stream of NULL means
 * host memory that is ready now. The buffer must be closed even if this fails.
 */
streampool_status_t sp_buffer_open(sp_buffer_t *buffer, CUstream stream);

/* ---- On the engine, which these leave in the relaxed capture mode. ---- */

/* Begins to allocate a new buffer's block. Closing frees the block, unless it has been taken. */
void sp_buffer_allocate(sp_buffer_t *buffer);
void *sp_buffer_take_block(sp_buffer_t *buffer);

/* STREAMPOOL_ERROR_NOT_READY while the buffer waits, and then how the wait ended. */
streampool_status_t sp_buffer_poll(sp_buffer_t *buffer);

/* Makes a device buffer's context current. Until the buffer is closed, some context is. */
streampool_status_t sp_buffer_use(sp_buffer_t *buffer);

void sp_buffer_close(sp_buffer_t *buffer);

#endif
