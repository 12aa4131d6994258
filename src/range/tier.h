/*
 * Tiers keep small blocks away from memory that can be given back only in large pieces.
 *
 * Any block may lie in the fine tier, which is all addresses but those marked as coarse. Only a
 * block of SP_TIER_LARGE bytes or more may lie in the coarse tier. A chain lies in one tier.
 */
#ifndef SP_RANGE_TIER_H
#define SP_RANGE_TIER_H

#include "range/map.h"

typedef enum sp_tier {
    SP_TIER_FINE,
    SP_TIER_COARSE,
    SP_TIERS
} sp_tier_t;

#define SP_TIER_LARGE (128 * SP_MIB)

/* Addresses are marked this many at a time. */
#define SP_TIER_ZONE (UINT64_C(1) << SP_MAP_ZONE_BITS)

extern _Atomic unsigned char sp_tier_of_zone[SP_MAP_ZONES] __attribute__((visibility("hidden")));

/* The coarsest tier that a block of this size may lie in. */
SP_INLINE sp_tier_t sp_tier_for(uint64_t size)
{
    return size >= SP_TIER_LARGE ? SP_TIER_COARSE : SP_TIER_FINE;
}

SP_INLINE sp_tier_t sp_tier_of(const sp_range_t *range)
{
    return SP_LOAD(sp_tier_of_zone[sp_range_start(range) / SP_TIER_ZONE % SP_MAP_ZONES]);
}

/* Marks whole zones, in which there is no range. */
void sp_tier_mark(uint64_t start, uint64_t size, sp_tier_t tier);

#endif
