/* The stand-ins, and the hooks on the driver's pools that keep the two in step. */
#include "preload/standins.h"

#include "base/fork.h"
#include "driver/async.h"
#include "pool/private.h"

/* Guards making stand-ins, and the changes to `current` and to each stand-in's settings. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* By tag. The one of tag 0 never exists, and stands for a pool that the driver must serve. */
static sp_standin_t standins[SP_TAGS];
static atomic_uint highest_tag;

/* Of each device's current pool, or NULL until the driver has been asked. */
static sp_standin_t *_Atomic current[SP_MOST_DEVICES];

#define EACH_STANDIN(each)                                                                         \
    for (sp_standin_t * (each) = standins + 1; (each) <= standins + highest_tag; (each)++)

sp_standin_t *sp_standin_of_tag(unsigned tag)
{
    return &standins[tag];
}

static sp_standin_t *of_handle(CUmemoryPool pool)
{
    EACH_STANDIN (each)
        if (each->exists && each->handle == pool)
            return each;
    return NULL;
}

/* The pages that the device's pools keep between them: their thresholds, or their reservations. */
static uint64_t kept_on(CUdevice device, bool by_threshold)
{
    uint64_t sum = 0;
    EACH_STANDIN (each)
        if (each->exists && each->device == device)
            sum += sp_min(by_threshold ? each->threshold : each->meter.reserved, SP_RANGE_LIMIT);
    return sum;
}

/* ---- With the lock held ---- */

