/*
 * An arena is one stream's cache: the free memory that the stream may reuse with no waiting.
 *
 * An arena is never freed, so a pointer to one is always safe to follow. Once nothing needs an
 * arena any more, the arena is reused for another stream of the same pool. Live blocks may still
 * point at the arena then, which is safe because the work of their own stream has finished.
 */
#ifndef SP_POOL_LEDGER_ARENA_H
#define SP_POOL_LEDGER_ARENA_H

#include "base/biased_lock.h"
#include "base/lock.h"
#include "pool/ledger/announcement.h"
#include "pool/ledger/batch.h"
#include "pool/ledger/budget.h"
#include "pool/ledger/life.h"
#include "pool/ledger/origin.h"

/* A stream as the pool knows it. */
typedef struct sp_stream {
    streampool_arena_kind_t kind; /* THREAD, STREAM or LEGACY */
    CUstream handle;              /* usable only during a call that names the stream */
    unsigned long long id;        /* from cuStreamGetId; 0 if it is not known or not needed */
    uint64_t thread_id;           /* of a thread's default stream, for the statistics */
} sp_stream_t;

struct sp_arena {
    sp_origin_t origin;

    /* Fixed from opening to reuse. */
    sp_pool_t *pool;
    sp_stream_t stream;

    /* Guarded by `lock`. */
    SP_CACHE_ALIGNED sp_biased_lock_t lock;
    sp_use_t *owed; /* uses that end at this stream's next fence; changed under both locks */
    uint64_t fewest_cached; /* since the last accounting, to find the pool's peak */
    uint64_t held_until;    /* it hands nothing back before it has made this many allocations */
    sp_budget_t budget;     /* but see its own rules */
    sp_cache_t cache;

    /* Guarded by the pool's lock. */
    SP_CACHE_ALIGNED sp_list_t in_pool;
    sp_list_t in_bucket;
    size_t references;         /* threads, bindings, recipients and uses that point here */
    size_t bindings;           /* of those */
    uint64_t accounted_cached; /* the arena's part of the pool's `cached_in_arenas` */
    uint64_t accounted_allocations;
    uint64_t last_active;   /* the pool's count of refills when the stream was last seen at work */
    int64_t last_active_at; /* and the time then */
    sp_life_t life;         /* written by the stream's own thread, which needs no lock to read */
    sp_batch_list_t batches;
    sp_suspicion_t suspicion;

    sp_arena_t *next_of_thread; /* private to the thread whose default stream this is */
};

enum {
    SP_ARENA_BUCKETS = 128
};

/* A pool's arenas. */
typedef struct sp_arenas {
    sp_list_t all;
    size_t count;
    sp_arena_t *legacy;        /* of the legacy default stream; fixed */
    atomic_bool any_explicit;  /* an explicit stream has had an arena; needs no lock */
    uint64_t past_allocations; /* these two: of the streams whose arenas were reused */
    uint64_t past_frees;
    sp_list_t buckets[SP_ARENA_BUCKETS]; /* of explicit streams, by id */
} sp_arenas_t;

static inline sp_arena_t *sp_arena_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, sp_arena_t, in_pool);
}

/* ---- The arena's lock ---- */

#define SP_ASSERT_ARENA_LOCKED(arena) SP_ASSERT_HELD(&(arena)->lock, SP_RANK_ARENA)

SP_INLINE void sp_arena_lock(sp_arena_t *arena)
{
    sp_lock_note_taken(&arena->lock, SP_RANK_ARENA);
    sp_biased_lock(&arena->lock);
}

SP_INLINE void sp_arena_unlock(sp_arena_t *arena)
{
    sp_lock_note_dropped(&arena->lock, SP_RANK_ARENA);
    sp_biased_unlock(&arena->lock);
}

/* The way of the thread that owns the arena, which takes no atomic instruction and can fail. */
SP_INLINE bool sp_arena_try_as_owner(sp_arena_t *arena)
{
    bool locked = sp_biased_enter(&arena->lock);
    if (locked)
        sp_lock_note_taken(&arena->lock, SP_RANK_ARENA);
    return locked;
}

SP_INLINE void sp_arena_unlock_as_owner(sp_arena_t *arena)
{
    sp_lock_note_dropped(&arena->lock, SP_RANK_ARENA);
    sp_biased_exit(&arena->lock);
}

/* The way of a thread that holds the pool's lock. Both bring the pool's totals up to date. */
void sp_arena_lock_and_account(sp_arena_t *arena);
void sp_arena_account_and_unlock(sp_arena_t *arena);

