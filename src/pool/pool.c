#include "pool/pool.h"

#include "base/error.h"
#include "base/meta.h"
#include "pool/arena.h"
#include "pool/budget.h"
#include "pool/fence.h"
#include "pool/slab.h"

#include <unistd.h>

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER; /* for adding to the list */
static sp_pool_t *_Atomic newest;

sp_pool_t *sp_pool_newest(void)
{
    return SP_ACQUIRE(newest);
}

static sp_pool_t *find(unsigned long long context_id)
{
    sp_pool_t *pool = sp_pool_newest();
    while (pool && pool->context.id != context_id)
        pool = pool->next;
    return pool;
}

static streampool_status_t describe_device(const sp_context_t *context, CUdevice *device,
                                           size_t *bytes)
{
    sp_scope_t scope;
    CUresult result = sp_context_enter(context, &scope);
    if (!result)
        result = sp_cuda.context_device(device);
    sp_context_leave(scope);
    if (result)
        return sp_driver_status(result, "cuCtxGetDevice");
    return sp_driver_status(sp_cuda.device_memory(bytes, *device), "cuDeviceTotalMem");
}

static void init_containers(sp_pool_t *pool)
{
    /* The lock is held for less time than a sleep takes, so waiters should spin first. */
    pool->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    pthread_mutex_init(&pool->grow_turn, NULL);
    pthread_mutex_init(&pool->reclaim_turn, NULL);
    sp_list_init(&pool->slabs);
    sp_list_init(&pool->arenas);
    sp_list_init(&pool->fencing);
    sp_list_init(&pool->spare_batches);
    for (size_t i = 0; i < SP_POOL_BUCKETS; i++)
        sp_list_init(&pool->buckets[i]);
}

static sp_pool_t *create(const sp_context_t *context, CUdevice device, uint64_t device_bytes)
{
    sp_pool_t *pool = sp_meta_alloc(sizeof *pool);
    if (!pool)
        return NULL;
    pool->context = *context;
    pool->process = getpid();
    pool->device = device;
    pool->device_bytes = device_bytes;
    init_containers(pool);
    sp_budget_load_base(pool);

    sp_stream_t legacy = {.kind = STREAMPOOL_ARENA_LEGACY, .handle = CU_STREAM_LEGACY};
    pool->legacy_arena = sp_arena_open(pool, legacy);
    pool->sync_arena = sp_arena_open(pool, (sp_stream_t){.kind = STREAMPOOL_ARENA_SYNC});
    if (!pool->legacy_arena || !pool->sync_arena) {
        sp_meta_free(pool->legacy_arena);
        sp_meta_free(pool->sync_arena);
        sp_meta_free(pool);
        return NULL;
    }
    return pool;
}

static SP_NOINLINE streampool_status_t add(const sp_context_t *context, sp_pool_t **out)
{
    CUdevice device = 0;
    size_t device_bytes = 0;
    streampool_status_t status = describe_device(context, &device, &device_bytes);
    if (status)
        return status;

    pthread_mutex_lock(&registry_lock);
    sp_pool_t *pool = find(context->id);
    if (!pool && (pool = create(context, device, device_bytes))) {
        pool->next = sp_pool_newest();
        SP_RELEASE(newest, pool);
    }
    pthread_mutex_unlock(&registry_lock);
    if (!pool)
        return SP_FAIL_HOST_MEMORY();

    /* A new context often takes the place, and the addresses, of one that died unseen. */
    for (sp_pool_t *older = pool->next; older; older = older->next)
        if (older->context.handle == context->handle || !sp_pool_is_alive(older))
            sp_pool_retire(older);
    *out = pool;
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_pool_of(const sp_context_t *context, sp_pool_t **pool)
{
    *pool = find(context->id);
    return *pool ? STREAMPOOL_SUCCESS : add(context, pool);
}

streampool_status_t sp_pool_current(sp_pool_t **pool)
{
    sp_context_t context;
    streampool_status_t status = sp_context_current(&context);
    return status ? status : sp_pool_of(&context, pool);
}

/* An address that the pool holds, or 0. */
static uint64_t any_address(sp_pool_t *pool, uint64_t *slabs_taken)
{
    sp_pool_lock(pool);
    uint64_t address = sp_list_is_empty(&pool->slabs) ? 0 : sp_slab_at(pool->slabs.prev)->start;
    *slabs_taken = pool->stats.slabs_taken;
    sp_pool_unlock(pool);
    return address;
}

bool sp_pool_is_alive(sp_pool_t *pool)
{
    if (SP_LOAD(pool->dead) || sp_context_is_current(&pool->context))
        return !SP_LOAD(pool->dead);
    uint64_t taken_before = 0;
    uint64_t taken_after = 0;
    uint64_t address = any_address(pool, &taken_before);
    /* If the slabs changed meanwhile, a trim took that one, and the context is in use. */
    if (address && sp_context_has_lost(&pool->context, address) &&
        any_address(pool, &taken_after) == address && taken_after == taken_before)
        sp_pool_retire(pool);
    return !SP_LOAD(pool->dead);
}

CUresult sp_pool_enter(sp_pool_t *pool, sp_scope_t *scope)
{
    *scope = (sp_scope_t){0};
    if (!sp_pool_is_alive(pool))
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return sp_context_enter(&pool->context, scope);
}

void sp_pool_retire(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    if (!SP_LOAD(pool->dead)) {
        SP_STORE(pool->dead, true);
        /* From here on, a free of one of its blocks must claim it atomically, as we are about to.
         */
        SP_LIST_EACH (link, &pool->arenas)
            sp_biased_lock_disown(&SP_LIST_ITEM(link, sp_arena_t, in_pool)->lock);
        sp_fence_end_sweep(pool, sp_fence_begin_sweep(pool));
        sp_slab_forget_all(pool);
    }
    sp_pool_unlock(pool);
}

void sp_pool_forget_context(CUcontext handle)
{
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next)
        if (pool->context.handle == handle)
            sp_pool_retire(pool);
}
