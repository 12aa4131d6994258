#include "pool/ledger/slab.h"

#include "base/meta.h"
#include "pool/pool.h"

#include <search.h>

/* ---- Looking ---- */

bool sp_slab_is_idle(const sp_pool_t *pool, const sp_slab_t *slab)
{
    SP_ASSERT_LOCKED(pool);
    return slab->state == SP_SLAB_IDLE || sp_heap_has_chain(&pool->reserve.heap, slab->first);
}

/* Memory that overlaps compares equal. */
static int compare(const void *left, const void *right)
{
    const sp_plain_t *a = left;
    const sp_plain_t *b = right;
    return (a->start >= b->start + b->size) - (b->start >= a->start + a->size);
}

sp_slab_t *sp_slab_find(sp_pool_t *pool, uint64_t start, uint64_t size)
{
    SP_ASSERT_LOCKED(pool);
    sp_plain_t memory = {.start = start, .size = size};
    sp_slab_t **found = tfind(&memory, &pool->slabs.by_address, compare);
    return found ? *found : NULL;
}

sp_slab_t *sp_slab_find_idle(sp_pool_t *pool, uint64_t size)
{
    const sp_range_t *first = sp_heap_find_closest(&pool->slabs.on_offer, size);
    return first ? sp_slab_find(pool, sp_range_start(first), 1) : NULL;
}

uint64_t sp_slab_idle_bytes(const sp_pool_t *pool)
{
    const sp_slab_t *initial = pool->slabs.initial;
    bool counts = initial && sp_slab_is_idle(pool, initial);
    return pool->slabs.idle_bytes + (counts ? initial->memory.size : 0);
}

void sp_slab_mark(sp_pool_t *pool, sp_slab_t *slab, sp_mark_t mark, bool marked)
{
    SP_ASSERT_LOCKED(pool);
    pool->slabs.marked_bytes -= slab->marks ? slab->memory.size : 0;
    slab->marks = marked ? slab->marks | mark : slab->marks & ~mark;
    pool->slabs.marked_bytes += slab->marks ? slab->memory.size : 0;
}

/* ---- In use, and idle ---- */

static void set_state(sp_pool_t *pool, sp_slab_t *slab, sp_slab_state_t state, uint64_t strandable)
{
    SP_ASSERT_LOCKED(pool);
    pool->slabs.strandable_bytes += strandable - slab->strandable;
    slab->strandable = strandable;
    slab->state = state;
}

/* The caller owns the slab's one range. A spent slab is the first to go back. */
static void enter_idle(sp_pool_t *pool, sp_slab_t *slab)
{
    sp_slabs_t *slabs = &pool->slabs;
    set_state(pool, slab, SP_SLAB_IDLE, 0);
    slabs->idle_bytes += slab->memory.size;
    (slab->spent ? sp_list_prepend : sp_list_append)(&slabs->idle, &slab->among_idle);
    if (!slab->spent)
        sp_heap_insert(&slabs->on_offer, slab->first);
}

/* Afterwards the caller owns the slab's one range. */
static void leave_idle(sp_pool_t *pool, sp_slab_t *slab)
{
    SP_ASSERT(slab->state == SP_SLAB_IDLE);
    pool->slabs.idle_bytes -= slab->memory.size;
    sp_list_remove(&slab->among_idle);
    if (!slab->spent)
        sp_heap_remove(&pool->slabs.on_offer, slab->first);
}

void sp_slab_split(sp_pool_t *pool, sp_slab_t *slab)
{
    leave_idle(pool, slab);
    set_state(pool, slab, SP_SLAB_SPLIT, slab == pool->slabs.initial ? 0 : slab->memory.size);
    sp_heap_insert(&pool->reserve.heap, slab->first);
}

/* The driver would have taken whole pages for the block too, so only the pages beyond are lost. */
sp_range_t *sp_slab_take_whole(sp_pool_t *pool, sp_slab_t *slab, uint64_t size)
{
    sp_heap_t *heap = &pool->reserve.heap;
    sp_slab_split(pool, slab);
    if (!sp_heap_carve(heap, slab->first, size)) {
        sp_slab_regain_first(pool, slab->first);
        return NULL;
    }
    if ((slab->rest = sp_range_right(slab->first)))
        sp_heap_remove(heap, slab->rest);
    pool->slabs.rest_bytes += slab->memory.size - size;
    set_state(pool, slab, SP_SLAB_WHOLE, sp_less(slab->memory.size, sp_plain_pages(size)));
    return slab->first;
}

