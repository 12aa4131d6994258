/* The pinned pool's state, and the pinning of its regions. All of it needs sp_host.lock. */
#ifndef SP_HOST_STATE_H
#define SP_HOST_STATE_H

#include "base/lock.h"
#include "host/layout.h"

typedef struct sp_host_block {
    sp_span_t span; /* the size is as requested */
    sp_list_t in_all;
    sp_list_t in_pending;
    struct sp_host_block *next_taken; /* while a thread has it out of the pending lists */
    sp_region_t *region;
    uint64_t id;
    bool live;
    CUevent event; /* while pending, in the region's context; NULL until there is a fence */

    /* For a pending block with no fence: the default stream that it follows, or NULL for all. */
    CUstream stream;
    uint64_t thread;   /* the sp_host_thread() that can name `stream`, or 0 for any */
    bool needs_a_wait; /* the block follows every context, which no one fence can cover */
} sp_host_block_t;

typedef struct sp_host {
    pthread_mutex_t lock;
    pthread_cond_t changed; /* a region has stopped changing */
    sp_host_arena_t *arenas;
    void *pinned_regions; /* tsearch() trees */
    void *live_blocks;
    sp_list_t blocks;
    sp_list_t pending;  /* behind a fence, oldest first */
    sp_list_t unfenced; /* pending too, but with no fence yet */
    streampool_host_stats_t stats;
} sp_host_t;

extern sp_host_t sp_host __attribute__((visibility("hidden")));

static inline void sp_host_lock(void)
{
    sp_lock(&sp_host.lock, SP_RANK_HOST_POOL);
}

static inline void sp_host_unlock(void)
{
    sp_unlock(&sp_host.lock, SP_RANK_HOST_POOL);
}

/* The two driver calls, made so that they ruin no capture. These two need no lock. */
CUresult sp_host_pin_in_driver(size_t size, unsigned flags, void **start,
                               unsigned long long *buffer_id);
streampool_status_t sp_host_unpin_in_driver(sp_pool_t *pool, void *start);

/* The pinned_max_size option. */
uint64_t sp_host_capacity(void);

/* The arena for a context and flags, or NULL if host memory ran out. */
sp_host_arena_t *sp_host_arena(sp_pool_t *pool, unsigned flags);

/* Ends a block that is in no tree, and whose bytes may be reused. */
void sp_host_recycle(sp_host_block_t *block);

/* Forgets the memory of contexts that are gone. After an error, use no context or event. */
streampool_status_t sp_host_forget_dead(void);

/*
 * Makes sure that a region which the caller counts a block in is pinned. Its context is current.
 * STREAMPOOL_ERROR_OUT_OF_MEMORY comes with no message, since it may not be final.
 */
streampool_status_t sp_host_pin_unlocking(sp_region_t *region);

/*
 * Unpins the regions that hold no block. With `idle_only` the caller has begun a lull, and only the
 * regions go that have not been used since the last time.
 */
streampool_status_t sp_host_unpin_empty_unlocking(bool idle_only);

#endif
