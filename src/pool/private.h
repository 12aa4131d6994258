/*
 * All that our other parts may use of the pool, beside its public calls: the preload, the host
 * pool, IPC, the peers and the Python module. This is no stable interface.
 *
 * docs/architecture.md explains the words. No caller of these functions holds a lock of the pool.
 */
#ifndef SP_POOL_PRIVATE_H
#define SP_POOL_PRIVATE_H

#include "range/range.h"
#include "store/paged.h"
#include "store/plain.h"

#include <streampool/streampool.h>

typedef struct sp_pool sp_pool_t;
typedef struct sp_origin sp_origin_t;
typedef struct sp_use sp_use_t;

/* Some addresses, side by side. */
typedef struct sp_run {
    uint64_t start, size;
} sp_run_t;

static inline uint64_t sp_run_end(sp_run_t run)
{
    return run.start + run.size;
}

/* ---- Arguments ---- */

/* Whether there is a block to allocate. If not, answer with sp_size_refuse(). */
SP_INLINE bool sp_size_is_valid(void **ptr, size_t size)
{
    return ptr && size - 1 < SP_RANGE_LIMIT - 1;
}

SP_PRIVATE_API streampool_status_t sp_size_refuse(void **ptr, size_t size);

/* Inside the libraries a default stream always has a name, and NULL means no stream. */
SP_INLINE CUstream sp_or_legacy(CUstream stream)
{
    return stream ? stream : CU_STREAM_LEGACY;
}