/*
 * A whole slab's block may have been freed into an arena, and cut up there. Then the slab is split.
 */
void sp_slab_regain_first(sp_pool_t *pool, const sp_range_t *first)
{
    sp_heap_t *heap = &pool->reserve.heap;
    sp_slab_t *slab = sp_slab_find(pool, sp_range_start(first), 1);
    if (!slab || slab == pool->slabs.initial)
        return;
    if (slab->rest) {
        pool->slabs.rest_bytes -= sp_range_size(slab->rest);
        sp_heap_insert(heap, slab->rest);
        slab->rest = NULL;
    }
    if (sp_heap_has_chain(heap, slab->first)) {
        sp_heap_remove(heap, slab->first);
        enter_idle(pool, slab);
    } else {
        set_state(pool, slab, SP_SLAB_SPLIT, slab->memory.size);
    }
}

/* ---- Coming and going ---- */

/* The caller owns the slab's one range, and the slab is in the tree. */
static void list(sp_pool_t *pool, sp_slab_t *slab)
{
    sp_list_prepend(&pool->slabs.all, &slab->link);
    enter_idle(pool, slab);
}

static void discard(sp_pool_t *pool, sp_slab_t *slab)
{
    if (slab->first)
        sp_stock_put(&pool->reserve.heap.stock, slab->first);
    sp_meta_free(slab);
}

sp_slab_t *sp_slab_add(sp_pool_t *pool, sp_plain_t memory, bool initial)
{
    SP_ASSERT_LOCKED(pool);
    sp_slabs_t *slabs = &pool->slabs;
    sp_slab_t *slab = sp_meta_alloc(sizeof *slab);
    if (!slab)
        return NULL;
    *slab = (sp_slab_t){.memory = memory, .first = sp_stock_take(&pool->reserve.heap.stock)};
    if (!slab->first || !tsearch(slab, &slabs->by_address, compare)) {
        discard(pool, slab);
        return NULL;
    }
    sp_range_begin_chain(slab->first, memory.start, memory.size);
    list(pool, slab);
    if (initial)
        sp_slab_split(pool, slabs->initial = slab);
    slabs->bytes += memory.size;
    sp_totals_count_growth(pool);
    slabs->largest = sp_max(slabs->largest, memory.size);
    return slab;
}

/* The slab leaves the tree now, since the driver may give its addresses out again at once. */
static void unlist(sp_pool_t *pool, sp_slab_t *slab)
{
    tdelete(slab, &pool->slabs.by_address, compare);
    sp_list_remove(&slab->link);
    set_state(pool, slab, SP_SLAB_LEAVING, 0);
    if (slab == pool->slabs.initial)
        pool->slabs.initial = NULL;
}

void sp_slab_set_aside(sp_pool_t *pool, sp_slab_t *slab)
{
    SP_ASSERT(sp_slab_is_idle(pool, slab));
    if (slab->state == SP_SLAB_IDLE)
        leave_idle(pool, slab);
    else
        sp_heap_remove(&pool->reserve.heap, slab->first);
    unlist(pool, slab);
    pool->slabs.leaving_bytes += slab->memory.size;
    sp_pending_begin(pool, slab->memory.size);
}

/* With no host memory for the tree either, the slab is lost until its context ends. */
static void end_leaving(sp_pool_t *pool, sp_slab_t *slab, bool stays)
{
    pool->slabs.leaving_bytes -= slab->memory.size;
    sp_pending_end(pool, slab->memory.size);
    if (stays && tsearch(slab, &pool->slabs.by_address, compare)) {
        list(pool, slab);
        return;
    }
    sp_slab_mark(pool, slab, SP_MARK_PINNED | SP_MARK_PROGRAM, false);
    pool->slabs.bytes -= slab->memory.size;
    discard(pool, slab);
}

void sp_slab_finish_return(sp_pool_t *pool, sp_slab_t *slab, bool returned)
{
    pool->totals.returns += returned;
    end_leaving(pool, slab, !returned && !SP_LOAD(pool->retired));
}

void sp_slab_forget(sp_pool_t *pool, sp_slab_t *slab)
{
    if (sp_slab_is_idle(pool, slab)) {
        sp_slab_set_aside(pool, slab);
        end_leaving(pool, slab, false);
    } else {
        /* Another thread is freeing one of the slab's blocks, and keeps that range. */
        unlist(pool, slab);
        sp_meta_free(slab);
    }
}