/* ---- With the arena's lock held. ---- */

/* Whether a look at each free range of the arena would take longer than a new slab does. */
SP_INLINE bool sp_arena_has_many_holes(const sp_arena_t *arena)
{
    return arena->cache.heaps[SP_TIER_FINE].count > 8192;
}

SP_INLINE bool sp_arena_is_on_hold(const sp_arena_t *arena)
{
    return arena->origin.allocations < arena->held_until;
}

SP_INLINE bool sp_arena_is_over_budget(const sp_arena_t *arena)
{
    return sp_budget_is_exceeded(&arena->budget, arena->cache.bytes, arena->origin.live) &&
           !sp_arena_is_on_hold(arena);
}

/* Lifts the arena's budget until its next allocation. */
static inline void sp_arena_hold(sp_arena_t *arena)
{
    SP_ASSERT_ARENA_LOCKED(arena);
    arena->held_until = arena->origin.allocations + 1;
}

/* Whether a caller who can name the arena's stream should record a fence on that stream. */
SP_INLINE bool sp_arena_wants_fence(const sp_arena_t *arena)
{
    return sp_arena_is_over_budget(arena) || arena->owed;
}

/* Makes a range that has just left the cache a live block, and returns its address. */
SP_INLINE uint64_t sp_arena_issue(sp_arena_t *arena, sp_range_t *block, uint64_t size)
{
    SP_ASSERT_ARENA_LOCKED(arena);
    arena->fewest_cached = sp_min(arena->fewest_cached, arena->cache.bytes);
    return sp_origin_issue(&arena->origin, block, size);
}

/* Cuts a block from a cached range that is large enough. Returns its address, or 0 on failure. */
uint64_t sp_arena_cut(sp_arena_t *arena, sp_range_t *range, sp_shape_t shape);

/* The same from any cached range, or 0. A whole shape would cost the fast path six stores. */
uint64_t sp_arena_carve(sp_arena_t *arena, uint64_t requested, uint64_t alignment);

/* The same, trying the shelves first. */
SP_INLINE uint64_t sp_arena_take(sp_arena_t *arena, sp_shape_t shape)
{
    sp_range_t *block =
        shape.alignment == SP_GRAIN ? sp_cache_unshelve(&arena->cache, shape.size) : NULL;
    return SP_LIKELY(block) ? sp_arena_issue(arena, block, shape.size)
                            : sp_arena_carve(arena, shape.size, shape.alignment);
}

/* Frees a block that has no use into the cache. Returns sp_arena_wants_fence(). */
SP_INLINE bool sp_arena_put(sp_arena_t *arena, sp_claim_t claim)
{
    SP_ASSERT_ARENA_LOCKED(arena);
    SP_ASSERT(!claim.block->uses && claim.origin->pool == arena->pool);
    sp_origin_count_free(&arena->origin, claim);
    /* A block for any stream may be of no size class, and then belongs on no shelf. */
    if (SP_LIKELY(claim.origin == &arena->origin || claim.origin->arena))
        sp_cache_put(&arena->cache, claim.block);
    else
        sp_cache_insert(&arena->cache, claim.block);
    return sp_arena_wants_fence(arena);
}

/* ---- With the pool's lock held. ---- */

/* Notes that the arena's stream is at work: see quiet.h. */
void sp_arena_note_activity(sp_arena_t *arena);

/* Whether handing everything back might make a chunk idle, and would not take long. */
bool sp_arena_may_hold_a_chunk(sp_arena_t *arena);

/* An arena with one reference, for a stream that has none yet. NULL if host memory ran out. */
sp_arena_t *sp_arena_open(sp_pool_t *pool, sp_stream_t stream);

/* The arena of an explicit stream, found or opened, with one more reference. */
sp_arena_t *sp_arena_of_stream(sp_pool_t *pool, sp_stream_t stream);

void sp_arena_retain_locked(sp_arena_t *arena);
void sp_arena_release_locked(sp_arena_t *arena);

/* Counts a binding, which holds a reference. */
void sp_arena_bind(sp_arena_t *arena);

/* Ends a binding, but not its reference. Returns false if there is no binding. */
bool sp_arena_unbind(sp_arena_t *arena);

/* ---- With no lock held. ---- */

/* Makes a new block for any stream count as the arena's. */
void sp_arena_adopt(sp_arena_t *arena, sp_range_t *block);

/* Take and drop a reference. An arena of NULL is ignored. */
void sp_arena_retain(sp_arena_t *arena);
void sp_arena_release(sp_arena_t *arena);

#endif
