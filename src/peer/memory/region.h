/*
 * Regions: the only memory of ours that a peer ever reads.
 *
 * A window is a region that messages are copied through, a few slots at a time. Each CUDA context
 * has one on its device, and there is one on the host for the network. The slab of a pool's
 * initial_size is a region too, whose blocks need no such copy. A peer may have a region mapped at
 * any time, so regions are made on first use and never freed.
 */
#ifndef SP_PEER_MEMORY_REGION_H
#define SP_PEER_MEMORY_REGION_H

#include "peer/memory/buffer.h"
#include "peer/ucx/fabric.h"

enum {
    SP_WINDOW_SLOTS = 64
};

typedef struct sp_region {
    struct sp_region *next;
    sp_key_t key;
    ucp_mem_h memory;              /* NULL while the region could not be made */
    int64_t pause, next_try;       /* until then */
    unsigned long long context_id; /* 0 on the host */
    uint64_t name;                 /* among the context's regions */

    /* Of a window. A slab has a slot_size of 0. */
    uint64_t slot_size;
    uint64_t taken;                  /* a bit for each slot */
    CUevent filled[SP_WINDOW_SLOTS]; /* behind the copy into the slots that start there */
} sp_region_t;

/* Neighbouring slots of a window. */
typedef struct sp_slots {
    unsigned first, count;
} sp_slots_t;

/* The region that the buffer's bytes can be fetched from, or NULL if none can be had just now. */
sp_region_t *sp_region_for(sp_buffer_t *buffer, sp_medium_t medium);

/*
 * Slots for the first part of `size` bytes, or none. A connection that holds `held` slots gets more
 * only up to three times those that stay free, so a stopped peer leaves room for the others.
 */
sp_slots_t sp_window_take(sp_region_t *window, uint64_t size, unsigned held);
void sp_window_give_back(sp_region_t *window, sp_slots_t slots);

/* Starts to copy part of the buffer into the slots. The second call asks whether that is done. */
streampool_status_t sp_window_fill(sp_region_t *window, sp_slots_t slots, sp_buffer_t *buffer,
                                   sp_part_t part);
streampool_status_t sp_window_poll(const sp_region_t *window, sp_slots_t slots);

/* At exit, before UCX goes. */
void sp_region_forget_all(void);

#endif
