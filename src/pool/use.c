#include "pool/use.h"

#include "base/error.h"
#include "base/meta.h"
#include "pool/fence.h"

streampool_status_t sp_use_add(sp_range_t *block, sp_arena_t *arena)
{
    for (const sp_use_t *use = block->note; use; use = use->next)
        if (use->arena == arena)
            return STREAMPOOL_SUCCESS;
    sp_use_t *use = sp_meta_alloc(sizeof *use);
    if (!use)
        return SP_FAIL_HOST_MEMORY();
    *use = (sp_use_t){.next = block->note, .arena = arena, .block = block};
    block->note = use;
    arena->references++;
    return STREAMPOOL_SUCCESS;
}

/* Returns the use that followed. */
static sp_use_t *destroy(sp_use_t *use)
{
    sp_use_t *next = use->next;
    use->arena->references--;
    sp_meta_free(use);
    return next;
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
        /* A graph that has been released may still be running, on any stream. */
        bool released = use->arena->stream.kind == STREAMPOOL_ARENA_CAPTURE && !use->arena->holding;
        sp_arena_t *arena = released ? pool->deferred_arena : use->arena;
        uses = use->next;
        if (arena->holding)
            pool->held_by_graphs += sp_range_size(block);
        sp_biased_lock(&arena->lock);
        use->next = arena->owed;
        arena->owed = use;
        sp_biased_unlock(&arena->lock);
        if (arena->closed)
            sp_fence_drain_closed(arena);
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

void sp_use_forget(sp_range_t *block)
{
    sp_use_t *uses = block->note;
    block->note = NULL;
    while (uses) {
        sp_use_t *use = uses;
        uses = use->next;
        if (use->arena->stream.kind == STREAMPOOL_ARENA_CAPTURE &&
            !SP_LOAD(use->arena->pool->dead)) {
            use->next = block->note;
            block->note = use;
        } else {
            destroy(use);
        }
    }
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
