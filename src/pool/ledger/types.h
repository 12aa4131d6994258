/* The names that the ledger's headers need of each other, and the shape of a block. */
#ifndef SP_POOL_LEDGER_TYPES_H
#define SP_POOL_LEDGER_TYPES_H

#include "base/list.h"
#include "pool/private.h"
#include "range/cache.h"

typedef struct sp_arena sp_arena_t;
typedef struct sp_capture sp_capture_t;
typedef struct sp_lane sp_lane_t;

/* What a caller asks for. */
typedef struct sp_shape {
    uint64_t size;      /* above 0 and below SP_RANGE_LIMIT */
    uint64_t alignment; /* a power of two, at least SP_GRAIN */
    bool plain;         /* in place of cudaMalloc: see allowance.h */
    bool independent;   /* lies on pages, and waits for no other stream unless memory has run out */
} sp_shape_t;

/* A plain block is aligned as the driver's own would be. */
SP_INLINE sp_shape_t sp_shape_plain(uint64_t size)
{
    return (sp_shape_t){size, size > SP_PLAIN_SMALL ? SP_PAGE : SP_GRAIN, .plain = true};
}

/* The size of a free range that is sure to hold a block of this shape, wherever it starts. */
SP_INLINE uint64_t sp_shape_span(sp_shape_t shape)
{
    return sp_cache_round(shape.size) + shape.alignment - SP_GRAIN;
}

/* The same for a slab, which starts where the driver would have put a plain block. */
SP_INLINE uint64_t sp_shape_slab_size(sp_shape_t shape)
{
    return shape.plain ? sp_align_up(shape.size, SP_GRAIN) : sp_shape_span(shape);
}

/* A block that one thread has taken out of circulation in order to free it. */
typedef struct sp_claim {
    sp_range_t *block;
    sp_origin_t *origin;
} sp_claim_t;

#endif
