/*
 * Slabs that UCX may have mapped into other processes. Returning one would free nothing until they
 * let go, so it is marked and stays. Call these with no pool locked.
 */
#ifndef SP_POOL_EXPORT_H
#define SP_POOL_EXPORT_H

#include "pool/types.h"

/* Safe to keep after the slab has gone. */
typedef struct sp_slab_name {
    sp_pool_t *pool;
    uint64_t start;
    uint64_t size;
    unsigned long long buffer_id;
} sp_slab_name_t;

/* For the peer library, which takes its mark off again when its peers have let go. */
SP_PRIVATE_API void sp_export_mark(const sp_slab_name_t *name, bool exported);

/* Whether the slab would be returned if it were not marked, or is gone. */
SP_PRIVATE_API bool sp_export_is_idle(const sp_slab_name_t *name);

/* For the preload: the program's own UCX has exported this address. It never tells us more. */
SP_PRIVATE_API void sp_export_mark_for_program(uint64_t address);

/*
 * Makes this thread the courier: the peer library's own, whose exports are not the program's.
 * `recall` makes the peers let go of the pool's idle slabs, and waits a while for that.
 */
SP_PRIVATE_API void sp_export_become_courier(void (*recall)(sp_pool_t *pool));

/*
 * Calls that function if the peer library has marked an idle slab. Returns whether to look at the
 * slabs again, which is so whenever there are peers: they also let go unasked.
 */
bool sp_export_recall(sp_pool_t *pool);

#endif
