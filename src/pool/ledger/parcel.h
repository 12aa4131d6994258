/*
 * A parcel is pending memory that waits for one thing: free ranges, and uses of freed blocks.
 *
 * Everything here needs the pool's lock. Zeroed memory is an empty parcel.
 */
#ifndef SP_POOL_LEDGER_PARCEL_H
#define SP_POOL_LEDGER_PARCEL_H

#include "pool/ledger/types.h"

typedef struct sp_parcel {
    sp_range_t *ranges;         /* a stack */
    uint64_t bytes;             /* of `ranges` */
    uint64_t largest[SP_TIERS]; /* of `ranges` */
    sp_use_t *uses;             /* a stack */
} sp_parcel_t;

static inline bool sp_parcel_is_empty(const sp_parcel_t *parcel)
{
    return !parcel->ranges && !parcel->uses;
}

/* Whether one of the ranges could hold a block of `span` bytes. */
static inline bool sp_parcel_could_hold(const sp_parcel_t *parcel, uint64_t span)
{
    return sp_max(parcel->largest[SP_TIER_FINE], parcel->largest[sp_tier_for(span)]) >= span;
}

/* Adds a stack of ranges that already count as pending. */
void sp_parcel_add(sp_parcel_t *parcel, sp_range_t *ranges);

/* Moves everything in `from` to `to`. */
void sp_parcel_merge(sp_parcel_t *to, sp_parcel_t *from);

/* Moves in the uses that the arena owes, and if the arena is over its budget, its excess. */
void sp_parcel_pack_excess(sp_parcel_t *parcel, sp_arena_t *arena);

/* Moves in the uses that the arena owes, and all the arena's free ranges. */
void sp_parcel_pack_all(sp_parcel_t *parcel, sp_arena_t *arena);

/* Gives the ranges, but not the uses, to an arena whose stream follows the parcel's fence. */
void sp_parcel_unpack(sp_parcel_t *parcel, sp_arena_t *arena);

/* For a parcel whose wait is over: ends the uses, and moves the ranges to the reserve. */
void sp_parcel_settle(sp_parcel_t *parcel, sp_pool_t *pool);

#endif