SP_INLINE CUstream sp_or_per_thread(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

/* ---- Pools and their contexts ---- */

/* The pool of the calling thread's context, made now if need be. A pool is never freed. */
SP_PRIVATE_API streampool_status_t sp_pool_current(sp_pool_t **pool);

/* The same for the context of a stream. */
streampool_status_t sp_pool_of_stream(CUstream stream, sp_pool_t **pool);

SP_PRIVATE_API const sp_context_t *sp_pool_context(const sp_pool_t *pool);

/* For a pool whose context is gone: forgets its slabs, blocks and events, and unmaps its pages. */
void sp_pool_retire(sp_pool_t *pool);
bool sp_pool_is_retired(const sp_pool_t *pool);

/* Retires the pool if its context is gone. True also when the driver cannot tell. */
bool sp_pool_may_be_alive(sp_pool_t *pool);

/* Whether this process was forked from one that had a pool. CUDA will never work in the child. */
SP_PRIVATE_API bool sp_pool_lost_in_fork(void);

/* What sp_pool_leave() must undo. */
typedef struct sp_entrance {
    sp_scope_t scope;
    sp_pool_t *counted_in; /* the pool whose door counts this thread, or NULL */
} sp_entrance_t;

/*
 * Makes the pool's context current until sp_pool_leave(), which must follow even a failure. The
 * preload holds the context's destruction back meanwhile. If the context is gone already, this
 * retires the pool and fails. Without the preload, a pool with no memory cannot tell, so enter such
 * a pool only if the program has named its context or one of its streams.
 */
streampool_status_t sp_pool_enter(sp_pool_t *pool, sp_entrance_t *entrance);
void sp_pool_leave(sp_entrance_t entrance);

/* For the preload, which has seen this context made, and will report its end. */
SP_PRIVATE_API void sp_pool_watch_context(CUcontext handle);

/* For the preload, before each call that may change the calling thread's context. */
SP_PRIVATE_API void sp_thread_note_switch(void);

/*
 * For the preload, around a call that may destroy the context with this id. The first function
 * waits for the threads that have entered the context's pool, and keeps others out. Pass its result
 * to the second.
 */
SP_PRIVATE_API sp_pool_t *sp_pool_begin_destroy(unsigned long long id);
SP_PRIVATE_API void sp_pool_end_destroy(sp_pool_t *pool, bool destroyed);

/* For the preload, before a call that is sure to: spares compute-sanitizer some false leaks. */
SP_PRIVATE_API void sp_pool_wind_up(unsigned long long id);

/* Notes that the current context has been given peer access to the memory of `owner`. */
SP_PRIVATE_API streampool_status_t sp_pool_add_accessor(CUcontext owner);

/* ---- Captures: see context/gate.h ---- */

/* Call these before a capture begins and after the capture has ended. */
SP_PRIVATE_API void sp_gate_close(void);
SP_PRIVATE_API void sp_gate_open(void);

/* For the preload, which promises to make those two calls for every capture. */
SP_PRIVATE_API void sp_gate_trust_preload(void);

/* For the allocators of frameworks that announce no capture. */
SP_PRIVATE_API void sp_gate_expect_unannounced(void);

/* Whether a capture is known to be running. */
SP_PRIVATE_API bool sp_gate_sees_a_capture(void);

/* Whether a fence on a whole context can be had just now. Drivers before CUDA 12.5 make none. */
bool sp_gate_allows_fences(void);

/* ---- Order ---- */

/*
 * Sets *event to a new event behind the work on `stream`, which is in the pool's context. With no
 * stream the event is behind the whole context, or is NULL if the gate allows no such fence.
 */
streampool_status_t sp_event_record_new(sp_pool_t *pool, CUstream stream, CUevent *event);

/*
 * Makes `stream`, in the pool's context, wait for the work now on `leader`, in that of `foreign`.
 * With no `stream`, the context as a whole follows. With no `leader`, the host waits for the whole
 * foreign context. Nothing of the foreign context is kept, since its end may come unseen.
 */
streampool_status_t sp_follow(sp_pool_t *pool, CUstream stream, sp_pool_t *foreign,
                              CUstream leader);

/* What a wait for a whole context does while a graph capture runs. */
typedef enum sp_wait_manner {
    SP_WAIT_HARMLESSLY, /* waits, and leaves the capture whole */
    SP_WAIT_LIKE_DRIVER /* waits or refuses as cudaFree would */
} sp_wait_manner_t;

/* Waits for every context that is known to exist, the current one and `owner`'s among them. */
streampool_status_t sp_wait_for_all(sp_pool_t *owner, sp_wait_manner_t manner);

/* ---- Lulls: see context/lull.c ---- */

/* For the preload, around each call that queues work which could wait for a later call. */
SP_PRIVATE_API void sp_launch_begin(void);
SP_PRIVATE_API void sp_launch_end(void);

/*
 * Begins a lull for the contexts that can reach the pool's memory, or with NULL for all. Returns
 * false, with no waiting, if those contexts have or may have work, or if another lull lasts.
 */
bool sp_lull_begin(const sp_pool_t *owner);

/* The same, but holds launches back for up to `patience` nanoseconds, until the work has ended. */
bool sp_lull_impose(const sp_pool_t *owner, int64_t patience);

/* If so, the lull should end soon. */
bool sp_lull_holds_up_a_launch(void);

void sp_lull_end(void);

/* ---- Blocks ---- */

/* What the driver would say of a block, were the block an allocation of its own. */
typedef struct sp_extent {
    uint64_t start;
    uint64_t size; /* as requested */
    uint64_t id;
    unsigned tag; /* or 0: see below */
} sp_extent_t;

/* A buffer id that neither we nor the driver have used. */
uint64_t sp_block_new_id(void);

/* Describes the live block that contains `ptr`. */
SP_PRIVATE_API streampool_status_t sp_block_describe(const void *ptr, sp_extent_t *extent);

/* For an allocator that keeps statistics of its own blocks. */
typedef struct sp_weight {
    uint64_t size;         /* as the pool's statistics count the block */
    uint64_t pool_changes; /* how often the block's pool has taken or returned memory */
} sp_weight_t;

/* For the caller's own live block, which starts at `ptr`. Zeros if the block's context is gone. */
SP_PRIVATE_API sp_weight_t sp_block_weigh(const void *ptr);

/* Says which slab or chunk is meant, and is safe to keep after that has gone. */
typedef struct sp_slab_name {
    sp_pool_t *pool;
    sp_plain_t memory;
    bool is_chunk;
} sp_slab_name_t;

/* Names the slab or the chunk that has `ptr`, which is in a live block. */
SP_PRIVATE_API streampool_status_t sp_block_find_slab(const void *ptr, sp_slab_name_t *slab);

/*
 * For a live block whose slab the driver is about to change or to share, in a way that no later
 * block may inherit. The slab is then spent: once idle, it goes back to the driver and is not
 * reused. Returns whether the block has the slab to itself.
 */
SP_PRIVATE_API bool sp_block_spend_slab(const void *ptr, bool only_if_alone);

/* A plain block (ledger/allowance.h) in the order of this thread's default stream. */
SP_PRIVATE_API streampool_status_t sp_allocate_plain_in_order(void **ptr, size_t size);

/* Whether a free follows all the work in the block's context, and how. */
typedef enum sp_context_order {
    SP_CONTEXT_IGNORE,
    /* Without waiting. If no fence can cover every user, `stream` serves, or else a wait. */
    SP_CONTEXT_DEFER,
    SP_CONTEXT_WAIT,
    SP_CONTEXT_WAIT_LIKE_DRIVER /* see sp_wait_manner_t */
} sp_context_order_t;

/* The work that a block's next owner must follow. docs/architecture.md has a row for each call. */
typedef struct sp_after {
    CUstream stream;
    streampool_binding_t *binding; /* of `stream`, if the caller has one */
    /* The allocating stream. A block from a capture, or for any stream, follows its context. */
    bool origin;
    sp_context_order_t context;
} sp_after_t;

/* Frees the block at `ptr`, if any. After a failure the block is still live. */
SP_PRIVATE_API streampool_status_t sp_free(void *ptr, sp_after_t after);

/*
 * For a framework's allocator, just before it frees the block after the block's origin. The
 * framework's own cache would give the block only to a later allocation on that stream. So a
 * program may use the block on a second stream, free it, and order the two streams only before that
 * allocation. Until then, the block leaves its arena only behind the whole context.
 *
 * This does nothing until an explicit stream has used the pool, or has been expected.
 */
SP_PRIVATE_API void sp_hold_until_next_allocation(const void *ptr);

/* Says that the program has an explicit stream, which may use blocks and yet allocate none. */
SP_PRIVATE_API void sp_hold_expect_side_streams(void);

/* ---- Tagged blocks ---- */

/*
 * The preload serves cudaMallocAsync with tagged blocks. The tag, from 1 to below this, names the
 * driver's pool that the program asked. Such a block is like any other on a stream, but for two
 * things in which it follows the driver's. Its allocation ties no streams together unless memory
 * has run out. And it lies on pages, where it outlives its context, as a survivor.
 */
enum {
    SP_TAGS = 64
};

typedef struct sp_tagged_source {
    sp_origin_t *origin; /* NULL if the stream or the thread's context is no good */
    CUdevice device;
    const char *obstacle; /* why the block could not be sure to lie on pages, or NULL */
} sp_tagged_source_t;

/* Where a stream that is not capturing would get its memory. Valid until the thread's next call. */
SP_PRIVATE_API sp_tagged_source_t sp_tagged_source(CUstream stream);

SP_PRIVATE_API streampool_status_t sp_tagged_allocate(void **ptr, size_t size, sp_origin_t *origin,
                                                      CUstream stream, unsigned tag);

typedef struct sp_tagged {
    sp_pool_t *pool;
    uint64_t size; /* as requested */
    unsigned tag;
    bool is_survivor;
} sp_tagged_t;

/* The tagged block that starts at `ptr`, or zeros. */
SP_PRIVATE_API sp_tagged_t sp_tagged_find(const void *ptr);

/* Whether the stream is of another context than the pool's. */
SP_PRIVATE_API bool sp_tagged_is_foreign_to(const sp_pool_t *pool, CUstream stream);

/* For cudaFree, which does not wait for the device when the block is cudaMallocAsync's. */
SP_PRIVATE_API streampool_status_t sp_tagged_free_unused(void *ptr, sp_pool_t *pool);

/* For a survivor that no queued work uses. */
SP_PRIVATE_API streampool_status_t sp_tagged_free_survivor(void *ptr);

/* For a pool that has just been retired: unmaps the chunks that no survivor lies on. */
SP_PRIVATE_API void sp_tagged_tidy(sp_pool_t *pool);

/* From now on, each pool of the device keeps this many bytes of pages even if they lie idle. */
SP_PRIVATE_API void sp_tagged_keep(CUdevice device, uint64_t bytes);

/*
 * Gives back the device's idle pages, beyond `keep` bytes of pages in each pool, and waits for no
 * work. The surplus is what lies beyond the allowance for idle memory (ledger/allowance.h).
 */
SP_PRIVATE_API void sp_tagged_release(CUdevice device, uint64_t keep, bool only_surplus);

/* ---- Transfers, which no stream orders ---- */

/* A lent block may be freed in any way, but its bytes stay pending until the loan ends. */
typedef struct sp_loan {
    sp_use_t *use; /* NULL if there is no loan */
    sp_slab_name_t slab;
    bool in_initial_slab; /* the one that was made for the initial_size option */
} sp_loan_t;

/* Lends the live block around `ptr`, which must hold `size` bytes from there. */
SP_PRIVATE_API streampool_status_t sp_loan_begin(sp_loan_t *loan, const void *ptr, size_t size);

/* Harmless if there is no loan. */
SP_PRIVATE_API void sp_loan_end(sp_loan_t *loan);

/* Names a stream now, so that any thread can allocate for that stream later. */
SP_PRIVATE_API streampool_status_t sp_recipient_open(CUstream stream, sp_origin_t **recipient);
SP_PRIVATE_API void sp_recipient_close(sp_origin_t *recipient);

/*
 * A block that no stream is using, which counts as allocated on the recipient's stream. A call that
 * may not wait takes only from the reserve, and runs out of memory with no message.
 */
SP_PRIVATE_API streampool_status_t sp_recipient_allocate(sp_origin_t *recipient, size_t size,
                                                         bool may_wait, void **ptr);

/* ---- Slabs that UCX may have mapped into other processes: see growth/mark.c ---- */

/* For a loan in the initial slab, which peers will map: the slab is never returned after this. */
SP_PRIVATE_API void sp_loan_pin_slab(const sp_loan_t *loan);

/* For the preload: the program's own UCX has exported this address, and will never tell us more. */
SP_PRIVATE_API void sp_mark_for_program(uint64_t address);

/* ---- Memory that others need ---- */

/*
 * For the preload, in a free where the driver would have waited for the device. Call the first
 * function before the free, and pass its result to the second afterwards. That one returns the
 * spent slabs, and the idle ones beyond their allowance (ledger/allowance.h).
 */
SP_PRIVATE_API sp_pool_t *sp_surplus_foresee(const void *ptr);
SP_PRIVATE_API void sp_surplus_return(sp_pool_t *pool);

/*
 * After an allocation failed for want of device memory: returns the idle slabs of the other pools
 * on the device of `spared`, or of all pools if that is NULL. Returns whether to try again.
 */
SP_PRIVATE_API bool sp_reclaim_for_others(const sp_pool_t *spared);

/*
 * The same for other processes' idle memory on the device. `size` is 0 if it is not known, or if
 * the device is not that of the current context.
 */
SP_PRIVATE_API bool sp_neighbours_make_room_for_others(CUdevice device, uint64_t size);

/*
 * Names a function that empties a framework's own cache, and returns whether that freed anything.
 * An allocation calls the function before the program's out-of-memory handler, with no lock held.
 */
SP_PRIVATE_API void sp_shortage_set_relief(bool (*relief)(void));

/* Whether the current device would lack `size` bytes even if the pools gave up all they can. */
SP_PRIVATE_API bool sp_reclaim_is_hopeless(uint64_t size);

/* The most that one allocation in the current context could get, if the driver has this free. */
SP_PRIVATE_API uint64_t sp_reclaim_obtainable(uint64_t driver_free);

/*
 * Starts the thread that returns idle memory, once. That thread also does the chore after each
 * round, unless it is NULL. There is room for two different chores.
 */
SP_PRIVATE_API void sp_idle_start(void (*chore)(void));

/* ---- For reports ---- */

/* Calls `take` for each slab of the pool, and for each run of neighbouring chunks. */
SP_PRIVATE_API void sp_pool_list_memory(sp_pool_t *pool, void (*take)(void *, sp_run_t),
                                        void *data);

/* Counts the bytes of a transfer with a peer, for `streampool top`. */
SP_PRIVATE_API void sp_report_traffic(unsigned long long context_id, uint64_t sent,
                                      uint64_t received);

/* The allocations that all the pools have made or refused, retired pools included. */
SP_PRIVATE_API uint64_t sp_pool_count_allocations(void);

/* The reserved bytes of the statistics, with no look at any arena. */
SP_PRIVATE_API uint64_t sp_pool_reserved_bytes(sp_pool_t *pool);

#endif
