#include "pool/ledger/use.h"

#include "base/error.h"
#include "base/meta.h"
#include "pool/pool.h"

/* The block's use that is like `wanted`, made now if need be, or NULL. */
static sp_use_t *find_or_add(sp_range_t *block, sp_use_t wanted)
{
    for (sp_use_t *use = block->uses; use; use = use->next)
        if (use->kind == wanted.kind && use->arena == wanted.arena &&
            use->capture == wanted.capture)
            return use;
    sp_use_t *use = sp_meta_alloc(sizeof *use);
    if (!use)
        return NULL;
    *use = wanted;
    use->block = block;
    use->next = block->uses;
    block->uses = use;
    if (use->arena)
        sp_arena_retain_locked(use->arena);
    if (use->capture)
        sp_capture_retain(use->capture);
    return use;
}

/* Returns the use that followed. */
static sp_use_t *destroy(sp_use_t *use)
{
    sp_use_t *next = use->next;
    if (use->arena)
        sp_arena_release_locked(use->arena);
    if (use->capture)
        sp_capture_release(use->capture);
    sp_meta_free(use);
    return next;
}

streampool_status_t sp_use_add(sp_range_t *block, sp_arena_t *arena)
{
    sp_use_t wanted = {.kind = arena ? SP_USE_STREAM : SP_USE_CONTEXT, .arena = arena};
    return find_or_add(block, wanted) ? STREAMPOOL_SUCCESS : SP_FAIL_HOST_MEMORY();
}

sp_use_t *sp_use_in_graph(sp_range_t *block, sp_capture_t *capture)
{
    return find_or_add(block, (sp_use_t){.kind = SP_USE_GRAPH, .capture = capture});
}

sp_use_t *sp_use_of_owner(const sp_range_t *block)
{
    sp_use_t *use = block->uses;
    while (use && !use->owned)
        use = use->next;
    return use;
}

bool sp_use_mark_overflow(sp_range_t *block)
{
    return find_or_add(block, (sp_use_t){.kind = SP_USE_OVERFLOW}) != NULL;
}

streampool_status_t sp_use_quarantine(sp_range_t *block)
{
    sp_use_t wanted = {.kind = SP_USE_QUARANTINE};
    return find_or_add(block, wanted) ? STREAMPOOL_SUCCESS : SP_FAIL_HOST_MEMORY();
}

sp_use_t *sp_use_lend(sp_range_t *block)
{
    sp_use_t *use = find_or_add(block, (sp_use_t){.kind = SP_USE_LOANS});
    if (use)
        use->loans++;
    return use;
}

/* ---- Dropping a block's uses ---- */

static void keep_only(sp_range_t *block, bool (*stays)(const sp_use_t *))
{
    sp_use_t *uses = block->uses;
    block->uses = NULL;
    while (uses) {
        sp_use_t *use = uses;
        uses = use->next;
        if (stays(use)) {
            use->next = block->uses;
            block->uses = use;
        } else {
            destroy(use);
        }
    }
}

static bool is_lent(const sp_use_t *use)
{
    return use->loans;
}

bool sp_use_may_queue_work(const sp_use_t *use)
{
    const sp_capture_t *capture = use->capture;
    return capture ? capture->keepers || !capture->graph_is_gone : is_lent(use);
}

static bool outlasts_a_wait(const sp_use_t *use)
{
    return sp_use_may_queue_work(use) || use->kind == SP_USE_QUARANTINE;
}

static bool has_not_ended(const sp_use_t *use)
{
    return use->kind == SP_USE_STREAM || use->kind == SP_USE_CONTEXT || outlasts_a_wait(use);
}

void sp_use_drop_ended(sp_range_t *block)
{
    keep_only(block, has_not_ended);
}

void sp_use_drop_awaited(sp_range_t *block)
{
    keep_only(block, outlasts_a_wait);
}

void sp_use_drop_all(sp_range_t *block)
{
    keep_only(block, is_lent);
    if (block->uses)
        block->uses->block = NULL;
    block->uses = NULL;
}

/* ---- Stacks ---- */

void sp_use_move(sp_use_t **to, sp_use_t **from)
{
    while (*from) {
        sp_use_t *use = *from;
        *from = use->next;
        use->next = *to;
        *to = use;
    }
}

uint64_t sp_use_bytes(const sp_use_t *uses)
{
    uint64_t bytes = 0;
    for (; uses; uses = uses->next)
        bytes += sp_range_size(uses->block);
    return bytes;
}

void sp_use_end(sp_pool_t *pool, sp_use_t *uses)
{
    SP_ASSERT_LOCKED(pool);
    while (uses) {
        sp_range_t *block = uses->block;
        SP_ASSERT(uses->block_is_freed && block->uses_left > 0);
        uses = destroy(uses);
        if (--block->uses_left == 0)
            sp_reserve_settle(pool, block);
    }
}

void sp_use_end_loan(sp_pool_t *pool, sp_use_t *use)
{
    SP_ASSERT_LOCKED(pool);
    SP_ASSERT(use->loans > 0);
    if (--use->loans)
        return;
    if (!use->block) {
        destroy(use);
    } else if (use->block_is_freed) {
        pool->loans.bytes -= sp_range_size(use->block);
        pool->loans.settled++;
        sp_use_end(pool, use);
        pthread_cond_broadcast(&pool->loans.one_settled);
    }
}