static void read_settings(sp_standin_t *standin)
{
    bool reuses_freely = true;
    for (CUmemPool_attribute way = CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES;
         way <= CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES; way++) {
        int allowed = 0;
        reuses_freely &= !REAL(cuMemPoolGetAttribute)(standin->handle, way, &allowed) && allowed;
    }
    cuuint64_t threshold = 0;
    REAL(cuMemPoolGetAttribute)(standin->handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
    standin->reuses_freely = reuses_freely;
    standin->threshold = threshold;
    sp_tagged_keep(standin->device, kept_on(standin->device, true));
}

/* With every tag taken, the pool gets no stand-in. */
static void add(CUmemoryPool pool, CUdevice device, uint64_t limit)
{
    unsigned tag = 1;
    while (tag <= highest_tag && (standins[tag].exists || sp_meter_read(&standins[tag].meter).used))
        tag++;
    if (tag == SP_TAGS || (unsigned)device >= SP_MOST_DEVICES)
        return;
    sp_standin_t *standin = &standins[tag];
    standin->handle = pool;
    standin->device = device;
    standin->tag = tag;
    sp_meter_init(&standin->meter, limit);
    standin->exists = true;
    highest_tag = tag > highest_tag ? tag : highest_tag;
    read_settings(standin);
}

/* ---- Finding ---- */

static SP_NOINLINE sp_standin_t *ask_for_current(CUdevice device)
{
    const sp_driver_t *driver = sp_real.driver;
    CUmemoryPool pool = NULL;
    pthread_mutex_lock(&lock);
    if (driver->default_async_pool && !driver->default_async_pool(&pool, device) &&
        !of_handle(pool))
        add(pool, device, 0);
    sp_standin_t *standin = pool && !driver->async_pool(&pool, device) ? of_handle(pool) : NULL;
    current[device] = standin = standin ? standin : &standins[0];
    pthread_mutex_unlock(&lock);
    return standin;
}

sp_standin_t *sp_standin_find(CUmemoryPool pool, CUdevice device)
{
    sp_standin_t *standin = current[device];
    if (SP_UNLIKELY(!standin))
        standin = ask_for_current(device); /* which also gives the default pool its stand-in */
    if (pool)
        standin = of_handle(pool);
    return standin && standin->exists && standin->device == device ? standin : NULL;
}

/* ---- Making, choosing and destroying pools ---- */

/* RMM asks for decompression on every device, which means nothing on one that has no engine. */
static unsigned idle_usage(CUdevice device)
{
    int algorithms = 0;
    CUresult result =
        sp_driver_open()->device_attribute(&algorithms, SP_ATTRIBUTE_DECOMPRESSION, device);
    return result || algorithms ? 0 : SP_USAGE_DECOMPRESSION;
}

static bool is_ordinary(const sp_async_pool_properties_t *asked)
{
    static const unsigned char unset[sizeof asked->later_fields];
    return asked->type == CU_MEM_ALLOCATION_TYPE_PINNED && !asked->handle_types &&
           asked->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           (!asked->usage || asked->usage == idle_usage(asked->location.id)) &&
           memcmp(asked->later_fields, unset, sizeof unset) == 0;
}

HOOK(cuMemPoolCreate)(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    SP_HOOK_BEGIN(REAL(cuMemPoolCreate), pool, properties);
    CUresult result = REAL(cuMemPoolCreate)(pool, properties);
    if (sp_hook_made_room(result, 0))
        result = REAL(cuMemPoolCreate)(pool, properties);
    if (result)
        return result;
    sp_async_pool_properties_t asked = sp_async_pool_properties(properties);
    if (!is_ordinary(&asked))
        return CUDA_SUCCESS;
    pthread_mutex_lock(&lock);
    add(*pool, asked.location.id, asked.max_size);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

static CUresult after_choosing(CUresult result)
{
    pthread_mutex_lock(&lock);
    for (size_t device = 0; device < SP_MOST_DEVICES; device++)
        current[device] = NULL;
    pthread_mutex_unlock(&lock);
    return result;
}

HOOK(cuDeviceSetMemPool)(CUdevice device, CUmemoryPool pool)
{
    SP_HOOK_BEGIN(REAL(cuDeviceSetMemPool), device, pool);
    return after_choosing(REAL(cuDeviceSetMemPool)(device, pool));
}

HOOK(cuMemSetMemPool)(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool)
{
    SP_HOOK_BEGIN(REAL(cuMemSetMemPool), location, type, pool);
    return after_choosing(REAL(cuMemSetMemPool)(location, type, pool));
}

/* The lock keeps a new pool, which may get the same handle, from being taken for this one. */
HOOK(cuMemPoolDestroy)(CUmemoryPool pool)
{
    SP_HOOK_BEGIN(REAL(cuMemPoolDestroy), pool);
    pthread_mutex_lock(&lock);
    CUresult result = REAL(cuMemPoolDestroy)(pool);
    sp_standin_t *standin = result ? NULL : of_handle(pool);
    CUdevice device = standin ? standin->device : 0;
    if (standin) {
        standin->exists = false;
        sp_tagged_keep(device, kept_on(device, true));
    }
    pthread_mutex_unlock(&lock);
    if (standin)
        sp_tagged_release(device, kept_on(device, false), false);
    return after_choosing(result);
}

/* ---- Attributes ---- */

/* The driver's own answer counts what was left to the driver. */
HOOK(cuMemPoolGetAttribute)(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    SP_HOOK_BEGIN(REAL(cuMemPoolGetAttribute), pool, attribute, value);
    CUresult result = REAL(cuMemPoolGetAttribute)(pool, attribute, value);
    sp_standin_t *standin = result ? NULL : of_handle(pool);
    if (!standin)
        return result;
    sp_reading_t reading = sp_meter_read(&standin->meter);
    if (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
        *(cuuint64_t *)value += reading.used;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        *(cuuint64_t *)value += reading.used_peak;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
        *(cuuint64_t *)value += reading.reserved;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
        *(cuuint64_t *)value += reading.reserved_peak;
    return CUDA_SUCCESS;
}

HOOK(cuMemPoolSetAttribute)(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    SP_HOOK_BEGIN(REAL(cuMemPoolSetAttribute), pool, attribute, value);
    CUresult result = REAL(cuMemPoolSetAttribute)(pool, attribute, value);
    pthread_mutex_lock(&lock);
    sp_standin_t *standin = result ? NULL : of_handle(pool);
    bool of_reserved = attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH;
    if (standin && (of_reserved || attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH))
        sp_meter_reset_peak(&standin->meter, of_reserved);
    else if (standin)
        read_settings(standin);
    pthread_mutex_unlock(&lock);
    return result;
}

/* ---- Giving memory back ---- */

bool sp_standin_trim_drivers_pools(CUdevice device)
{
    bool any = false;
    pthread_mutex_lock(&lock);
    EACH_STANDIN (each) {
        cuuint64_t reserved = 0;
        if (each->exists && each->device == device &&
            !REAL(cuMemPoolGetAttribute)(each->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                         &reserved) &&
            reserved)
            any |= !REAL(cuMemPoolTrimTo)(each->handle, 0);
    }
    pthread_mutex_unlock(&lock);
    return any;
}

HOOK(cuMemPoolTrimTo)(CUmemoryPool pool, size_t keep)
{
    SP_HOOK_BEGIN(REAL(cuMemPoolTrimTo), pool, keep);
    CUresult result = REAL(cuMemPoolTrimTo)(pool, keep);
    sp_standin_t *standin = result ? NULL : of_handle(pool);
    if (standin) {
        sp_meter_trim(&standin->meter, sp_align_up(sp_min(keep, SP_RANGE_LIMIT), SP_METER_STEP));
        sp_tagged_release(standin->device, kept_on(standin->device, false), false);
    }
    return result;
}

static uint64_t threshold_in_whole_steps(const sp_standin_t *standin)
{
    return standin->threshold / SP_METER_STEP * SP_METER_STEP;
}

/*
 * At each synchronise, the driver gives back what its pools hold beyond their thresholds. Our pages
 * go back then only if they are many, as slabs do in a cudaFree. The rest is there for any call of
 * this process that needs it, and goes after the idle_time.
 */
static CUresult after_synchronising(CUresult result)
{
    if (result)
        return result;
    EACH_STANDIN (each) {
        if (!each->exists || each->meter.reserved <= threshold_in_whole_steps(each))
            continue;
        pthread_mutex_lock(&lock); /* or the tag might pass to a new pool meanwhile */
        bool fell = sp_meter_trim(&each->meter, threshold_in_whole_steps(each));
        CUdevice device = each->device;
        pthread_mutex_unlock(&lock);
        if (fell)
            sp_tagged_release(device, kept_on(device, false), true);
    }
    return result;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the lists bring their own
#define SYNCHRONISE(symbol, parameters, arguments)                                                 \
    CUresult hook_##symbol parameters                                                              \
    {                                                                                              \
        SP_HOOK_BEGIN(sp_real.real_##symbol, SP_UNWRAP arguments);                                 \
        return after_synchronising(sp_real.real_##symbol arguments);                               \
    }
// NOLINTEND(bugprone-macro-parentheses)

SP_SYNCHRONISING_HOOKS(SYNCHRONISE)

static void forget(void)
{
    lock = SP_FRESH_MUTEX;
    highest_tag = 0;
}
SP_IN_FORKED_CHILD(forget)
