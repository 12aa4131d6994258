#include "pool/api/expose.h"

#include "driver/sanitizer.h"
#include "pool/context/block.h"
#include "pool/context/gate.h"
#include "pool/growth/reclaim.h"
#include "pool/ledger/registry.h"
#include "pool/order/fence.h"
#include "pool/pool.h"
#include "store/regions.h"

#include <stdlib.h>

/* For the passthrough option. A failure leaves the memory to the next free. */
static void give_back(sp_pool_t *pool)
{
    sp_reclaim_trim(pool, (sp_shrink_t){.last_resort = true}, true);
}

/* ---- The end of a context, when the tool looks for leaks ---- */

/* A freed block that a graph or a transfer has held is no leak. */
void sp_pool_wind_up(unsigned long long id)
{
    sp_pool_t *pool = sp_scrutiny() ? sp_pool_find(id) : NULL;
    if (!pool || !sp_witness_exists(pool) || !sp_pool_may_be_alive(pool))
        return;
    if (sp_scrutiny() == SP_SCRUTINY_REGIONS)
        sp_regions_end_lingering(id);
    else
        give_back(pool);
}

static void wind_up_every_pool(void)
{
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next)
        sp_pool_wind_up(pool->context.id);
}

/* The CUDA runtime has started by the first allocation, so its own exit handler runs after ours. */
static void listen_for_exit(void)
{
    static atomic_bool listening;
    if (!atomic_exchange(&listening, true) && sp_sanitizer_is_attached())
        atexit(wind_up_every_pool);
}

/* ---- Allocating ---- */

sp_shape_t sp_expose_widen(sp_pool_t *pool, sp_shape_t shape)
{
    if (sp_scrutiny() != SP_SCRUTINY_REGIONS)
        return shape;
    sp_pool_lock(pool);
    shape.size += sp_gap_length(pool, shape.size);
    sp_pool_unlock(pool);
    if (!shape.plain)
        shape.size = sp_cache_round(shape.size); /* as a graph rounds it, to reuse the range */
    return shape;
}

static void count_gap(sp_pool_t *pool, const sp_range_t *block,
                      void (*count)(sp_pool_t *, const sp_range_t *))
{
    sp_pool_lock(pool);
    count(pool, block);
    sp_pool_unlock(pool);
}

static void begin_region(const sp_range_t *block, bool reused_by_graph)
{
    uint64_t size = sp_block_requested_size(block);
    sp_context_announce_slow_call(); /* the tool may want an interpreter's lock */
    if (reused_by_graph)
        sp_regions_join(sp_range_start(block), size);
    else
        sp_regions_begin(sp_range_start(block), size, sp_range_size(block));
}

/* Gives a new block the size that was asked for. Returns the block, unless its context is gone. */
static sp_range_t *expose(uint64_t address, uint64_t size, bool reused_by_graph)
{
    sp_range_t *block = NULL;
    const sp_origin_t *origin = sp_block_find_origin(sp_as_pointer(address), &block);
    if (!origin)
        return NULL;
    SP_STORE(block->label, sp_label_new(sp_range_size(block) - size));
    count_gap(origin->pool, block, sp_gap_begin);
    if (sp_scrutiny() == SP_SCRUTINY_REGIONS)
        begin_region(block, reused_by_graph);
    return block;
}

void sp_expose_reused(uint64_t address, uint64_t size)
{
    expose(address, size, true);
}

/*
 * Gaps and the quarantine scatter the live blocks, and each block pins its slab. So a block is
 * placed as a plain one, since those have a bound on what they strand (ledger/allowance.h).
 */
streampool_status_t sp_expose_allocate(sp_origin_t *origin, sp_shape_t shape, uint64_t *address)
{
    sp_pool_t *pool = origin->pool;
    sp_arena_t *arena = origin->arena;
    if (arena) /* records the fence that earlier frees are owed */
        sp_fence_hand_back(arena, SP_HAND_BACK_EXCESS);
    sp_shape_t widened = sp_expose_widen(pool, shape);
    if (shape.plain || shape.alignment == SP_GRAIN)
        widened = sp_shape_plain(widened.size);

    /* An out-of-memory handler's calls can make this thread drop its reference to the arena. */
    sp_arena_retain(arena);
    streampool_status_t status = sp_refill(&pool->any_stream, widened, address);
    sp_range_t *block = status ? NULL : expose(*address, shape.size, false);
    if (block && arena)
        sp_arena_adopt(arena, block);
    sp_arena_release(arena);
    listen_for_exit();
    return status;
}

/* ---- Freeing ---- */

static bool may_be_capturing(CUstream stream)
{
    bool capturing = false;
    return sp_gate_ask_capture(stream, &capturing) || capturing;
}

/*
 * Sends the block to the quarantine, and sets whether a graph or a transfer has it. A graph must be
 * able to reuse its own blocks, or a long capture would need memory for them all.
 */
static streampool_status_t quarantine(sp_claim_t claim, bool *is_held)
{
    sp_pool_t *pool = claim.origin->pool;
    sp_pool_lock(pool);
    for (const sp_use_t *use = claim.block->uses; use; use = use->next)
        *is_held |= sp_use_may_queue_work(use);
    bool is_spared =
        sp_scrutiny() == SP_SCRUTINY_REGIONS && *is_held && sp_use_of_owner(claim.block);
    streampool_status_t status = is_spared ? STREAMPOOL_SUCCESS : sp_use_quarantine(claim.block);
    sp_pool_unlock(pool);
    return status;
}

/* Whether a graph may take the block, even by way of the default stream in the block's context. */
static bool may_go_to_a_graph(sp_pool_t *pool, CUstream stream)
{
    if (sp_gate_has_captures())
        return true;
    if (!stream || sp_in_host_callback())
        return false;
    if (may_be_capturing(stream))
        return true;
    if (sp_context_is_current(pool->context.id))
        return false;
    sp_entrance_t entrance;
    bool captures = !sp_pool_enter(pool, &entrance) && may_be_capturing(CU_STREAM_PER_THREAD);
    sp_pool_leave(entrance);
    return captures;
}

/* Returns whether the block's region is over, and does not linger. */
static bool end_region(sp_claim_t claim, sp_after_t after, bool is_held)
{
    /* The one origin that a free may find capturing is this thread's default stream. */
    CUstream stream = after.origin ? CU_STREAM_PER_THREAD : after.stream;
    bool lingers = is_held || may_go_to_a_graph(claim.origin->pool, stream);
    sp_context_announce_slow_call();
    sp_regions_end(sp_range_start(claim.block), sp_block_requested_size(claim.block), lingers);
    return !lingers;
}

streampool_status_t sp_expose_free(sp_claim_t claim, sp_after_t after, sp_release_t *release)
{
    sp_pool_t *pool = claim.origin->pool;
    bool is_held = false;
    streampool_status_t status = quarantine(claim, &is_held);
    if (status) {
        sp_block_restore(claim);
        return status;
    }
    /* The region ends first, since another thread may have the bytes once the block is free. */
    bool has_ended = sp_scrutiny() == SP_SCRUTINY_REGIONS && end_region(claim, after, is_held);
    count_gap(pool, claim.block, sp_gap_end);
    status = release(claim, after);
    if (status && !sp_pool_is_retired(pool)) { /* the block is live again */
        count_gap(pool, claim.block, sp_gap_begin);
        if (has_ended)
            begin_region(claim.block, false);
    }
    if (!status && sp_scrutiny() == SP_SCRUTINY_PASSTHROUGH && !sp_in_host_callback())
        give_back(pool);
    return status;
}
