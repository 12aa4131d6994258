/*
 * The stack of each live block, so that an out-of-memory message can say who holds the memory. The
 * trace's writer keeps this up from the rows, and the writer's lock guards it.
 */
#ifndef SP_TRACE_STACKS_HOLDERS_H
#define SP_TRACE_STACKS_HOLDERS_H

#include "base/compiler.h"

/* A stack of 0 is for a block that was freed. */
void sp_holders_note(uint64_t address, uint32_t stack);

/* Gives the size of the live block at an address, or 0 if that block is not to count. */
typedef struct sp_scales {
    uint64_t (*weigh)(uint64_t address, const void *data);
    const void *data;
} sp_scales_t;

typedef struct sp_holders_text {
    char text[400];
} sp_holders_text_t;

/* ". The largest holders: ...", or nothing if no block counts. */
sp_holders_text_t sp_holders_describe(sp_scales_t scales);

#endif
