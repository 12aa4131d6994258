#include "pool/ledger/registry.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/meta.h"
#include "pool/ledger/keeper.h"
#include "pool/ledger/sweep.h"
#include "pool/pool.h"
#include "range/map.h"
#include "trace/trace.h"

atomic_size_t sp_pools_at_work;
static sp_pool_t *_Atomic newest;
static bool lost_in_fork;

sp_pool_t *sp_pool_newest(void)
{
    return SP_ACQUIRE(newest);
}

sp_pool_t *sp_pool_find(unsigned long long context_id)
{
    sp_pool_t *pool = sp_pool_newest();
    while (pool && pool->context.id != context_id)
        pool = pool->next;
    return pool;
}

const sp_context_t *sp_pool_context(const sp_pool_t *pool)
{
    return &pool->context;
}

/* ---- Making ---- */

/* Zeroed memory is the start of every other field. */
static void init_lists_and_locks(sp_pool_t *pool)
{
    /* The lock is held for less time than a sleep takes, so waiters should spin first. */
    pool->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    sp_condition_init(&pool->loans.one_settled);
    sp_condition_init(&pool->captures.one_ended);
    sp_list_init(&pool->slabs.all);
    sp_list_init(&pool->slabs.idle);
    sp_list_init(&pool->batches.busy);
    sp_list_init(&pool->batches.spares);
    sp_batch_list_init(&pool->deferred.batches, NULL);
    sp_list_init(&pool->captures.kept);
    sp_list_init(&pool->announcements.running);
    sp_list_init(&pool->announcements.spares);
    sp_list_init(&pool->arenas.all);
    for (size_t i = 0; i < SP_ARENA_BUCKETS; i++)
        sp_list_init(&pool->arenas.buckets[i]);
}

sp_pool_t *sp_pool_create(const sp_context_t *context, CUdevice device, uint64_t device_bytes)
{
    sp_pool_t *pool = sp_meta_alloc(sizeof *pool);
    if (!pool)
        return NULL;
    pool->context = *context;
    pool->device = device;
    pool->device_bytes = device_bytes;
    pool->any_stream = (sp_origin_t){.pool = pool, .context_id = context->id};
    init_lists_and_locks(pool);

    sp_pool_lock(pool);
    sp_budget_count_growth(pool, false);
    sp_allowance_read_options(pool);
    pool->arenas.legacy = sp_arena_open(
        pool, (sp_stream_t){.kind = STREAMPOOL_ARENA_LEGACY, .handle = CU_STREAM_LEGACY});
    sp_pool_unlock(pool);
    if (pool->arenas.legacy)
        return pool;
    sp_meta_free(pool);
    return NULL;
}

sp_pool_t *sp_pool_publish(sp_pool_t *pool)
{
    sp_pool_t *head = sp_pool_newest();
    do {
        sp_pool_t *winner = sp_pool_find(pool->context.id);
        if (winner) {
            sp_meta_free(pool->arenas.legacy);
            sp_meta_free(pool);
            return winner;
        }
        pool->next = head;
    } while (!atomic_compare_exchange_strong(&newest, &head, pool));
    sp_pools_at_work++;
    return pool;
}

/* ---- Retiring ---- */

static void end_blocks(sp_pool_t *pool, sp_run_t run, bool on_pages)
{
    uint64_t end = sp_run_end(run);
    for (sp_range_t *block; end > run.start && (block = sp_map_find_below(end - 1, run.start));) {
        end = sp_range_start(block);
        bool survives = on_pages && sp_label_tag(SP_LOAD(block->label));
        if (!survives && atomic_exchange(&block->origin, NULL)) {
            sp_trace_row(SP_ACTION_FREE, end, sp_block_requested_size(block), NULL);
            sp_use_drop_all(block);
            sp_reserve_put(pool, block);
        }
    }
}

static void forget_slab(sp_pool_t *pool, sp_slab_t *slab)
{
    end_blocks(pool, (sp_run_t){slab->memory.start, slab->memory.size}, false);
    sp_trace_row(SP_ACTION_RETURN_SLAB, slab->memory.start, slab->memory.size, NULL);
    sp_slab_forget(pool, slab);
}

static void end_blocks_on_pages(sp_pool_t *pool)
{
    for (const sp_space_t *space = pool->pages.spaces; space; space = space->next)
        SP_SPACE_EACH_RUN (run, space)
            end_blocks(pool, run, true);
}

void sp_registry_retire(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    if (!sp_pool_is_retired(pool)) {
        SP_STORE(pool->retired, true);
        sp_pools_at_work--;
        sp_trace_row(SP_ACTION_TEARDOWN, 0, 0, NULL);
        /*
         * The fast path claims a thread's own block with a plain store (api/free.c), which would
         * race with our claims below. An arena without an owner keeps its thread off that path.
         */
        SP_LIST_EACH (link, &pool->arenas.all)
            sp_biased_lock_disown(&sp_arena_at(link)->lock);
        sp_keeper_overrule_all(pool);
        sp_sweep_end(pool, sp_sweep_begin(pool));
        SP_LIST_EACH (link, &pool->slabs.all)
            forget_slab(pool, sp_slab_at(link));
        end_blocks_on_pages(pool);
    }
    sp_pool_unlock(pool);
}

bool sp_pool_is_retired(const sp_pool_t *pool)
{
    return SP_LOAD(pool->retired);
}

bool sp_pool_lost_in_fork(void)
{
    return lost_in_fork;
}

static void forget(void)
{
    lost_in_fork |= SP_LOAD(newest) != NULL;
    SP_STORE(newest, NULL);
    sp_pools_at_work = 0;
}
SP_IN_FORKED_CHILD(forget)
