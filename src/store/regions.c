#include "store/regions.h"

#include "base/fork.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/meta.h"
#include "store/heaps.h"
#include "store/nvtx.h"

#include <search.h>

/* The key of both kinds of tree. */
typedef struct bytes {
    uint64_t start, end;
} bytes_t;

typedef struct slab {
    bytes_t bytes;
    unsigned long long buffer_id, context_id;
    void *heap;      /* the tool's handle */
    void *lingering; /* a tsearch() tree of lingering_t; a live block's region needs no record */
} slab_t;

typedef struct lingering {
    bytes_t bytes;
    bool has_ended; /* the record stays, since a live block may have joined the region */
} lingering_t;

/*
 * Guards both kinds of tree. The tool takes Python's lock for its backtraces, so the region of a
 * block that one thread has to itself is begun and ended with this lock dropped.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *slabs; /* a tsearch() tree of slab_t */

/* Bytes that overlap compare equal. */
static int compare(const void *left, const void *right)
{
    const bytes_t *a = left;
    const bytes_t *b = right;
    return (a->start >= b->end) - (b->start >= a->end);
}

static void *find(void *const *tree, bytes_t bytes)
{
    void **found = tfind(&bytes, tree, compare);
    return found ? *found : NULL;
}

/* ---- Slabs ---- */

static void forget_slab(slab_t *slab)
{
    tdelete(slab, &slabs, compare);
    tdestroy(slab->lingering, sp_meta_free);
    sp_meta_free(slab);
}

static void warn_of_deaf_tool(void)
{
    static atomic_bool warned;
    if (!atomic_exchange(&warned, true))
        sp_log(SP_LOG_WARN,
               "compute-sanitizer has refused our NVTX calls, and so cannot tell blocks "
               "apart. Set STREAMPOOL_PASSTHROUGH=on");
}

bool sp_regions_add_slab(const sp_plain_t *memory, unsigned long long context_id)
{
    slab_t *slab = sp_meta_alloc(sizeof *slab);
    if (!slab)
        return false;
    *slab = (slab_t){{memory->start, memory->start + memory->size},
                     memory->buffer_id,
                     context_id,
                     .heap = sp_heaps_add(memory->start, memory->size)};
    if (!slab->heap)
        warn_of_deaf_tool();
    sp_lock(&lock, SP_RANK_REGIONS);
    /* An earlier slab at these addresses may have gone with its context. */
    for (slab_t *earlier; (earlier = find(&slabs, slab->bytes));)
        forget_slab(earlier);
    bool added = tsearch(slab, &slabs, compare) != NULL;
    sp_unlock(&lock, SP_RANK_REGIONS);
    if (!added)
        sp_meta_free(slab);
    return added;
}

/* Takes the lock. Returns the slab that has the address, or NULL. */
static slab_t *lock_slab(uint64_t address)
{
    sp_lock(&lock, SP_RANK_REGIONS);
    return find(&slabs, (bytes_t){address, address + 1});
}

void sp_regions_forget_slab(const sp_plain_t *memory)
{
    slab_t *slab = lock_slab(memory->start);
    if (slab && slab->buffer_id == memory->buffer_id)
        forget_slab(slab);
    sp_unlock(&lock, SP_RANK_REGIONS);
}

/* ---- Lingering regions ---- */

/* For a region that the tool knows. With no host memory for a record, the region has to end. */
static void let_linger(slab_t *slab, bytes_t bytes)
{
    lingering_t *region = sp_meta_alloc(sizeof *region);
    if (region)
        region->bytes = bytes;
    if (!region || !tsearch(region, &slab->lingering, compare)) {
        sp_meta_free(region);
        sp_nvtx_remove_region(bytes.start);
    }
}

static void add_lingering(slab_t *slab, bytes_t bytes)
{
    if (bytes.start == bytes.end)
        return;
    sp_nvtx_add_region(slab->heap, bytes.start, bytes.end - bytes.start);
    let_linger(slab, bytes);
}

/* Ends the lingering regions that overlap the bytes. Returns the bytes, widened to cover those. */
static bytes_t remove_lingering(slab_t *slab, bytes_t bytes)
{
    for (lingering_t *region; (region = find(&slab->lingering, bytes));) {
        bytes.start = sp_min(bytes.start, region->bytes.start);
        bytes.end = sp_max(bytes.end, region->bytes.end);
        if (!region->has_ended)
            sp_nvtx_remove_region(region->bytes.start);
        tdelete(region, &slab->lingering, compare);
        sp_meta_free(region);
    }
    return bytes;
}

/* ---- Blocks ---- */

/* The rest of a lingering region stays, since a live block may have joined the region. */
void sp_regions_begin(uint64_t start, uint64_t size, uint64_t room)
{
    slab_t *slab = lock_slab(start);
    void *heap = slab ? slab->heap : NULL;
    if (heap) {
        bytes_t removed = remove_lingering(slab, (bytes_t){start, start + room});
        add_lingering(slab, (bytes_t){removed.start, start});
        add_lingering(slab, (bytes_t){start + room, removed.end});
    }
    sp_unlock(&lock, SP_RANK_REGIONS);
    if (heap)
        sp_nvtx_add_region(heap, start, size);
}

void sp_regions_join(uint64_t start, uint64_t size)
{
    slab_t *slab = lock_slab(start);
    if (slab && slab->heap)
        add_lingering(slab, remove_lingering(slab, (bytes_t){start, start + size}));
    sp_unlock(&lock, SP_RANK_REGIONS);
}

void sp_regions_end(uint64_t start, uint64_t size, bool lingers)
{
    bytes_t bytes = {start, start + size};
    slab_t *slab = lock_slab(start);
    bool has_own_region = slab && slab->heap && !find(&slab->lingering, bytes);
    if (has_own_region && lingers)
        let_linger(slab, bytes);
    sp_unlock(&lock, SP_RANK_REGIONS);
    if (has_own_region && !lingers)
        sp_nvtx_remove_region(start);
}

/* ---- The end of a context ---- */

static unsigned long long ending_context; /* for the walk, which takes no argument */

/* twalk() comes to a leaf once, and to any other node three times. */
static void *visited(const void *node, VISIT visit)
{
    return visit == leaf || visit == postorder ? *(void *const *)node : NULL;
}

static void end_region(const void *node, VISIT visit, int depth)
{
    (void)depth;
    lingering_t *region = visited(node, visit);
    if (region && !region->has_ended) {
        region->has_ended = true;
        sp_nvtx_remove_region(region->bytes.start);
    }
}

static void end_regions_of_slab(const void *node, VISIT visit, int depth)
{
    (void)depth;
    const slab_t *slab = visited(node, visit);
    if (slab && slab->context_id == ending_context)
        twalk(slab->lingering, end_region);
}

void sp_regions_end_lingering(unsigned long long context_id)
{
    sp_lock(&lock, SP_RANK_REGIONS);
    ending_context = context_id;
    twalk(slabs, end_regions_of_slab);
    sp_unlock(&lock, SP_RANK_REGIONS);
}

static void forget(void)
{
    lock = SP_FRESH_MUTEX;
    slabs = NULL;
}
SP_IN_FORKED_CHILD(forget)
