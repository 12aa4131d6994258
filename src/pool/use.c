#include "pool/use.h"

#include "base/error.h"
#include "base/meta.h"
#include "pool/fence.h"

/* The block's use by the arena, made now if it has none. NULL if host memory ran out. */
static sp_use_t *use_by(sp_range_t *block, sp_arena_t *arena)
{
    for (sp_use_t *use = block->note; use; use = use->next)
        if (use->arena == arena)
            return use;
    sp_use_t *use = sp_meta_alloc(sizeof *use);
    if (!use)
        return NULL;
    *use = (sp_use_t){.next = block->note, .arena = arena, .block = block};
    block->note = use;
    if (arena)
        arena->references++;
    return use;
}

streampool_status_t sp_use_add(sp_range_t *block, sp_arena_t *arena)
{
    return use_by(block, arena) ? STREAMPOOL_SUCCESS : SP_FAIL_HOST_MEMORY();
}

/* Returns the use that followed. */
static sp_use_t *destroy(sp_use_t *use)
{
    sp_use_t *next = use->next;
    if (use->arena)
        use->arena->references--;
    sp_meta_free(use);
    return next;
}

static void dispatch_loans(sp_pool_t *pool, sp_use_t *use)
{
    use->next = NULL;
    use->dispatched = true;
    if (use->loans)
        pool->held_by_loans += sp_range_size(use->block);
    else
        sp_use_settle(pool, use);
}

static void dispatch_to_arena(sp_pool_t *pool, sp_use_t *use)
{
    /* A graph that has been released may still be running, on any stream. */
    bool released = use->arena->stream.kind == STREAMPOOL_ARENA_CAPTURE && !use->arena->holding;
    sp_arena_t *arena = released ? pool->deferred_arena : use->arena;
    if (arena->holding)
        pool->held_by_graphs += sp_range_size(use->block);
    sp_biased_lock(&arena->lock);
    use->next = arena->owed;
    arena->owed = use;
    sp_biased_unlock(&arena->lock);
    if (arena->closed)
        sp_fence_drain_closed(arena);
}

void sp_use_dispatch(sp_pool_t *pool, sp_range_t *block)
{
    sp_use_t *uses = block->note;
    block->note = NULL;
    block->holds = 0;
    for (const sp_use_t *use = uses; use; use = use->next)
        block->holds++;
    pool->stats.pending_bytes += sp_range_size(block);

    while (uses) {
        sp_use_t *use = uses;
        uses = use->next;
        (use->arena ? dispatch_to_arena : dispatch_loans)(pool, use);
    }
}

void sp_use_settle(sp_pool_t *pool, sp_use_t *uses)
{
    while (uses) {
        sp_range_t *block = uses->block;
        uses = destroy(uses);
        if (--block->holds == 0) {
            pool->stats.pending_bytes -= sp_range_size(block);
            sp_heap_insert(&pool->reserve, block);
        }
    }
}

static void keep_only(sp_range_t *block, bool (*stays)(const sp_use_t *))
{
    sp_use_t *uses = block->note;
    block->note = NULL;
    while (uses) {
        sp_use_t *use = uses;
        uses = use->next;
        if (stays(use)) {
            use->next = block->note;
            block->note = use;
        } else {
            destroy(use);
        }
    }
}

static bool is_current(const sp_use_t *use)
{
    return use->arena || use->loans;
}

static bool is_lent(const sp_use_t *use)
{
    return use->loans;
}

static bool outlasts_a_wait(const sp_use_t *use)
{
    return use->arena ? use->arena->stream.kind == STREAMPOOL_ARENA_CAPTURE : is_lent(use);
}

void sp_use_prune(sp_range_t *block)
{
    keep_only(block, is_current);
}

void sp_use_forget(sp_range_t *block)
{
    keep_only(block, outlasts_a_wait);
}

void sp_use_abandon(sp_range_t *block)
{
    keep_only(block, is_lent);
    sp_use_t *loans = block->note;
    if (loans)
        loans->block = NULL;
    block->note = NULL;
}

sp_use_t *sp_use_lend(sp_range_t *block)
{
    sp_use_t *use = use_by(block, NULL);
    if (use)
        use->loans++;
    return use;
}

bool sp_use_end_loan(sp_pool_t *pool, sp_use_t *use)
{
    if (--use->loans || (use->block && !use->dispatched))
        return false;
    if (!use->block) {
        destroy(use);
        return false;
    }
    pool->held_by_loans -= sp_range_size(use->block);
    sp_use_settle(pool, use);
    return true;
}

void sp_use_release_graph(sp_arena_t *graph)
{
    sp_pool_t *pool = graph->pool;
    sp_use_t *uses = NULL;
    graph->holding = false;
    sp_biased_lock(&graph->lock);
    sp_use_move(&uses, &graph->owed);
    sp_biased_unlock(&graph->lock);
    for (const sp_use_t *use = uses; use; use = use->next)
        pool->held_by_graphs -= sp_range_size(use->block);
    sp_biased_lock(&pool->deferred_arena->lock);
    sp_use_move(&pool->deferred_arena->owed, &uses);
    sp_biased_unlock(&pool->deferred_arena->lock);
}

void sp_use_move(sp_use_t **to, sp_use_t **from)
{
    while (*from) {
        sp_use_t *use = *from;
        *from = use->next;
        use->next = *to;
        *to = use;
    }
}
