/*
 * Scrutiny: the two ways in which a process gives up speed, so that a tool can tell its blocks
 * apart. The choice holds for the whole process, and is made before its first pool.
 */
#ifndef SP_STORE_SCRUTINY_H
#define SP_STORE_SCRUTINY_H

#include "base/compiler.h"

typedef enum sp_scrutiny {
    SP_SCRUTINY_NONE,
    /* compute-sanitizer is attached. Blocks share slabs, and the tool hears of each: regions.h. */
    SP_SCRUTINY_REGIONS,
    /* The passthrough option. Each block is an allocation of the driver's, until its free. */
    SP_SCRUTINY_PASSTHROUGH
} sp_scrutiny_t;

/* The first call makes the choice. */
SP_PRIVATE_API sp_scrutiny_t sp_scrutiny_choose(void);

extern _Atomic sp_scrutiny_t sp_scrutiny_chosen __attribute__((visibility("hidden")));

/* The choice, for a caller who has a pool. */
SP_INLINE sp_scrutiny_t sp_scrutiny(void)
{
    return SP_LOAD(sp_scrutiny_chosen);
}

#endif
