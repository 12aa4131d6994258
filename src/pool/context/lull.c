/*
 * A lull is a time when the device has no work, and no thread can give the device any.
 *
 * cuMemFree waits for the device, and holds up other threads' launches meanwhile. If a running
 * kernel waits for one of those launches, nothing moves again. A program takes that into account in
 * its own cudaFree, but cannot for a free by our background thread. So that thread frees only in a
 * lull. The preload counts every launch, and holds a launch back while a lull lasts.
 *
 * A program that keeps the device busy leaves no lull, so one is imposed when a neighbour needs the
 * memory. Unlike cuMemFree, that can give up and let the launches go if the work does not end.
 */
#include "base/clock.h"
#include "base/fork.h"
#include "base/lock.h"
#include "pool/context/wait.h"

#include <unistd.h>

/* Even an idle device takes a moment to complete an event, and longer if processes share it. */
#define GLANCE (5 * SP_MILLISECOND)

static struct lull {
    SP_CACHE_ALIGNED _Atomic uint64_t launches_begun;
    _Atomic uint64_t launches_ended;
    atomic_bool lasts;
    pthread_mutex_t lock;     /* held while a lull lasts */
    uint64_t launches_before; /* the lull; guarded by `lock` */
} lull = {.lock = PTHREAD_MUTEX_INITIALIZER};

/*
 * A launch counts itself and then looks for a lull, and a lull shows itself and then looks at the
 * count. These atomics are sequentially consistent, so at least one of the two sees the other. A
 * launch that is held back counts as ended, and begins again afterwards.
 */
void sp_launch_begin(void)
{
    for (lull.launches_begun++; SP_UNLIKELY(lull.lasts); lull.launches_begun++) {
        sp_launch_end();
        sp_lock(&lull.lock, SP_RANK_LULL);
        sp_unlock(&lull.lock, SP_RANK_LULL);
    }
}

void sp_launch_end(void)
{
    lull.launches_ended++;
}

/*
 * The caller may be inside a pool, and so must not wait for another thread's lull: that thread may
 * be waiting at the pool's door, behind a destruction that waits for the caller.
 */
bool sp_lull_begin(const sp_pool_t *owner)
{
    uint64_t launches = lull.launches_ended;
    if (lull.launches_begun != launches || !sp_wait_would_be_short(owner, GLANCE) ||
        !sp_try_lock(&lull.lock, SP_RANK_LULL))
        return false;
    lull.launches_before = launches;
    lull.lasts = true;
    bool in_time = !sp_lull_holds_up_a_launch();
    if (!in_time)
        sp_lull_end();
    return in_time;
}

static bool is_any_launch_under_way(void)
{
    uint64_t ended = lull.launches_ended;
    return lull.launches_begun != ended;
}

bool sp_lull_impose(const sp_pool_t *owner, int64_t patience)
{
    sp_lock(&lull.lock, SP_RANK_LULL);
    lull.lasts = true;
    int64_t end = sp_now() + patience;
    while (is_any_launch_under_way() && sp_now() < end)
        usleep(100);
    int64_t left = end - sp_now();
    bool imposed = left > 0 && sp_wait_would_be_short(owner, left);
    if (!imposed)
        sp_lull_end();
    return imposed;
}

bool sp_lull_holds_up_a_launch(void)
{
    SP_ASSERT_HELD(&lull.lock, SP_RANK_LULL);
    return lull.launches_begun != lull.launches_before;
}

void sp_lull_end(void)
{
    lull.lasts = false;
    sp_unlock(&lull.lock, SP_RANK_LULL);
}

static void forget(void)
{
    lull = (struct lull){.lock = PTHREAD_MUTEX_INITIALIZER};
}
SP_IN_FORKED_CHILD(forget)
